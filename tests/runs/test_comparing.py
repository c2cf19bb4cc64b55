"""The examples in docs/comparing.md, as they stand there."""

import re
import runpy
import shlex
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from sos_lightning.algorithms import LossInputs
from tests import toys
from tests.runs.processes import CHECKOUT

PAGE = (CHECKOUT / "docs/comparing.md").read_text()
TUNING, VERDICT = map(
    shlex.split, re.findall(r"```sh\nsos-lightning (.*?)```", PAGE.replace("\\\n", ""), re.S)
)
SMALL = """
--jobs 1 --data.count 16 --data.held-out-count 24 --data.workers 1
--train.trainer.max_epochs 1 --train.data.rollouts 8
"""


@pytest.fixture(autouse=True)
def _example(in_tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    monkeypatch.delitem(sys.modules, "my_loss", raising=False)  # another page's has this name too
    Path("my_loss.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    yield
    sys.modules.pop("my_loss", None)


def test_every_field_that_a_loss_receives_is_listed():
    table = PAGE.partition("## What a loss receives")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)", table, re.M) == [field.name for field in fields(LossInputs)]


def test_the_documented_loss_keeps_the_gradient_of_a_capped_token():
    logprobs = torch.tensor([[0.8, 0.4]]).log().requires_grad_()
    old, advantages = torch.tensor([[0.1, 0.8]]).log(), torch.tensor([[1.0, -3.0]])
    inputs = SimpleNamespace(logprobs=logprobs, old_logprobs=old, advantages=advantages)
    runpy.run_path("my_loss.py")["ClippedWeight"]()(inputs).per_token.sum().backward()
    assert logprobs.grad[0].tolist() == pytest.approx([-2.0, 1.5])


@pytest.mark.slow
def test_the_documented_line_ends_with_the_new_losss_difference_from_the_baseline(capsys):
    toys.command(*[word.replace("0,1,2", "0,1") for word in VERDICT], *SMALL.split())
    *_, heading, baseline, mine = capsys.readouterr().out.splitlines()
    assert "against apa" in heading
    assert baseline.split()[:2] == ["apa", "2"]
    assert mine.split()[:2] == ["mine", "2"]
    assert "by seed" in mine
    assert "train/capped" in toys.metrics(Path("logs/benchmark/arm=mine,seed=1/train"))[-1]


@pytest.mark.slow
def test_tuning_starts_from_a_pupil_with_room_to_improve_and_sees_no_test_problem(capsys):
    (run,) = toys.command(*[word.split(",")[0] for word in TUNING], *SMALL.split())["runs"]
    assert 0.5 < run["stages"]["before"]["accuracy"] < 0.95
    assert "24 problems, 3 numbers, validation" in capsys.readouterr().out
