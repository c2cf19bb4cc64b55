"""The best checkpoint is the best model that a run has had, the one that it began with included."""

import pytest
import torch
from torch.testing import assert_close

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
        toys.Scores([rewards[module.global_step] * (rows[0]["id"] == 12)], {"any_a": [0.0]})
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


def test_it_stays_one_when_the_run_goes_on_and_its_checkpoint_trains_as_the_run_did(tmp_path):
    fit(tmp_path, [9, 5], rounds=1)
    module, best = fit(tmp_path, [9, 5, 7], 2, start=tmp_path / "checkpoints/last.ckpt")
    assert best["global_step"] == 0
    again, _ = fit(tmp_path, [9, 5, 7], 2, start=tmp_path / "checkpoints/best.ckpt")
    assert_close(again.state_dict(), module.state_dict(), atol=0, rtol=0)
