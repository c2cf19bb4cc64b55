"""What supervised and RL training share: the policy, the optimizer step, validation and logging."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import torch
from lightning import LightningModule
from lightning.pytorch.cli import OptimizerCallable
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor

from sos_lightning.errors import UserError, require
from sos_lightning.files.versions import FORMAT_VERSIONS
from sos_lightning.models import PolicySpec
from sos_lightning.models.building import build_policy
from sos_lightning.models.critic import CriticKind
from sos_lightning.models.storage import describe
from sos_lightning.rollout import Episodes, Sampling, play
from sos_lightning.tasks import Row, Task
from sos_lightning.training import ranks
from sos_lightning.training.metrics import Means
from sos_lightning.training.optimization import Schedule
from sos_lightning.training.seeds import Stream, seed_for, seed_torch


@dataclass
class Questions:
    """A rank's share of an evaluation batch, which can be empty, and each row's place."""

    rows: list[Row]
    places: list[int]


class PolicyModule(LightningModule):
    """The constructor only keeps settings. `configure_model` loads the weights.

    Args:
        task: What is asked and how it is scored.
        policy: The model to train.
        optimizer: Any torch optimizer. It gets one parameter group for each role.
        schedule: The factor on its learning rates.
        max_grad_norm: The gradient is scaled down to this norm.
        micro_batch_tokens: Tokens in one forward pass. It bounds memory and changes no gradient.
        validation_sampling: How responses are drawn for validation and testing.
    """

    critic_kind: CriticKind | None = None

    def __init__(
        self,
        task: Task,
        policy: PolicySpec,
        optimizer: OptimizerCallable = torch.optim.AdamW,
        schedule: Schedule = Schedule(),
        max_grad_norm: float | None = 1.0,
        micro_batch_tokens: int = 4096,
        validation_sampling: Sampling = Sampling(temperature=0.0),
    ) -> None:
        super().__init__()
        require(max_grad_norm is None or max_grad_norm > 0, "max_grad_norm must be above 0")
        require(micro_batch_tokens > 0, "micro_batch_tokens must be above 0")
        self.automatic_optimization = False  # a step is made of several backward passes
        self.task = task
        self.spec = policy
        self.make_optimizer = optimizer
        self.lr_factors: dict[str, float] = {}  # by the role of a parameter group
        self.schedule = schedule
        self.max_grad_norm = max_grad_norm
        self.micro_batch_tokens = micro_batch_tokens
        self.validation_sampling = validation_sampling

    def validation_metrics(self) -> list[str]:
        """The names that a callback can monitor."""
        return [f"val/{name}" for name in ("reward", *self.task.metrics, "length", "truncated")]

    def configure_model(self) -> None:
        if hasattr(self, "policy"):
            return
        seed_torch(Stream.WEIGHTS)
        self.policy = build_policy(
            self.spec, self.critic_kind, self.task.tokenizer, self.task.token_features
        )
        self.task.check()
        self.after_building()

    def after_building(self) -> None:
        """Add what depends on `self.policy`."""

    @property
    def _ddp_params_and_buffers_to_ignore(self) -> list[str]:
        """DDP reads this. Ranks build the same constants, and some sit on other devices."""
        constants = [name for name, weight in self.named_parameters() if not weight.requires_grad]
        return constants + list(dict(self.named_buffers()))

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch  # token lists go to the device when they are packed

    # Optimization

    def configure_optimizers(self) -> Any:
        try:
            optimizer = self.make_optimizer(self.policy.trainable_groups())
        except ValueError as error:
            raise UserError(f"optimizer: {error}") from error
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"] * self.lr_factors.get(group["role"], 1)
        return optimizer

    def setup(self, stage: str) -> None:
        for name in ("total_steps", "description"):  # they hold for one run only
            vars(self).pop(name, None)

    @cached_property
    def total_steps(self) -> int:
        return int(self.trainer.estimated_stepping_batches)

    @contextmanager
    def one_step(self, mask: Tensor) -> Iterator[Callable[[Tensor], None]]:
        """One step on a mean over tokens. `mask` is True on this rank's tokens.

        The block passes sums of token losses to the function that it gets. Each is divided by the
        count of all ranks' tokens, so no split over micro-batches or ranks changes the gradient.
        """
        tokens = ranks.total(mask.sum())
        losses = []

        def backward(loss_sum: Tensor) -> None:
            losses.append(loss_sum.detach() / tokens)
            with self._full_precision():
                self.manual_backward(loss_sum / tokens)

        strategy = self.trainer.strategy
        with (
            strategy.block_backward_sync()
            if isinstance(strategy, ParallelStrategy)
            else nullcontext()
        ):
            yield backward
        with self._full_precision():
            self._apply_gradient(ranks.total(torch.stack(losses).sum()))
        self.round_tokens += tokens

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    def _apply_gradient(self, loss: Tensor) -> None:
        weights = [weight for weight in self.policy.parameters() if weight.requires_grad]
        ranks.sum_gradients(weights)
        norm = torch.nn.utils.clip_grad_norm_(weights, self.max_grad_norm or torch.inf)
        require(
            (loss + norm).isfinite(),
            f"the loss or its gradient is not finite at step {self.global_step + 1}; "
            "the weights and the last checkpoint are as they were before it",
        )
        optimizer = cast(torch.optim.Optimizer, self.optimizers())
        factor = self.schedule(self.global_step, self.total_steps)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        optimizer.step()
        optimizer.zero_grad()
        self.train_means.add(
            {"train/loss": loss, "train/grad_norm": norm, "train/lr_factor": factor}
        )

    # Rounds

    def on_train_epoch_start(self) -> None:
        self.train_means = Means(self.device)
        self.round_tokens = torch.zeros((), device=self.device, dtype=torch.long)
        self.round_started = time.perf_counter()

    def on_train_batch_end(self, *args: Any) -> None:
        self.round_seconds = time.perf_counter() - self.round_started
        if self.global_step >= self.total_steps:  # validate the final weights, on schedule or not
            self.trainer.check_val_every_n_epoch = 1
            self.trainer.should_stop = True

    def on_train_epoch_end(self) -> None:
        self.report(
            self.finish_round(self.train_means.take())
            | {
                "round": self.current_epoch + 1,
                "time/round_seconds": self.round_seconds,
                "time/tokens_per_second": self.round_tokens.item() / self.round_seconds,
            }
        )

    def finish_round(self, means: dict[str, float]) -> dict[str, float]:
        """Act on a round's means, and return the metrics to log."""
        return means

    def report(self, metrics: Mapping[str, float]) -> None:
        """Log now. `self.log` would write after the checkpoint, where a kill could lose it."""
        self.log_dict(dict(metrics), logger=False)
        for logger in self.loggers:
            logger.log_metrics(dict(metrics), self.global_step)

    # Evaluation

    def on_validation_epoch_start(self) -> None:
        self.evaluation_means = Means(self.device)
        self.evaluation_means.add(
            {name.removeprefix("val/"): [] for name in self.validation_metrics()}
        )

    def validation_step(self, batch: Questions, batch_idx: int) -> dict[str, Episodes]:
        if not batch.rows:
            return {}
        seeds = [seed_for(Stream.VALIDATION, place) for place in batch.places]
        episodes = play(self.policy, self.task, batch.rows, self.validation_sampling, seeds)
        self.evaluation_means.add(episodes.measures() | self.measure(batch, episodes))
        return {"episodes": episodes}

    def measure(self, batch: Questions, episodes: Episodes) -> dict[str, Any]:
        """Values for the further names in `validation_metrics`."""
        return {}

    def on_validation_epoch_end(self) -> None:
        self.report(self.evaluation_means.take("test/" if self.trainer.testing else "val/"))

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    # Checkpoints

    @cached_property
    def description(self) -> dict[str, Any]:
        return describe(self.policy, self.spec.lora)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require(
            all(weight.isfinite().all() for weight in self.policy.parameters()),
            f"weights are not finite after step {self.global_step}; the last checkpoint is kept",
        )
        checkpoint["format_version"] = FORMAT_VERSIONS["checkpoint"]
        checkpoint["policy"] = self.description
        checkpoint["rounds"] = self.trainer.fit_loop.epoch_progress.total.ready

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Go on at the start of the next round.

        Given its own loop state, Lightning would first replay the end of the last round, with
        its validation and its hooks.
        """
        checkpoint.pop("loops", None)
        self.trainer.num_sanity_val_steps = 0
        loop = self.trainer.fit_loop
        loop.epoch_progress.increment_by(checkpoint["rounds"])
        steps = loop.epoch_loop.manual_optimization.optim_step_progress
        steps.increment_by(checkpoint["global_step"])
        loop.epoch_loop._batches_that_stepped = checkpoint["global_step"]  # other callbacks' axis
