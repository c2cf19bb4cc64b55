import pytest

from sos_lightning.cli.task_options import _names_code
from sos_lightning.tasks.text import TextTask, WordProblemTask, calculator
from sos_lightning.tasks.text.word_problems import SENTENCES
from tests.turns.scripts import call, played, results

TOOLS = [f"{calculator.__name__}.{name}" for name in calculator.SIGNS]


def told(story):
    """Each sentence between the first and the question: its kind, its place there, its number."""
    for sentence in story.split(". ")[1:-1]:
        number = [
            word for word in sentence.replace("/", " ").replace("-", " ").split() if word.isdigit()
        ][-1]
        yield from (
            (kind, forms.index(form), int(number))
            for kind, forms in SENTENCES.items()
            for form in forms
            if form.format(number) == f"{sentence}."
        )


@pytest.mark.parametrize(("new_words", "forms"), [(False, {0, 1, 2, 3}), (True, {4, 5, 6, 7})])
def test_a_storys_answer_follows_from_its_words(new_words, forms):
    seen = set()
    for row in WordProblemTask(new_words, size=200).rows("", "train"):
        value = int(row["prompt"].split()[2])
        for kind, form, number in told(row["prompt"]):
            seen.add(form)
            assert kind != "divide" or value % number == 0
            value = getattr(calculator, kind)(value, number)
        assert value == row["answer"] > 0
    assert seen == forms


def test_a_demonstration_is_what_the_tools_give_and_guesses_at_all_but_plain_words():
    task = WordProblemTask(size=400, plain=0.5, tools=TOOLS)
    rows, scripts = task.rows("", "train"), []
    for row in rows:
        calls = [turn["tool_calls"][0] for turn in row["completion"][:-1:2]]
        replies = [call(one["name"], **one["arguments"]) for one in calls]
        scripts.append([*replies, row["completion"][-1]["content"]])
    episodes = played(task, *scripts[:10], rows=rows[:10])
    for row, episode in zip(rows, episodes.each, strict=False):
        assert results(episode) == [turn["content"] for turn in row["completion"][1::2]]
    right = [script[-1] == str(row["answer"]) for script, row in zip(scripts, rows, strict=True)]
    guessed = [sum(form > 0 for _, form, _ in told(row["prompt"])) for row in rows]
    for guesses in range(3):
        among = [one for one, count in zip(right, guessed, strict=True) if count == guesses]
        assert sum(among) / len(among) == pytest.approx(4**-guesses, abs=0.07 * bool(guesses))


def test_only_the_last_reply_is_scored():
    task, row = WordProblemTask(tools=TOOLS), {"prompt": "Add 2 and 3.", "answer": 5}
    adds = call("add", a=2, b=3)
    episodes = played(task, [adds, "She has 5."], [f"5{adds}", "That is all."], rows=[row] * 2)
    assert episodes.scores.values == [1, 0]


@pytest.mark.parametrize(
    ("options", "foreign"),
    [
        ({"tools": TOOLS}, False),
        ({"tools": [*TOOLS, "os.system"]}, True),
        ({"environment": "my.Game"}, True),
        ({"environment": {"a": "my.Game"}}, True),
    ],
)
def test_a_model_may_name_our_calculator_and_no_other_code(options, foreign):
    assert _names_code(TextTask(**options).card([], {})) is foreign
