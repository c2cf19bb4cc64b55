"""The Trainer's flags and callbacks mean what they mean elsewhere."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    LearningRateMonitor,
    ModelCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger
from torch.optim import lr_scheduler
from torch.testing import assert_close

import sos_lightning
from sos_lightning.algorithms import KLPenalty
from sos_lightning.errors import UserError
from sos_lightning.rollout import Sampling
from sos_lightning.training import DemonstrationDataModule, Muon, Schedule, SupervisedModule
from sos_lightning.training.fingerprints import digest
from sos_lightning.training.progress import Progress
from tests import toys
from tests.training.test_reinforcement import one_batch, watch

SHORT = Sampling(max_new_tokens=2)


def supervised(task=None, **options):
    options.setdefault("optimizer", partial(torch.optim.SGD, lr=0.1))
    return SupervisedModule(
        task or toys.WriteA(), toys.spec(), validation_sampling=SHORT, dropout=False, **options
    )


def batches(size=4, steps=2, **options):
    return DemonstrationDataModule(size, steps, source="toy", **options)


def test_accumulated_batches_train_as_one_large_batch_does():
    whole, split = supervised(), supervised()
    toys.fit(whole, batches(12, 2))
    trainer = toys.fit(split, batches(4, 6), accumulate_grad_batches=3)
    assert (trainer.global_step, trainer.accumulate_grad_batches) == (4, 3)
    assert_close(split.state_dict(), whole.state_dict())


def test_a_rounds_last_batch_ends_an_accumulation():
    trainer = toys.fit(supervised(), batches(steps=3), accumulate_grad_batches=2)
    assert trainer.global_step == trainer.estimated_stepping_batches == 4


def test_the_progress_bar_counts_updates_and_not_batches(monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    progress = Progress()
    options = {"enable_progress_bar": True, "callbacks": [progress], "limit_val_batches": 0}
    toys.fit(supervised(), batches(steps=3), accumulate_grad_batches=2, **options)
    assert progress.bar.n == progress.bar.total == 4


def test_gradient_clip_val_takes_the_place_of_max_grad_norm():
    def gradient(**flags):
        seen = watch(supervised(optimizer=Muon), batches(steps=1), limit_val_batches=0, **flags)
        return torch.cat([part.flatten() for part in seen.gradients[0]])

    free = gradient(gradient_clip_val=0)
    assert free.norm() > 2
    assert_close(gradient(), free / free.norm())
    assert_close(gradient(gradient_clip_val=2), 2 * free / free.norm())
    by_value = gradient(gradient_clip_val=0.01, gradient_clip_algorithm="value")
    assert_close(by_value, free.clamp(-0.01, 0.01))
    assert gradient(gradient_clip_val=2, precision="bf16-mixed").norm() == pytest.approx(2, 1e-4)


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"schedule": Schedule(warmup=0.5)}, [1 / 3, 2 / 3, 1, 1, 1, 1]),
        (
            {"lr_scheduler": partial(lr_scheduler.ExponentialLR, gamma=0.5)},
            [0.5**step for step in range(6)],
        ),
        (
            {
                "lr_scheduler": partial(lr_scheduler.ExponentialLR, gamma=0.5),
                "lr_scheduler_interval": "epoch",
            },
            [1, 1, 0.5, 0.5, 0.25, 0.25],
        ),
        (
            {"lr_scheduler": partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.99)},
            [1, 1, 1, 1, 0.1, 0.1],
        ),
    ],
)
def test_the_monitor_shows_the_rate_that_each_step_uses(tmp_path, options, factors):
    monitor, module, used = LearningRateMonitor("step"), supervised(**options), []
    module.on_before_optimizer_step = lambda optimizer: used.append(optimizer.param_groups[0]["lr"])
    logs = {"logger": CSVLogger(tmp_path), "log_every_n_steps": 1}
    toys.fit(module, batches(), 3, callbacks=[monitor], **logs)
    assert monitor.lrs["lr-SGD/pg1"] == used == pytest.approx([0.1 * one for one in factors])


@pytest.mark.parametrize("length", [{}, {"max_steps": 6}])
def test_model_checkpoint_saves_what_resumes_exactly_and_what_does_not_is_refused(tmp_path, length):
    def fit(*callbacks, start=None):
        module = toys.rl_module(
            kl=KLPenalty(0.5, target=0.01, horizon=20),
            lr_scheduler=partial(lr_scheduler.StepLR, step_size=3),
            sampling=SHORT,
        )
        options = {"callbacks": list(callbacks), "enable_checkpointing": True, **length}
        toys.fit(
            module, None, 3, start, check_val_every_n_epoch=2, default_root_dir=tmp_path, **options
        )
        return module.state_dict()

    validated = ModelCheckpoint(tmp_path, "validated-{step}", monitor="val/reward", save_top_k=-1)
    ended = ModelCheckpoint(tmp_path, "ended-{step}", save_on_train_epoch_end=True, save_top_k=-1)
    unbroken = fit(validated, ended, ModelCheckpoint(tmp_path, "within", every_n_train_steps=5))
    assert_close(fit(start=tmp_path / "validated-step=4.ckpt"), unbroken, atol=0, rtol=0)
    assert_close(fit(start=tmp_path / "ended-step=2.ckpt"), unbroken, atol=0, rtol=0)
    with pytest.raises(UserError, match="saved within round 3"):
        fit(start=tmp_path / "within.ckpt")


def test_overfit_batches_trains_on_the_same_ones_each_round():
    seen = watch(supervised(), batches(4, 5), rounds=2, overfit_batches=2).batches
    assert seen[:2] == seen[2:]
    assert seen[0] != seen[1]


def test_a_scheduler_that_runs_out_or_cannot_be_obeyed_is_named():
    cycle = partial(lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=2)
    with pytest.raises(UserError, match=r"lr_scheduler: .* total steps is 2"):
        toys.fit(supervised(lr_scheduler=cycle), batches())
    with pytest.raises(UserError, match="not a GradientAccumulationScheduler"):
        toys.fit(supervised(), batches(), callbacks=[GradientAccumulationScheduler({0: 2})])


def test_limit_train_batches_shortens_each_round():
    assert toys.fit(supervised(), batches(steps=4), limit_train_batches=0.5).global_step == 4


class Sorted(toys.WriteA):
    """The first half of its 200 validation rows scores 0, and the second half 1."""

    def rows(self, source, split):
        return [{"id": index, "text": "b"} for index in range(200)]

    def score(self, rows, responses, ended):
        self.asked = getattr(self, "asked", []) + [row["id"] for row in rows]
        values = [float(row["id"] >= 100) for row in rows]
        return toys.Scores(values, {"any_a": values})


@pytest.mark.parametrize(
    ("sizes", "flags"), [({"evaluation_size": 50}, {}), ({}, {"limit_val_batches": 0.25})]
)
def test_a_part_of_a_sorted_split_comes_from_all_over_it(sizes, flags):
    task = Sorted()
    logged = toys.fit(supervised(task), batches(steps=1, **sizes), **flags).callback_metrics
    assert task.asked[:50] == task.asked[50:] == sorted(set(task.asked))
    assert 0.35 < logged["val/reward"] < 0.65


def test_a_run_of_the_first_release_goes_on_validating_on_the_first_rows(tmp_path):
    task, path = Sorted(), tmp_path / "old.ckpt"
    toys.fit(supervised(), batches(steps=1), rounds=1).save_checkpoint(path)
    state = {"fingerprint": digest([200, task.rows("toy", "train")])}
    torch.save(torch.load(path) | {"DemonstrationDataModule": state}, path)
    toys.fit(supervised(task), batches(steps=1, evaluation_size=50), start=path)
    assert task.asked == list(range(50))


def test_the_last_step_is_validated_whatever_the_fewest_rounds():
    assert len(watch(supervised(), batches(), rounds=9, max_steps=3, min_epochs=4).rounds) == 2


def test_max_time_alone_ends_a_run_after_a_whole_round_and_its_validation():
    flags = {"max_time": {"seconds": 0}, "check_val_every_n_epoch": 5}
    seen = watch(supervised(), batches(steps=3), rounds=None, **flags)
    assert (len(seen.batches), len(seen.rounds)) == (3, 1)


class NoDoubles(torch.overrides.TorchFunctionMode):
    """Stands in for Apple's MPS. A tensor is on the device unless `.cpu()` or a list made it."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        result, options = function(*arguments, **(options or {})), options or {}
        metric_state = function is torch.Tensor.type  # torchmetrics sets its own up on the CPU
        if isinstance(result, torch.Tensor) and result.dtype == torch.float64 and not metric_state:
            assert "device" not in options
            for source in torch.utils._pytree.tree_leaves(arguments):
                if (
                    isinstance(source, torch.Tensor)
                    and source.ndim
                    and source.dtype != result.dtype
                ):
                    assert getattr(source, "on_host", False), function
        if function is torch.Tensor.cpu:
            result = result.clone()
            result.on_host = True
        return result


def test_no_double_is_made_on_the_device():
    module = toys.rl_module(credit="step", sampling=Sampling(max_new_tokens=4))
    with NoDoubles():
        assert toys.fit(module, one_batch(4), rounds=1).global_step == 1
        with pytest.raises(AssertionError):
            torch.ones(2).double()


def test_no_private_attribute_of_the_trainer_or_its_parts_is_used():
    private = re.compile(r"(trainer|attached|strategy|loop|plugin)\._[a-z]|self\._trainer")
    sources = Path(sos_lightning.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == []


def test_muon_in_bfloat16_makes_nearly_the_same_update():
    updates = []
    for bfloat16 in (False, True):
        weight = torch.zeros(32, 48, requires_grad=True)
        weight.grad = torch.randn(32, 48, generator=torch.Generator().manual_seed(0))
        Muon([{"params": [weight], "role": "matrix"}], lr=1, bfloat16=bfloat16).step()
        updates.append(weight.detach())
    assert 0.6 < torch.linalg.svdvals(updates[1]).min() < 1.2
    assert (updates[0] - updates[1]).norm() < 0.05 * updates[0].norm()
