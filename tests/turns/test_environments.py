"""Environments in TRL's shape, in the gym shape and in TextArena's."""

import gc
import json
import random
import sqlite3
import sys
import threading
import weakref

import pytest

from sos_lightning.errors import UserError
from sos_lightning.files.records import Record
from sos_lightning.tasks.text import FunctionReward, Limits, TextTask
from tests.text.chats import read
from tests.turns import scripts
from tests.turns.scripts import call, measured, played, results


class Counter:
    """TRL's shape, with a connection that only its own thread may use."""

    def reset(self, goal=2, **_):
        self.goal, self.store = goal, sqlite3.connect(":memory:")
        self.store.execute("create table counts (n)")
        return f" Reach {goal}."

    def increase(self, by: int) -> int:
        """Add to the count.

        Args:
            by: How much.
        """
        self.store.execute("insert into counts values (?)", [by])
        self.count = self._count()
        return self.count

    def _count(self):
        return self.store.execute("select coalesce(sum(n), 0) from counts").fetchone()[0]

    def get_reward(self):
        return float(self._count() == self.goal)


class Guess:
    """The gym shape. A wrong guess costs 0.25, and it gives up after `patience` of them."""

    def __init__(self, patience=9):
        self.patience = patience

    def reset(self, seed=None):
        self.secret = random.randrange(10**6)
        return f"Say {self.secret}.", {}

    def step(self, action):
        if action == "boom":
            raise ValueError("no booms")
        self.patience -= 1
        right = action.endswith("right")
        return "Yes." if right else "No.", 1 if right else -0.25, right, self.patience == 0, {}


def counted(environments, **_):
    return [10 * one.count for one in environments]


def test_an_environment_of_trl_has_an_instance_an_episode_and_adds_its_reward(monkeypatch):
    monkeypatch.setitem(sys.modules, "rewarding", sys.modules[__name__])
    task = TextTask(FunctionReward("rewarding.counted"), environment=Counter)
    rows = [{"prompt": "Go.", "seed": 0, "goal": goal} for goal in (2, 3)]
    twice = [call("increase", by=1)] * 2 + ["Done."]
    task.check_rows(rows, scripts.tokenizer(), 999)
    episodes = played(task, twice, twice, rows=rows)
    assert [one.messages[0]["content"] for one in episodes.each] == ["Go. Reach 2.", "Go. Reach 3."]
    assert [results(one) for one in episodes.each] == [["1", "2"]] * 2
    assert episodes.scores.values == [21, 20]


@pytest.mark.parametrize("name", ["reset", "get_reward", "_count", "__init__"])
def test_only_its_public_methods_are_tools(name):
    (episode,) = played(TextTask(environment=Counter), [call(name), ""]).each
    assert "only increase" in results(episode)[0]


def test_a_row_chooses_among_environments():
    task = TextTask(environment={"count": Counter, "guess": Guess})
    rows = [{"prompt": "", "seed": 0, "environment": name} for name in ("count", "guess")]
    episodes = played(task, [call("increase", by=2), ""], ["right"], rows=rows)
    assert episodes.scores.values == [1, 1]
    assert ["increase;" in scripts.tokenizer().decode(one) for one in episodes.prompts] == [
        True,
        False,
    ]


def test_a_gyms_rewards_come_at_each_turn_and_its_end_differs_from_its_giving_up():
    task = TextTask(environment=Guess, environment_args={"patience": 3})
    episodes = played(task, ["wrong", "right"], ["wrong"], ["wrong", "boom", "wrong", "right"])
    assert [one.rewards for one in episodes.each] == [[-0.25, 0], [-0.25] * 3, [-0.25, 0, -0.25, 0]]
    assert episodes.scores.values == [0.75, -0.75, 0.5]
    assert [one.cut_off for one in episodes.each] == [False, True, False]
    assert measured(episodes, "hit_turn_limit") == [0, 1, 0]
    assert episodes.each[2].messages[4] == {"role": "user", "content": "{'error': 'no booms'}"}


def test_training_sees_the_ids_that_were_sampled_though_the_template_drops_old_thoughts():
    model = scripts.policy()
    tokenizer, ids = model.tokenizer, model.tokenizer.convert_tokens_to_ids
    first = ids(["<think>", "a", "b", "</think>", "?", "<|im_end|>"])
    (episode,) = played(TextTask(environment=Guess), [first, "right"], model=model).each
    (sequence,) = episode.sequences()
    assert sequence.response[:6] == first != tokenizer.encode(tokenizer.decode(first))
    assert "<think>" not in tokenizer.apply_chat_template(episode.messages, tokenize=False)
    assert tokenizer.decode(sequence.response[6:]) == (
        "\n<|im_start|>user\nNo.<|im_end|>\n<|im_start|>assistant\nright<|im_end|>"
    )


def test_a_turn_that_a_stop_string_ends_is_closed_for_the_model():
    model, task = scripts.policy(), TextTask(environment=Guess, stop_strings=["!"])
    (episode,) = played(task, [model.tokenizer.encode("no!"), "right"], model=model).each
    assert "no!<|im_end|>\n<|im_start|>user" in model.tokenizer.decode(episode.segments[1].context)


def test_a_group_meets_one_problem_and_the_splits_meet_different_ones():
    task = TextTask(environment=Guess, problems=200)
    splits = [task.rows("", name) for name in ("train", "validation", "test")]
    assert sorted(row["seed"] for rows in splits for row in rows) == list(range(200))
    first, second = splits[0][:2]
    prompts = played(task, *[["right"]] * 3, rows=[first, first, second]).prompts
    assert prompts[0] == prompts[1] != prompts[2]


@pytest.mark.parametrize("column", [lambda n: {}, lambda n: {"goal": n % 50}])
def test_rows_with_one_prompt_are_split_by_what_tells_their_problems_apart(tmp_path, column):
    rows = [{"prompt": [{"role": "user", "content": ""}], **column(n)} for n in range(100)]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = TextTask(environment=Counter)
    train, test = (task.rows(str(path), name) for name in ("train", "test"))
    for name in {"seed", *column(0)}:
        assert {row[name] for row in train}.isdisjoint(row[name] for row in test)
    assert len({row["seed"] for row in train}) == len(train) > len(test) > 0


def test_no_instance_and_no_thread_outlives_its_episode():
    made, before = [], set(threading.enumerate())

    def make():
        made.append(weakref.ref(instance := Guess()))
        return instance

    episodes = played(TextTask(environment=make), *[["wrong", "right"]] * 3)
    for thread in set(threading.enumerate()) - before:
        gc.collect()
        thread.join(10)
        assert not thread.is_alive()
    assert len(episodes.each) == 3
    assert not any(instance() for instance in made)


def test_a_game_of_textarena_is_won_by_bisection():
    pytest.importorskip("textarena")
    for name in ("GuessTheNumber-v0", "GuessTheNumber-v0-raw"):
        task = TextTask(environment="textarena.make", environment_args={"env_id": name})
        low, high, replies = 1, 20, []
        for _ in range(5):
            replies.append(f"[{(guess := (low + high) // 2)}]")
            task.max_segments = len(replies)
            episodes = played(task, replies)
            hint = episodes.each[0].messages[-1]["content"]
            if not episodes.each[0].cut_off:
                break
            assert "You are playing" not in hint
            assert replies[-1] not in hint
            low, high = (guess + 1, high) if "higher" in hint else (low, guess - 1)
        assert episodes.scores.values == [1]
        assert len(replies) > 1


def test_a_board_that_gem_keeps_in_its_info_is_shown_and_the_gym_is_closed():
    closed = []
    game = broken(
        reset=lambda self: ("Rules.", {"suffix": "Board 0"}),
        step=lambda self, action: ("Moved.", 0, action == "right", False, {"suffix": "Board 1"}),
        close=lambda self: closed.append(self),
    )
    (episode,) = played(TextTask(environment=game), ["left", "right"]).each
    shown = [one["content"] for one in episode.messages[::2]]
    assert shown == ["Go.\n\nRules.\nBoard 0", "Moved.\nBoard 1", "Moved."]
    assert len(closed) == 1


@pytest.mark.parametrize("record", [{"goal": 3}, {"prompt": "Go.", "goal": 3}])
def test_a_demonstration_follows_what_the_environment_says_at_first(tmp_path, record):
    task, rows = read(tmp_path, [record | {"completion": "No."}], environment=Counter)
    (episode,) = played(task, ["No."], rows=rows).each
    assert episode.messages[0]["content"].endswith("Reach 3.")
    assert task.examples(rows, scripts.tokenizer()) == episode.sequences()


@pytest.mark.parametrize(("waits", "score"), [(0.001, 1), (None, None)])
def test_a_call_that_overruns_does_not_stop_the_run(waits, score):
    class Slow(Counter):
        def dawdle(self):
            """Take long."""
            while True:
                threading.Event().wait(waits)

    task = TextTask(environment=Slow, limits=Limits(seconds=0.3))
    assert played(task, [call("dawdle"), call("increase", by=2), ""]).scores.values == [score]


def test_a_template_that_ends_a_turn_with_the_next_ones_marker():
    template = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    model = scripts.policy(template=template, markers=["<|user|>", "<|assistant|>"])
    model.model.generation_config.eos_token_id = [model.tokenizer.encode("<|user|>")[0]]
    episodes = played(TextTask(environment=Guess), ["no", "right"], model=model, end="<|user|>")
    (sequence,) = episodes.each[0].sequences()
    assert model.tokenizer.decode(sequence.response) == "no<|user|>No.<|assistant|>right<|user|>"
    assert episodes.scores.values == [0.75]


class OwnGenerator(Guess):
    def __init__(self):
        self.rng = random.Random(0)

    def reset(self):
        return str(self.rng.random()), {}


def broken(**methods):
    return type("Broken", (Guess,), methods)


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        (object, "has no reset"),
        (OwnGenerator, "all of them draw the same first problem"),
        (broken(reset=lambda self: 1 / 0), "reset raised ZeroDivisionError"),
        (broken(reset=lambda self: ([1], {})), "must be text"),
        (broken(reset=lambda self: ("", {})), "the prompt is empty"),
        (broken(step=lambda self, action: ("a", 0, True, {})), "step must return"),
        (broken(step=lambda self, action: ("a", None, True, False, {})), "not a finite number"),
        (type("Unpaid", (), {"reset": lambda self: "Go."}), "has no get_reward"),
    ],
)
def test_an_environment_that_is_at_fault_stops_the_run_with_the_cause(environment, cause):
    task, rows = (
        TextTask(environment=environment, limits=Limits(turns=1)),
        [{"prompt": "", "seed": 0}],
    )

    def run():
        task.check_rows(rows * 2, scripts.tokenizer(), 999)
        played(task, ["a"], rows=rows)

    with pytest.raises(UserError, match=cause):
        run()


def test_such_a_template_teaches_the_marker_that_follows_each_turn():
    template = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
        "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    tokenizer = scripts.tokenizer(template, ["<|user|>", "<|assistant|>", "<|tool|>"])
    calling = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {}}]}
    turns = [calling, {"role": "tool", "content": "1"}, {"role": "assistant", "content": "one"}]
    task = TextTask()
    (whole,) = task.examples(
        task._rows([Record("", {"prompt": "Go.", "completion": turns})]), tokenizer
    )
    taught = [token for token, own in zip(whole.response, whole.learned, strict=True) if own]
    assert tokenizer.decode(taught) == '{"name": "f", "arguments": {}}<|tool|>one<|user|>'
    assert tokenizer.decode(task.end_tokens(tokenizer)) == "<|user|><|tool|><|endoftext|>"
