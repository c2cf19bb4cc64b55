"""The examples in docs/extending.md, as they stand there."""

import importlib
import json
import re
import runpy
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM

from sos_lightning.tasks.countdown import CountdownTask, check_problem, verify
from tests import toys
from tests.runs.processes import CHECKOUT

pytestmark = pytest.mark.usefixtures("in_tmp_path")
EXTENDING = (CHECKOUT / "docs/extending.md").read_text()


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", EXTENDING, re.DOTALL):
        Path(name).write_text(code)


def test_the_documented_task_scores_exact_answers_and_charges_unfinished_ones(examples):
    task = runpy.run_path("my_task.py")["Addition"]()
    row = {"a": 3, "b": 4}
    scores = task.score([row] * 3, [task.demonstration(row), " 8", " 7 7"], [True, True, False])
    assert (scores.values, scores.metrics) == ([1, 0, 0.9], {"exact": [1, 0, 1]})


def test_the_documented_reward_is_the_share_of_distinct_words(examples):
    reward = runpy.run_path("my_reward.py")["Variety"](enough=4)
    assert reward.score([], ["a b", "a A b c d"], []) == [0.5, 0.8]


def test_the_documented_loss_and_advantage_follow_their_formulas(examples):
    rewards = torch.tensor([[1.0, 2.0, 0.0]])
    to_go, _ = runpy.run_path("my_advantage.py")["RewardToGo"]()(SimpleNamespace(rewards=rewards))
    assert to_go.tolist() == [[3, 2, 0]]
    inputs = SimpleNamespace(advantages=to_go, logprobs=-rewards, entropy=lambda: rewards)
    loss = runpy.run_path("my_loss.py")["Reinforce"](bonus=0.5)(inputs)
    assert next(iter(vars(loss).values())).tolist() == [[2.5, 3, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("line", re.findall(r"^sos-lightning (fit .*)", EXTENDING, re.MULTILINE))
def test_each_documented_extension_decides_what_the_run_logs(examples, finished, line):
    Path("count.py").write_text(
        "def a(prompts, responses): return [r.count('a') for r in responses]"
    )
    tiny = [
        f"--model.policy.path={finished() / 'model'}",
        "--trainer.max_epochs=2",
        "--data.rollouts=8",
        "--data.evaluation_size=8",
    ]
    reward = {
        "class_path": "sos_lightning.tasks.text.FunctionReward",
        "init_args": {"function": "count.a"},
    }
    words = shlex.split(line)
    module, name = words[4].split(".")
    kind = getattr(importlib.import_module(module), name)
    method = "score" if hasattr(kind, "score") else "__call__"
    with patch.object(kind, method, autospec=True, side_effect=getattr(kind, method)) as spy:
        results = toys.command(
            *words[:3], *tiny, f"--model.task.reward={json.dumps(reward)}", *words[3:]
        )
    (folder,) = Path("logs").iterdir()
    used, last = spy.call_args.args[0], results["last"]
    if name == "Addition":  # The toy model has no digits, so it only loses by not ending.
        assert last["val/exact"] == 0
        assert last["val/reward"] == pytest.approx(-0.1 * last["val/truncated"])
    elif name == "SecondTry":
        assert last["rollout/later_segments"] == 1
    elif name == "Variety":
        responses = [
            response.split() for response in spy.call_args.args[2]
        ]  # the last validation's
        expected = [len(set(own)) / max(len(own), 12) for own in responses]
        assert last["val/reward"] == pytest.approx(sum(expected) / len(expected))
    elif name == "Reinforce":
        logged = {key: value for row in toys.metrics(folder) for key, value in row.items()}
        assert used.bonus == 0.02
        assert logged["train/entropy"] == pytest.approx(logged["rollout/entropy"], rel=0.05)
    else:
        settings = yaml.safe_load((folder / "config.yaml").read_text())["data"]["init_args"]
        assert spy.call_count == 2 * settings["passes"] * 8 // min(settings["batch_size"], 8)


@pytest.mark.slow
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
