import json
from pathlib import Path

import pytest
import torch
import yaml

from sos_lightning.cli.main import main
from sos_lightning.errors import UserError
from sos_lightning.files.lock import locked
from sos_lightning.files.settings import flatten
from sos_lightning.runs.plan import make_plan
from tests import toys
from tests.runs.processes import assert_identical, contents, events

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.slow
def test_a_run_folder_records_what_made_it(finished):
    folder = finished()
    record = json.loads((folder / "provenance.json").read_text())
    assert {"seed", "git_commit", "git_dirty", "hardware"} <= record.keys()
    assert record["packages"]["torch"] == torch.__version__
    assert yaml.safe_load((folder / "config.yaml").read_text())["data"]["init_args"]["passes"] == 2
    tags = {tag for tag, *_ in events(folder)}
    expected = """rollout/reward rollout/any_a rollout/kl rollout/entropy rollout/length
        rollout/truncated val/reward val/kl_to_initial train/apa_residual train/value_loss
        train/explained_variance train/grad_norm time/tokens_per_second reference/swaps
        samples/text_summary final/reward _hparams_/session_start_info"""
    assert set(expected.split()) <= tags


@pytest.mark.slow
def test_a_runs_own_config_repeats_it_in_a_new_folder(finished):
    toys.command("fit", "--config", finished() / "config.yaml")
    (folder,) = Path("logs").iterdir()
    assert_identical(folder, finished())
    toys.command("fit", "--config", finished() / "config.yaml", "--seed_everything=1")
    (other,) = set(Path("logs").iterdir()) - {folder}
    assert toys.metrics(other) != toys.metrics(folder)


@pytest.mark.slow
def test_interpolations_see_overrides():
    config = toys.write_config(Path("toy.yaml"))
    config.write_text(config.read_text().replace("passes: 2", "passes: ${trainer.max_epochs}"))
    assert toys.command("fit", "--config", config, "--trainer.max_epochs=1")["steps"] == 2


@pytest.mark.slow
def test_the_exported_model_is_the_best_by_validation_and_the_last_step_is_validated():
    config = toys.write_config(Path("toy.yaml"), "supervised")
    flags = ["--trainer.max_steps=14", "--trainer.check_val_every_n_epoch=2"]
    worst = ["--checkpoint.monitor=val/loss", "--checkpoint.mode=max"]
    flags.append("--trainer.num_sanity_val_steps=0")  # or the start would win
    results = toys.command(
        "fit", "--config", config, *flags, *worst, "--trainer.default_root_dir=run"
    )
    validated = [row for row in toys.metrics(Path("run")) if "val/loss" in row]
    assert [row["step"] for row in validated] == [6, 12, 14]
    assert results["best"] == validated[0]
    again = toys.command(
        "validate",
        "--config",
        config,
        "--model.policy.config=null",
        "--model.policy.path=run/model",
    )
    assert again["metrics"]["val/loss"] == pytest.approx(validated[0]["val/loss"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            "--model.loss=sos_lightning.algorithms.APA --model.loss.lambda_=0",
            "lambda_ must be above 0",
        ),
        ("--model.policy.context=3", "leaves no room in the context of 3"),
        ("--checkpoint.monitor=val/nothing", "monitors 'val/nothing'"),
        ("--trainer.callbacks.monitor=reward", "ReferenceSwap monitors 'reward'"),
        ("--model.nothing=1", "nothing"),
        ("--data.rollouts=many", "rollouts"),
        ("--data.rollouts=20", "multiple of data.batch_size"),
        ("--data.source=${nothing}", "nothing"),
        ("--model.policy.config.n_layers=1", "no setting 'n_layers'"),
        ("--model.policy.config=null --model.policy.path=./nothing", "no model at ./nothing"),
        ("--model.policy.top_blocks=3", "has 2 blocks"),
        ("--model.optimizer.lr=-1", "learning rate"),
        ("--model.sampling.temperature=0", "temperature must be above 0"),
        ("--model.reference_device=nowhere", "reference_device"),
        ("--trainer.max_epochs=null", "max_steps or trainer.max_epochs"),
        ("--trainer.val_check_interval=2", "check_val_every_n_epoch"),
        ("--trainer.accelerator=abacus", "abacus"),
        ("--trainer.strategy=ddp_spawn", "not spawned"),
        ("--model.policy.lora.modules_to_save=[lm_head]", "modules_to_save"),
        ("--config=nothing", "no config file nothing"),
        ("--ckpt_path=last", "no checkpoint at last"),
    ],
)
def test_a_mistake_is_named_before_training_and_leaves_nothing_behind(flags, cause):
    config = toys.write_config(Path("toy.yaml"))
    with pytest.raises(UserError, match=cause) as raised:
        toys.command("fit", "--config", config, *flags.split())
    assert len(str(raised.value)) < 400
    assert not contents(Path("logs"))


def test_a_mistake_is_one_line_and_a_non_zero_exit(monkeypatch, capsys):
    line = ["sos-lightning", "fit", "--config=countdown3/apa", "--model.loss.lambda_=-1"]
    monkeypatch.setattr("sys.argv", line)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    with pytest.raises(SystemExit) as exited:
        main()
    assert exited.value.code == "error: APA's lambda_ must be above 0, got -1.0"
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_a_folder_with_other_settings_or_files_or_a_writer_is_refused(finished, copy):
    line = ["fit", "--config", finished().parent / "toy.yaml", "--trainer.default_root_dir"]
    before = contents(copy)
    assert toys.command(*line, copy)["steps"] == 32
    with pytest.raises(UserError, match=r"data\.init_args\.passes was 2 and is now 3"):
        toys.command(*line, copy, "--data.passes=3")
    with pytest.raises(UserError, match="holds no run"):
        toys.command(*line, copy / "model")
    with locked(copy), pytest.raises(UserError, match="another run is writing"):
        toys.command(*line, copy)
    assert contents(copy) == before


@pytest.mark.slow
def test_another_logger_can_replace_tensorboard():
    logger = ["--trainer.logger=CSVLogger", "--trainer.logger.save_dir=csv"]
    config = toys.write_config(Path("toy.yaml"))
    toys.command("fit", "--config", config, *logger, "--trainer.max_epochs=1")
    assert "val/reward" in next(Path("csv").rglob("metrics.csv")).read_text()
    assert not list(Path().rglob("events.out.*"))


@pytest.mark.parametrize(
    "key",
    [
        "model.max_grad_norm",
        "model.task.budget",
        "model.init_args.task.init_args.budget",
        "data.evaluation_size",
    ],
)
def test_null_can_be_given_on_the_command_line(key):
    plain, changed = (
        flatten(
            make_plan("fit", ["--config=countdown3/apa", "--model.task.target=9", *flags]).settings
        )
        for flags in ([], [f"--{key}", "null"])
    )
    changes = {name: value for name, value in changed.items() if value != plain[name]}
    del changes["trainer.default_root_dir"]
    assert [(name.rpartition(".")[2], value) for name, value in changes.items()] == [
        (key.rpartition(".")[2], None)
    ]


@pytest.mark.slow
def test_a_run_that_failed_before_its_first_checkpoint_does_not_block_its_fix():
    line = [
        "fit",
        "--config",
        toys.write_config(Path("toy.yaml")),
        "--trainer.default_root_dir=run",
    ]
    with pytest.raises(UserError, match="not finite"):
        toys.command(*line, "--model.optimizer.lr=1e30")
    assert toys.command(*line, "--trainer.max_epochs=1")["steps"] == 4
    assert [row["step"] for row in toys.metrics(Path("run"))] == [0, 4]


@pytest.mark.slow
def test_odd_settings_and_callbacks_that_log_survive_a_resume():
    odd = ["--model.max_grad_norm=.inf", "--data.source=\N{GRINNING FACE}"]
    logs = ["--trainer.callbacks+=LearningRateMonitor", "--trainer.log_every_n_steps=1"]
    line = ["fit", "--config", toys.write_config(Path("toy.yaml")), *odd, *logs]
    toys.command(*line, "--trainer.max_epochs=1", "--trainer.default_root_dir=run")
    results = toys.command("fit", "--ckpt_path=run/checkpoints/last.ckpt", "--trainer.max_epochs=2")
    assert "val/reward" in results["best"]
    steps = [row["step"] for row in toys.metrics(Path("run"))]
    assert steps == sorted(steps)
    assert set(steps) == set(range(9))


@pytest.mark.slow
def test_a_text_task_without_a_reward_trains_supervised_only(finished):
    rows = [
        {"prompt": " ".join(f"{n:b}".replace("0", "b").replace("1", "c")), "answer": "a"}
        for n in range(99)
    ]
    Path("pairs.json").write_text(json.dumps(rows))
    task = ["--model.task=sos_lightning.tasks.text.TextTask", "--model.task.response_column=answer"]
    flags = [
        *task,
        "--data.source=pairs.json",
        f"--model.policy.tokenizer={finished() / 'model'}",
        "--trainer.max_epochs=3",
    ]
    results = toys.command("fit", "--config", finished("supervised") / "config.yaml", *flags)
    assert results["last"]["val/loss"] < results["first"]["val/loss"]
    with pytest.raises(UserError, match="RL needs a reward"):
        toys.command("fit", "--config", finished() / "config.yaml", *flags)
