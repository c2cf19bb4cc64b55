"""The best checkpoint is the best model that a run has had, the one that it began with included."""

import pytest
import torch
import yaml
from torch.testing import assert_close

from sos_lightning.errors import UserError
from sos_lightning.rollout import Sampling
from sos_lightning.training import Checkpointer
from tests import toys
from tests.training.test_reinforcement import one_batch


def fit(folder, rewards, rounds, start=None):
    """`rewards` are the validations', by update. Lightning's default would check 2 of 13 rows."""
    one = Sampling(max_new_tokens=1, chunk_size=1)
    module, checkpointer = toys.rl_module(validation_sampling=one), Checkpointer()
    score = module.task.score
    module.task.score = lambda rows, *rest: (
        toys.Scores(
            [(now := rewards[module.global_step]) and now * (rows[0]["id"] == 12)], {"any_a": [0.0]}
        )
        if len(rows) == 1
        else score(rows, *rest)
    )
    options = {"num_sanity_val_steps": 2, "enable_checkpointing": True, "default_root_dir": folder}
    toys.fit(module, one_batch(8), rounds, start, callbacks=[checkpointer], **options)
    return module, torch.load(folder / "checkpoints/best.ckpt")


@pytest.mark.parametrize(("rewards", "step"), [([9, 5, 7], 0), ([6, 7, 5], 1)])
def test_the_starting_model_is_a_candidate(tmp_path, rewards, step):
    module, best = fit(tmp_path, rewards, rounds=2)
    assert best["global_step"] == step
    start = module.reference.state_dict()
    assert all(best["state_dict"][f"policy.{k}"].equal(v) for k, v in start.items()) == (step == 0)


@pytest.mark.parametrize(("rewards", "step"), [([None, 7, 5], 1), ([5, 7, None], 1)])
def test_a_model_with_no_known_score_is_no_candidate(tmp_path, rewards, step):
    assert fit(tmp_path, rewards, rounds=2)[1]["global_step"] == step


def test_a_run_that_never_gets_a_score_is_refused(tmp_path):
    with pytest.raises(UserError, match="no row gave a value"):
        fit(tmp_path, [None, None], rounds=1)


class Unrewarded(toys.WriteA):
    has_reward = False

    def score(self, rows, responses, ended):
        return toys.Scores([0.0] * len(rows), {"any_a": [0.0] * len(rows)})


@pytest.mark.parametrize(
    "flag", [f"--model.task={__name__}.Unrewarded", "--checkpoint.monitor=val/loss"]
)
def test_a_run_that_only_raised_its_loss_keeps_the_starting_model(tmp_path, flag):
    config = toys.write_config(tmp_path / "a.yaml", "supervised")
    ruinous = ["--model.optimizer=torch.optim.SGD", "--model.optimizer.lr=100"]
    where = ["--trainer.max_epochs=1", f"--trainer.default_root_dir={tmp_path / 'run'}"]
    results = toys.command("fit", "--config", config, flag, *ruinous, *where)
    assert results["last"]["val/loss"] > results["first"]["val/loss"]
    assert results["best_is_start"]
    saved = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["checkpoint"]
    assert (saved["monitor"], saved["mode"]) == ("val/loss", "min")


def test_a_run_that_began_under_the_reward_goes_on_so(tmp_path):
    config = toys.write_config(tmp_path / "a.yaml", "supervised")
    line = ["fit", "--config", config, f"--model.task={__name__}.Unrewarded"]
    line += [f"--trainer.default_root_dir={tmp_path / 'run'}"]
    toys.command(*line, "--trainer.max_epochs=1", "--checkpoint.monitor=val/reward")
    assert toys.command(*line, "--trainer.max_epochs=2")["best"]["step"] == 6


def test_it_stays_one_when_the_run_goes_on_and_its_checkpoint_trains_as_the_run_did(tmp_path):
    fit(tmp_path, [9, 5], rounds=1)
    module, best = fit(tmp_path, [9, 5, 7], 2, start=tmp_path / "checkpoints/last.ckpt")
    assert best["global_step"] == 0
    again, _ = fit(tmp_path, [9, 5, 7], 2, start=tmp_path / "checkpoints/best.ckpt")
    assert_close(again.state_dict(), module.state_dict(), atol=0, rtol=0)
