"""The examples in docs/extending.md, as they stand there."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM

from sos_lightning.tasks.countdown import CountdownTask, check_problem, verify
from tests import toys
from tests.runs.processes import CHECKOUT

pytestmark = pytest.mark.usefixtures("in_tmp_path")
EXTENDING = (CHECKOUT / "docs/extending.md").read_text()


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", EXTENDING, re.DOTALL):
        Path(name).write_text(code)


@pytest.mark.parametrize("line", re.findall(r"^sos-lightning (fit .*)", EXTENDING, re.MULTILINE))
def test_each_documented_extension_trains(examples, finished, line):
    Path("count.py").write_text(
        "def a(prompts, responses): return [r.count('a') for r in responses]"
    )
    tiny = [
        f"--model.policy.path={finished() / 'model'}",
        "--trainer.max_epochs=2",
        "--data.rollouts=8",
    ]
    reward = {
        "class_path": "sos_lightning.tasks.text.FunctionReward",
        "init_args": {"function": "count.a"},
    }
    words = shlex.split(line)
    results = toys.command(
        *words[:3], *tiny, f"--model.task.reward={json.dumps(reward)}", *words[3:]
    )
    assert results["last"]["val/kl_to_initial"] > 0
    assert words[4] in next(Path("logs").glob("*/config.yaml")).read_text()


def test_the_documented_library_example_trains_and_exports(examples, demo_copy):
    assert runpy.run_path("train.py")["trainer"].global_step == 6
    assert AutoModelForCausalLM.from_pretrained("logs/library/model").config.model_type == "qwen3"


def test_the_documented_teachers_write_sound_traces(examples):
    for line in re.findall(r"^sos-lightning (generate .*)", EXTENDING, re.MULTILINE):
        words = shlex.split(line)
        toys.command(*words, "--held-out-count=5")
        rows = CountdownTask().rows(words[-1], "train")
        assert {row["strategy"] for row in rows} < set(words)
        verdicts = [verify(check_problem(r["nums"], r["target"]), r["search_path"]) for r in rows]
        assert any(verdict.solved for verdict in verdicts)
        assert not any(count for verdict in verdicts for count in verdict.errors.values())
