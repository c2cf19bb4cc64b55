import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import toys
from tests.experiments.scripts import run_script


class Trainer:
    """In place of TRL's. Each step rewards one right search and one wrong, and learns nothing."""

    def __init__(self, model, reward, settings, problems, processing_class, callbacks):
        self.reward, self.settings, (self.clock,) = reward, settings, callbacks

    def train(self):
        Path("settings.json").write_text(json.dumps(self.settings))
        right = "@3 61 42 - 19 66 47 @2 66 19 - 47 47 goal"
        problem = json.dumps({"nums": [42, 61, 66], "target": 47})
        self.clock.on_train_begin()
        for _ in range(self.settings["max_steps"]):
            self.reward(completions=[right, right.replace("19", "18")], problem=[problem] * 2)
            self.clock.on_step_end()


@pytest.mark.slow
def test_trl_gets_our_runs_settings_and_both_sides_are_tested_alike(monkeypatch):
    start = subprocess.run

    def run(line, **options):
        if line[0] == "peer":
            return run_script("trl/theirs.py", *line[2:])
        if line[1:3] == ["-m", "sos_lightning"]:
            return toys.command(*line[3:])
        return start(line, **options)

    trl = SimpleNamespace(GRPOConfig=lambda _, **settings: settings, GRPOTrainer=Trainer)
    monkeypatch.setitem(sys.modules, "trl", trl)
    monkeypatch.setattr(subprocess, "run", run)
    small = "--trainer.max_epochs=2", "--data.rollouts=32", "--model.optimizer.lr=0"
    run_script("trl/compare.py", "--trl", "peer", "--seeds", 5, "--problems", 16, *small)

    settings = json.loads(Path("settings.json").read_text())
    expected = {"seed": 5, "max_steps": 2, "num_generations": 8, "learning_rate": 0, "beta": 0}
    assert expected.items() <= settings.items()
    assert settings["per_device_train_batch_size"] * settings["gradient_accumulation_steps"] == 32
    results = json.loads(Path("logs/trl/comparison.json").read_text())
    assert results["mean_reward"]["TRL"] == [0.5]
    assert results["accuracy"]["TRL"] == results["accuracy"]["sos-lightning"] != [0]  # one model
    assert "Reward against minutes" in Path("logs/trl/curves.svg").read_text()
