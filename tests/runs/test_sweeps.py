"""Arms, the stages that they share, and runs side by side."""

import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import yaml
from lightning import Callback

from sos_lightning.cli import run as run_command
from sos_lightning.errors import UserError
from sos_lightning.runs import heartbeat
from sos_lightning.runs.recipe import Stage
from sos_lightning.runs.sharing import stage_keys
from tests import toys
from tests.runs.processes import assert_identical, finish, start

pytestmark = pytest.mark.usefixtures("in_tmp_path")
FIT = {"command": "fit", "trainer.max_epochs": 1, "trainer.logger": False}
STAGES = {
    "pretrain": FIT | {"config": "supervised.yaml"},
    "train": FIT
    | {"config": "rl.yaml", "seed_everything": "${seed}", "model.policy.config": None}
    | {"model.policy.path": "${out}/pretrain/model"},
    "before": {"command": "test", "ckpt_path": "${out}/pretrain/checkpoints/last.ckpt"},
    "after": {"command": "test", "ckpt_path": "${out}/train/checkpoints/last.ckpt"},
}
ARMS = {
    "apa": {"train.model.loss.lambda_": 0.25},
    "ppo": {"train.model.loss": "PPO", "train.model.loss.clip": 0.125},
}


@pytest.fixture(autouse=True)
def recipe(in_tmp_path):
    for kind in ("rl", "supervised"):
        toys.write_config(Path(f"{kind}.yaml"), kind)
    whole = {"seed": 0, "stages": STAGES, "arms": ARMS}
    Path("recipe.yaml").write_text(yaml.safe_dump(whole, sort_keys=False))


def records(name):
    return json.loads(Path("sweep", name, "stages.json").read_text())["stages"]


def losses(*flags):
    runs = run_command.parse(["recipe.yaml", *flags]).runs
    lines = {name: stages[1].line(Path()) for name, stages in runs.items()}
    return {name: [w[12:] for w in line if "model.loss" in w] for name, line in lines.items()}


def test_each_arm_has_its_own_settings_and_the_command_line_wins():
    assert losses() == {"arm=apa": [".lambda_=0.25"], "arm=ppo": ["=PPO", ".clip=0.125"]}
    line = "--arm ppo train.model.loss.clip=0.5 --arm awr train.model.loss=AWR --sweep seed=3"
    assert losses(*line.split()) == {
        "arm=ppo,seed=3": ["=PPO", ".clip=0.5"],
        "arm=awr,seed=3": ["=AWR"],
    }
    assert losses("--arm=apa", "--train.model.loss.lambda_=2") == {"arm=apa": [".lambda_=2"]}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--arm apa --arm pop", "--arm pop changes nothing: .* choose from apa, ppo"),
        ("--arm pop", "--arm pop changes nothing"),
        ("--arm apa --arm apa", "names apa twice"),
        ("--arm seed=1", "one-word name"),
        ("--arm mine nothing.x=1", "unknown option --nothing.x"),
    ],
)
def test_a_wrong_arm_is_named(flags, cause):
    with pytest.raises(UserError, match=cause):
        losses(*flags.split())


def test_a_stage_is_shared_only_if_all_that_it_reads_is():
    def keys(count):
        return stage_keys(
            [
                Stage("data", "generate", {"count": count, "out": "<out>/data"}),
                Stage("apart", "evaluate", {"model": "m", "out": "<out>/apart.jsonl"}),
                Stage("reads", "evaluate", {"problems": "<out>/data"}),
                Stage("page", "report", {"arguments": ["<out>"], "out": "<out>/page.html"}),
            ]
        )

    assert [name for name, key in keys(1).items() if key == keys(2)[name]] == ["apart"]


@pytest.mark.slow
def test_shared_stages_run_once_and_each_run_is_the_one_that_it_would_be_alone(capsys):
    line = ["run", "recipe.yaml", "--out=sweep"]
    toys.command(*line, "--arm=apa")
    toys.command(*line)
    printed = capsys.readouterr().out
    assert [printed.count(f" {name}] sos-lightning") for name in STAGES] == [1, 2, 1, 2]
    assert [line.split()[0] for line in printed.splitlines()[-2:]] == list(ARMS)
    shared = {name: record.get("shared_with") for name, record in records("arm=ppo").items()}
    assert shared == {"pretrain": "arm=apa", "train": None, "before": "arm=apa", "after": None}
    toys.command("run", "recipe.yaml", "--out=alone", "--arm=ppo")
    assert_identical(Path("sweep/arm=ppo/train"), Path("alone/arm=ppo/train"))
    capsys.readouterr()
    toys.command(*line)
    assert capsys.readouterr().out.count("finished already") == 8


class Meet(Callback):
    """Lets neither of two runs train until both have started, and then stops their sweep."""

    def on_train_batch_start(self, trainer, *_):
        Path(f"started-{os.getpid()}").touch()
        while len(list(Path().glob("started-*"))) < 2:
            time.sleep(0.05)
        if not Path("stopped").exists():
            if "apa" in trainer.default_root_dir:
                os.kill(os.getppid(), signal.SIGTERM)
            while not trainer.checkpoint_callback.stop_signal:
                time.sleep(0.05)


@pytest.mark.slow
def test_runs_go_side_by_side_and_a_signal_lets_each_save():
    line = ["run", "recipe.yaml", "--out=sweep", "--jobs=2", "--train.trainer.max_epochs=2"]
    line.append("--train.trainer.callbacks+=tests.runs.test_sweeps.Meet")
    stopped = finish(start(*line, cwd=Path.cwd()))
    assert stopped.returncode == 143, stopped.stderr
    assert "Traceback" not in stopped.stderr
    folders = [Path(f"sweep/arm={arm}/train") for arm in ARMS]
    assert [toys.checkpoint(folder)["global_step"] for folder in folders] == [4, 4]
    Path("stopped").touch()
    done = finish(start(*line, cwd=Path.cwd()))
    assert done.returncode == 0, done.stderr
    assert "[arm=ppo train] step 8/8" in done.stderr
    assert [list(records(f"arm={arm}")) for arm in ARMS] == [list(STAGES)] * 2


class Stall(Callback):
    heard = threading.Event()

    def on_train_batch_start(self, trainer, *_):
        assert trainer.global_step != 2 or self.heard.wait(60)


@pytest.mark.slow
def test_a_run_that_writes_to_a_file_says_how_far_it_is_during_a_long_step(monkeypatch):
    class Log:
        def write(self, text):
            if text.startswith("working") and text.endswith("[pretrain] step 2/3\n"):
                Stall.heard.set()

        isatty = flush = staticmethod(lambda: False)

    stage = STAGES["pretrain"] | {"trainer.callbacks+": f"{__name__}.Stall"}
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": {"pretrain": stage}}))
    monkeypatch.setattr(heartbeat, "SECONDS", 0.05)
    monkeypatch.setattr("sys.stderr", Log())
    with heartbeat.heartbeat():
        toys.command("run", "recipe.yaml")
    assert Stall.heard.is_set()
