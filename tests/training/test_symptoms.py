"""A run says when it is sick."""

import warnings

import pytest

from sos_lightning.report import write_report
from sos_lightning.tasks import Scores
from sos_lightning.tasks.text import TextTask
from sos_lightning.training.symptoms import NO_GAIN, Diagnosis
from tests import toys

HEALTHY = {"entropy": 1.0, "reward": 0.5, "reward_deviation": 0.5, "truncated": 0.1, "length": 50}


def named(*rounds, needs_end=True):
    diagnosis = Diagnosis()
    for number, changes in enumerate(rounds, 1):
        metrics = {f"rollout/{name}": value for name, value in (HEALTHY | changes).items()}
        list(diagnosis.news(number, metrics, needs_end))
    return {name: message.partition(":")[0] for name, message in diagnosis.found.items()}


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("entropy", {}, {"entropy": 0.04}),
        ("entropy", {"choice_entropy": 1.0}, {"choice_entropy": 0.04}),
        ("ties", {}, {"reward_deviation": 0.0}),
        ("ties", {"tied_groups": 0.5}, {"tied_groups": 1.0}),
        ("cut off", {}, {"truncated": 0.55}),
        ("kl", {"kl": 0.0}, {"kl": 55.0, "reward": 0.9}),
        ("kl", {"kl": 1.0}, {"kl": 5.5}),
    ],
)
def test_a_symptom_is_named_once_it_has_lasted_five_rounds(name, before, after):
    assert named(*[before] * 5, *[after] * 4, *[before] * 5) == {}
    assert named(*[before] * 5, *[after] * 9) == {name: "Round 10"}


def test_what_only_resembles_one_is_not():
    assert named(*[{"kl": 1.0}] * 5, *[{"kl": 20.0, "reward": 0.6}] * 5) == {}
    assert named({"choice_entropy": 1.0}, *[{"choice_entropy": 0.5, "entropy": 0.01}] * 5) == {}
    assert named(*[{"truncated": 1.0}] * 5, needs_end=False) == {}


def test_continued_text_need_not_end_but_an_answer_must():
    tokenizer, plain, asked = toys.tokenizer(), TextTask(), TextTask(chat_template=True)
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }} <end> {% endfor %}"
    for task in (plain, asked):
        task.check_rows([{"prompt": "a b"}], tokenizer, 20)
    assert asked.needs_end
    assert TextTask(answer_pattern=r"\d+").needs_end
    assert not plain.needs_end


class Hopeless(toys.WriteA):
    def score(self, rows, responses, ended):
        return Scores([0.0] * len(rows), {"any_a": [0.0] * len(rows)})


@pytest.mark.slow
@pytest.mark.usefixtures("in_tmp_path")
def test_the_terminal_and_the_report_name_each_once_though_the_run_resumes(tmp_path, capsys):
    config = toys.write_config(tmp_path / "toy.yaml")
    line = "fit", "--config", config, f"--model.task={__name__}.Hopeless"
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        for rounds in (6, 7):
            capsys.readouterr()
            length = f"--trainer.max_epochs={rounds}"
            results = toys.command(*line, "--trainer.default_root_dir=run", length)
    ties, last = results["symptoms"]
    assert ties.startswith("Round 5: Every reward is 0, so no response is better")
    assert [str(one.message) for one in shown].count(ties) == 1
    assert last == NO_GAIN
    assert capsys.readouterr().err.count(NO_GAIN) == 1
    write_report(["run"], "report.html")
    page = (tmp_path / "report.html").read_text()
    assert (page.count(ties), page.count(NO_GAIN)) == (1, 1)
