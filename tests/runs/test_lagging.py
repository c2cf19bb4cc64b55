import json
import signal

import pytest

from tests import toys
from tests.runs.processes import (
    PAUSE,
    SABOTEUR,
    assert_resumed_identically,
    finish,
    run,
    run_on_ranks,
    start,
)

pytestmark = pytest.mark.slow


def line(folder, name, *flags):
    config = folder / "toy.yaml"
    config.exists() or toys.write_config(config)
    where = f"--trainer.default_root_dir={folder / name}"
    return ["fit", "--config", config, SABOTEUR, where, "--data.lag=2", *flags]


def test_a_lagging_run_resumes_exactly_and_no_signal_leaves_a_process(tmp_path):
    """`finish` waits for every process that holds the output, and so for one that samples."""
    toys.command(*line(tmp_path, "unbroken"))
    broken = line(tmp_path, "broken", "--data.overlap=true")
    assert run(*broken, SABOTAGE="step 10 0 SIGKILL").returncode == -signal.SIGKILL
    stopped = finish(start(*broken, SABOTAGE="step 18 0 SIGINT", TO_GROUP="1"))
    assert stopped.returncode == 130
    assert "Traceback" not in stopped.stderr
    assert list(toys.checkpoint(tmp_path / "broken")["backlog"]) == [5, 6]
    toys.command(*broken)
    assert_resumed_identically(tmp_path / "broken", tmp_path / "unbroken")


def test_two_ranks_resume_exactly_and_keep_the_rounds_as_one_rank_does(tmp_path):
    flags = "--data.group_size=2", "--trainer.max_epochs=4"
    server = "--model.sampler=tests.training.test_lag.Server"
    ddp = [*flags, server, "--trainer.strategy=ddp"]
    paused, broken = (line(tmp_path, name, *ddp) for name in ("paused", "broken"))
    sharded = line(tmp_path, "sharded", *flags, server, "--trainer.strategy=fsdp")
    unbroken = line(tmp_path, "unbroken", *ddp)
    run_on_ranks([unbroken, [*paused, PAUSE], [*broken, PAUSE], broken, sharded])
    assert_resumed_identically(tmp_path / "broken", tmp_path / "unbroken")
    rewards = [
        [row.get("rollout/reward") for row in toys.metrics(tmp_path / name)]
        for name in ("sharded", "unbroken")
    ]
    assert rewards[0] == pytest.approx(rewards[1])

    def responses(name):
        rounds = toys.checkpoint(tmp_path / name)["backlog"].values()
        return [[json.loads(one)["text"] for one in group] for groups in rounds for group in groups]

    toys.command(*line(tmp_path, "alone", *flags, PAUSE))
    assert responses("paused") == responses("alone")


@pytest.mark.parametrize(
    ("flag", "is_old"), [("--model.kl.horizon=30", True), ("--seed_everything=1", False)]
)
def test_another_folder_takes_the_stored_rounds_only_if_it_would_draw_them(flag, is_old, tmp_path):
    toys.command(*line(tmp_path, "first", "--trainer.max_epochs=2"))
    start = f"--ckpt_path={tmp_path / 'first/checkpoints/last.ckpt'}"
    toys.command(*line(tmp_path, "second", "--trainer.max_epochs=3", start, flag))
    assert ("rollout/age" in toys.metrics(tmp_path / "second")[-1]) is is_old
