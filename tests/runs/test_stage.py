"""What a stage does with the Trainer's flags, changed data, damaged files and SLURM."""

import atexit
import json
import os
import signal
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
import torch
from lightning import Callback
from lightning.fabric.utilities.distributed import _init_dist_connection
from safetensors.torch import load_file
from torch.testing import assert_close

from sos_lightning.errors import Interrupted, UserError
from sos_lightning.rollout import Draws, Sampler, sample
from sos_lightning.training import RolloutDataModule
from tests import toys
from tests.runs.processes import PAUSE, assert_resumed_identically, contents

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.slow]
RUN = Path("run")


def fit(*flags, kind="supervised", rounds=2):
    config = toys.write_config(Path("toy.yaml"), kind)
    length = f"--trainer.max_epochs={rounds}"
    return toys.command("fit", "--config", config, "--trainer.default_root_dir=run", length, *flags)


def test_max_time_pauses_at_a_rounds_end_and_the_same_line_goes_on(finished):
    assert fit(PAUSE, rounds=8)["steps"] == 3
    assert (RUN / "model/model.safetensors").is_file()
    assert not (RUN / "results.json").exists()
    fit(rounds=8)
    assert_resumed_identically(RUN, finished("supervised"))


def test_a_run_that_only_time_ends_goes_on_when_it_is_given_another():
    times = ["00:00:00:00", "00:00:00:00", "0:00:00:00"]
    flat = "--model.schedule={warmup: 0, decay: 0}"
    steps = [fit(flat, f"--trainer.max_time={time}", rounds=-1)["steps"] for time in times]
    assert steps == [3, 3, 6]


def test_fast_dev_run_trains_and_leaves_nothing(capsys):
    fit("--trainer.fast_dev_run=2", kind="rl")
    printed = capsys.readouterr()
    assert "step 2/2  val/reward" in printed.err
    assert "Nothing was kept" in printed.out
    assert not RUN.exists()


def test_without_checkpointing_or_validation_the_last_model_is_exported(capsys):
    assert fit("--trainer.limit_val_batches=0")["best"] is None
    assert "best model" not in capsys.readouterr().out
    RUN.rename("saved")
    loss = fit("--trainer.enable_checkpointing=false")["last"]["val/loss"]
    printed = capsys.readouterr().out
    assert f"{loss:.4f}" in printed
    assert "not validated" not in printed
    assert not list(RUN.rglob("*.ckpt"))
    assert_close(*(load_file(f"{name}/model/model.safetensors") for name in ("run", "saved")))


def test_model_checkpoint_and_a_scheduler_work_from_the_command_line():
    keep = ["monitor=train/loss", "save_last=true", "filename=kept"]
    results = fit(
        "--trainer.callbacks+=ModelCheckpoint",
        *(f"--trainer.callbacks.{option}" for option in keep),
        "--model.schedule={warmup: 0, decay: 0}",
        "--model.lr_scheduler=torch.optim.lr_scheduler.StepLR",
        "--model.lr_scheduler.step_size=3",
    )
    assert results["last"]["train/lr_factor"] == pytest.approx(0.1)
    names = sorted(path.stem for path in (RUN / "checkpoints").iterdir())
    assert names == ["best", "kept", "last", "latest"]


def test_a_model_checkpoint_named_best_leaves_the_runs_own_alone():
    worst = ["monitor=val/loss", "mode=max", "filename=best"]
    flags = ["--checkpoint.monitor=val/loss", "--checkpoint.mode=min"]
    fit(
        *flags, "--trainer.callbacks+=ModelCheckpoint", *(f"--trainer.callbacks.{x}" for x in worst)
    )
    steps = [toys.checkpoint(RUN, name)["global_step"] for name in ("ModelCheckpoint/best", "best")]
    assert steps == [3, 6]


def test_a_run_that_outlasts_its_time_by_min_epochs_is_finished_and_says_so(capsys):
    results = fit(PAUSE, "--trainer.min_epochs=2")
    assert (results["steps"], results.get("paused")) == (6, None)
    (RUN / "rows.json").write_text("{")
    assert fit("--trainer.min_epochs=2")["last"] == results["last"]
    assert "run is finished already" in capsys.readouterr().out


class Server(Sampler):
    """As an inference server would, it keeps weights of its own and returns plain lists."""

    updates = 0

    def update(self, policy):
        Server.updates += 1
        self.policy = toys.policy(critic=None)
        self.policy.model.load_state_dict(policy.model.state_dict())

    def sample(self, prompts, sampling, seeds, stop_strings):
        drawn = sample(self.policy, prompts, sampling, seeds, stop_strings)
        pairs = zip(drawn.logprobs.tolist(), drawn.responses, strict=True)
        return Draws(drawn.responses, [row[: len(response)] for row, response in pairs])


def test_another_sampler_gets_weights_once_a_round_and_once_a_validation_and_trains_alike():
    ours = fit(kind="rl")["last"]
    RUN.rename("ours")
    assert fit(f"--model.sampler={__name__}.Server", kind="rl")["last"] == pytest.approx(
        ours, rel=1e-3, abs=1e-5
    )
    assert Server.updates == 5


class FromFiles(toys.WriteA):
    def rows(self, source, split):
        return json.loads(Path(f"{split}.json").read_text())


@pytest.mark.parametrize(("flags", "split"), [([], "train"), ([PAUSE], "validation")])
def test_a_finished_or_paused_run_notices_one_changed_row(flags, split):
    rows = {"train": toys.WriteA(3000).rows("", "train"), "validation": [{"id": 0, "text": "b"}]}
    for name, own in rows.items():
        Path(f"{name}.json").write_text(json.dumps(own))
    fit(f"--model.task={__name__}.FromFiles", *flags)
    rows[split][-1]["text"] = "k"
    Path(f"{split}.json").write_text(json.dumps(rows[split]))
    checkpoints = contents(RUN / "checkpoints")
    with pytest.raises(UserError, match=f"the {split}.* rows in toy differ"):
        fit(f"--model.task={__name__}.FromFiles", *flags)
    assert contents(RUN / "checkpoints") == checkpoints


@pytest.mark.parametrize(("mode", "best", "logged"), [("min", 9, [0, 9]), ("max", 6, [0, 6, 9])])
def test_a_damaged_best_checkpoint_and_log_do_not_block_a_good_last_one(capsys, mode, best, logged):
    flags = ["--checkpoint.monitor=val/loss", f"--checkpoint.mode={mode}"]
    for _ in range(2):
        fit(*flags, PAUSE, rounds=3)
    (RUN / "checkpoints/best.ckpt").write_bytes(b"PK")
    (RUN / "provenance.json").write_bytes(b'{"comm')
    lines = (RUN / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (RUN / "metrics.jsonl").write_bytes(lines[0] + b"\0\xff\n" + lines[2][:30])
    results = fit(*flags, rounds=3)
    assert results["best"]["step"] == toys.checkpoint(RUN, "best")["global_step"] == best
    assert [row["step"] for row in toys.metrics(RUN)] == logged
    assert ("step 0's model is lost" in capsys.readouterr().err) == (mode == "max")


@pytest.fixture
def slurm(monkeypatch):
    job = {"NTASKS": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0", "JOB_ID": "7"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > asked\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)


class Warn(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 1 and not Path("asked").exists():
            signal.raise_signal(signal.SIGUSR1)


def test_slurms_warning_finishes_the_round_before_the_job_is_requeued(slurm):
    flags = [f"--trainer.callbacks+={__name__}.Warn", "--trainer.check_val_every_n_epoch=2"]
    with pytest.raises(Interrupted):
        fit(*flags)
    assert Path("asked").read_text() == "requeue 7\n"
    assert toys.checkpoint(RUN)["global_step"] == 3
    (RUN / "checkpoints/last.ckpt").unlink()  # only Lightning's own is left, which is not used
    fit(*flags)
    assert [row["step"] for row in toys.metrics(RUN)] == [0, 3, 6]


def test_a_slurm_job_with_fewer_tasks_than_devices_is_refused(slurm):
    with pytest.raises(UserError, match="ask for 2 processes, but the job has 1"):
        fit("--trainer.devices=2")


@pytest.mark.parametrize(("node", "generates"), [(0, True), (1, False)])
def test_only_the_first_node_generates_data(monkeypatch, node, generates):
    def generate(folder):
        raise InterruptedError("generated")

    module = toys.rl_module()
    module.task.generate = generate
    monkeypatch.setattr("lightning.Trainer.node_rank", node)
    with pytest.raises(InterruptedError) if generates else nullcontext():
        assert toys.fit(module, RolloutDataModule(2, 2, generate={}), rounds=1).global_step == 1


class FailAlone(Callback):
    def on_train_start(self, *_):
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        raise UserError("this rank's own")


def test_a_failing_rank_gives_its_error_without_waiting_for_the_others():
    with pytest.raises(UserError, match="this rank's own"):
        fit(f"--trainer.callbacks+={__name__}.FailAlone")
    assert torch.distributed.is_initialized()
    torch.distributed.destroy_process_group()


class FailUnderNCCL(Callback):
    def on_train_start(self, *_):
        with patch("torch.distributed.init_process_group"), patch("atexit.register") as register:
            _init_dist_connection(Mock(main_address="localhost"), "nccl", 0, 2)
        FailUnderNCCL.at_exit = register.call_args
        raise UserError("this rank's own")


def test_a_failing_rank_does_not_wait_for_the_others_at_exit_either():
    with patch.object(atexit, "unregister") as unregister, pytest.raises(UserError, match="own"):
        fit(f"--trainer.callbacks+={__name__}.FailUnderNCCL")
    assert FailUnderNCCL.at_exit in unregister.call_args_list


def test_a_run_on_the_cpu_leaves_the_machines_gpus_alone(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda _: pytest.fail("CUDA was started"))
    fit(rounds=1)
    assert json.loads((RUN / "provenance.json").read_text())["hardware"]["gpus"] == []


def test_a_run_says_so_when_its_starting_model_is_the_best(capsys):
    results = fit("--checkpoint.monitor=val/loss", "--checkpoint.mode=max")
    assert (results["best"]["step"], results["best_is_start"]) == (0, True)
    assert capsys.readouterr().out.endswith("run/model holds the starting model\n")
