import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from lightning import Callback

from sos_lightning.errors import UserError
from tests import toys
from tests.runs.processes import assert_identical, contents

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.slow]


def test_validate_needs_only_a_checkpoint_and_leaves_its_run_alone(copy):
    before = contents(copy)
    lone = shutil.copy(copy / "checkpoints/last.ckpt", "lone.ckpt")
    expected = {k: v for k, v in toys.metrics(copy)[-1].items() if k.startswith("val/")}
    for path in (copy / "checkpoints/last.ckpt", lone):
        measured = toys.command("validate", "--ckpt_path", path)["metrics"]
        assert {name: measured[name] for name in expected} == expected
    assert contents(copy) == before


def test_a_flag_given_with_a_checkpoint_takes_effect(copy):
    last = copy / "checkpoints/last.ckpt"
    short = toys.command(
        "test", "--ckpt_path", last, "--model.validation_sampling.max_new_tokens=1"
    )
    assert short["metrics"]["test/length"] == 1
    (samples,) = Path("logs").glob("test-*/samples.jsonl")
    assert len(samples.read_text().splitlines()) == 13

    branch = ["--trainer.default_root_dir=branch", "--model.sampling.max_new_tokens=1"]
    toys.command("fit", "--ckpt_path", last, "--trainer.max_epochs=9", *branch)
    logged = [(row["step"], row.get("rollout/length")) for row in toys.metrics(Path("branch"))]
    assert logged == [(32, None), (36, 1)]

    toys.command("fit", "--ckpt_path", last, "--trainer.max_epochs=10")
    assert [row["step"] for row in toys.metrics(copy)] == list(range(0, 44, 4))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit --model.optimizer.lr=1 --trainer.default_root_dir=new", r"lr is 0\.003"),
        ("fit --model.kl.coefficient=1 --trainer.default_root_dir=new", "kl.coefficient"),
        ("fit --model.whiten=false", "whiten was True and is now False"),
        ("fit --trainer.max_epochs=3", "has done 8 already"),
        ("fit --trainer.max_epochs=9 --model.task.count=41 --trainer.default_root_dir=new", "rows"),
        ("fit --trainer.max_steps=40", "max_epochs is 8"),
        ("validate --model.critic=network", "critic is 'head'"),
        ("validate --model.policy.config.n_layer=1", "n_layer is 2"),
    ],
)
def test_a_flag_that_a_checkpoint_would_override_is_refused(copy, line, cause):
    results = (copy / "results.json").read_text()
    with pytest.raises(UserError, match=cause):
        toys.command(*line.split(), "--ckpt_path", copy / "checkpoints/last.ckpt")
    assert (copy / "results.json").read_text() == results


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-999]), "cut-off checkpoint"),
        (lambda path: path.write_bytes(b""), "cut-off checkpoint"),
        (lambda path: path.write_text("hello"), "no checkpoint"),
        (lambda path: torch.save({"format_version": 99}, path), "format_version 99"),
        (lambda path: torch.save({"format_version": 1, "code": Path()}, path), "more than weights"),
    ],
)
def test_a_bad_checkpoint_is_named_and_never_trained_over(copy, spoil, cause):
    last = copy / "checkpoints/last.ckpt"
    (copy / "results.json").unlink()
    spoil(last)
    logged = toys.metrics(copy)
    for line in (
        ["validate", "--ckpt_path", last],
        ["export", last, "--out", "model"],
        ["fit", "--config", copy / "config.yaml", "--trainer.default_root_dir", copy],
    ):
        with pytest.raises(UserError, match=cause):
            toys.command(*line)
    assert toys.metrics(copy) == logged


class FillDisk(Callback):
    limit = None

    def on_train_batch_end(self, trainer, *_):
        if FillDisk.limit and trainer.global_step == 10:
            resource.setrlimit(resource.RLIMIT_FSIZE, FillDisk.limit)


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(finished, monkeypatch):
    line = ["fit", "--config", finished().parent / "toy.yaml", "--trainer.default_root_dir=run"]
    line.append("--trainer.callbacks+=tests.runs.test_checkpoints.FillDisk")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    monkeypatch.setattr(FillDisk, "limit", (200_000, before[1]))
    try:
        with pytest.raises(UserError, match=r"cannot write .*\.ckpt: .*(disk full|too large)"):
            toys.command(*line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert toys.checkpoint(Path("run"))["global_step"] == 8
    monkeypatch.setattr(FillDisk, "limit", None)
    toys.command(*line)
    assert_identical(Path("run"), finished())


class Overflow(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step == 8:
            module.policy.model.transformer.wpe.weight.data[-1] = torch.inf  # a position never used


def test_non_finite_weights_never_reach_a_checkpoint():
    config = toys.write_config(Path("toy.yaml"))
    flags = [
        "--trainer.callbacks+=tests.runs.test_checkpoints.Overflow",
        "--model.policy.context=12",
    ]
    with pytest.raises(UserError, match="not finite after step 8"):
        toys.command("fit", "--config", config, *flags, "--trainer.default_root_dir=run")
    assert toys.checkpoint(Path("run"))["global_step"] == 4
