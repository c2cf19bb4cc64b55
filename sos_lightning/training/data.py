"""The DataModules for demonstrations and for rollouts."""

import time
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch

from sos_lightning.errors import require, require_whole
from sos_lightning.rollout import Experience
from sos_lightning.rollout.sampler import Seed
from sos_lightning.tasks import Row
from sos_lightning.training import ranks
from sos_lightning.training.agreement import as_stale, read_again, samples_as_it_trains
from sos_lightning.training.backlog import Backlog
from sos_lightning.training.demonstrations import Demonstrations
from sos_lightning.training.health import tie_metric, tied_groups
from sos_lightning.training.reinforcement import RLModule
from sos_lightning.training.rounds import RoundDataModule
from sos_lightning.training.seeds import Stream, seed_for
from sos_lightning.training.supervised import SupervisedModule


class DemonstrationDataModule(RoundDataModule):
    """Batches of demonstrations, drawn at random.

    Args:
        batch_size: Demonstrations a batch.
        round_steps: Batches a round. Logging, validation and checkpoints happen between rounds.
    """

    module_class = SupervisedModule

    def __init__(self, batch_size: int = 64, round_steps: int = 50, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(batch_size > 0 and round_steps > 0, "batch_size and round_steps must be above 0")
        self.batch_size = batch_size
        self.round_steps = round_steps

    @property
    def steps_per_round(self) -> int:
        return self.round_steps

    def round(self, index: int) -> Iterator[Demonstrations]:
        module = cast(SupervisedModule, self.module)
        accumulated = self.attached.accumulate_grad_batches
        first = self.attached.global_step * accumulated
        for batch in range(first, first + self.round_steps):
            start = batch * self.batch_size
            yield module.demonstrations(self.training_rows(self.share(start, self.batch_size)))


class RolloutDataModule(RoundDataModule):
    """Refills experience from the current policy, once a round.

    Args:
        rollouts: Responses sampled a round.
        batch_size: Responses a minibatch.
        passes: Passes over a round's responses.
        group_size: Responses to each prompt. A group stays together, in one minibatch.
        dynamic_sampling: A group whose scores all tie teaches nothing. To replace such groups, a
            round may sample `rollouts` responses to new prompts up to this many more times.
        tie_metric: Judge ties on this metric of the task, or on the whole `reward`. By default, on
            the score before any shaping.
        lag: Round n learns from responses that the weights of round n - lag sampled, or the first
            weights did. So it can be sampled while an earlier round is learned.
        overlap: Whether it is: on `model.sampler`, or else in another process, which takes half
            of the threads. By default with a `model.sampler`, or on a CPU with several threads.
    """

    module_class = RLModule

    def __init__(
        self,
        rollouts: int = 256,
        batch_size: int = 64,
        passes: int = 1,
        group_size: int = 1,
        dynamic_sampling: int = 0,
        tie_metric: str | None = None,
        lag: int = 0,
        overlap: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            min(rollouts, batch_size, passes, group_size) > 0,
            "rollouts, batch_size, passes and group_size must be above 0",
        )
        require(dynamic_sampling >= 0, "data.dynamic_sampling must be 0 or more")
        require(
            group_size > 1 or not dynamic_sampling,
            "data.dynamic_sampling compares responses: set data.group_size to 2 or more",
        )
        require_whole("data.lag", lag, 0)
        require(
            not (lag and dynamic_sampling),
            "data.dynamic_sampling picks a round's prompts by the last round's scores, so nothing "
            "can be sampled ahead: set it or data.lag to 0",
        )
        # A round smaller than a batch is one batch.
        self.batch_size = min(batch_size, rollouts)
        require(
            rollouts % self.batch_size == 0,
            f"data.rollouts ({rollouts}) must be a multiple of data.batch_size ({batch_size})",
        )
        self.rollouts = rollouts
        self.passes = passes
        self.group_size = group_size
        self.dynamic_sampling = dynamic_sampling
        self.tie_metric = tie_metric
        self.lag = lag
        self.overlap = overlap

    def check_module(self, module: object) -> None:
        super().check_module(module)
        tie_metric(cast(RLModule, module).task, self.tie_metric)
        estimator = cast(RLModule, module).advantage
        require(
            self.group_size > 1 or not estimator.uses_groups,
            f"{type(estimator).__name__} compares responses: set data.group_size to 2 or more",
        )

    def setup(self, stage: str) -> None:
        processes = self.attached.world_size
        super().setup(stage)
        self.extra_draws = 0  # by dynamic sampling, in all rounds so far
        self.sampler_checked = False
        require(
            stage != "fit" or self.batch_size % (self.group_size * processes) == 0,
            f"data.batch_size ({self.batch_size}) must be a multiple of data.group_size "
            f"({self.group_size}) times the processes ({processes})",
        )
        if stage == "fit" and self.lag:
            self.backlog.open(self.rollouts, self.group_size, self.overlap)

    def teardown(self, stage: str) -> None:
        self.backlog.close()

    def on_exception(self, exception: BaseException) -> None:
        if isinstance(self.module, RLModule):
            self.backlog.close()

    @property
    def backlog(self) -> Backlog:
        return cast(RLModule, self.module).backlog

    @property
    def steps_per_round(self) -> int:
        return self.passes * self.rollouts // self.batch_size

    def round(self, index: int) -> Iterator[Experience]:
        started = time.perf_counter()
        with torch.no_grad(), self.attached.precision_plugin.forward_context():
            minibatches = self._minibatches(index)
        self.module.train_means.add({"time/collect_seconds": time.perf_counter() - started})
        return iter(minibatches)

    def _minibatches(self, index: int) -> list[Experience]:
        module, size = cast(RLModule, self.module), self.group_size
        experience = self._draw_mixed(index) if self.dynamic_sampling else self._draw(index)[0]
        groups = np.arange(len(experience.episodes)).reshape(-1, size)
        random = np.random.default_rng(
            seed_for(Stream.MINIBATCHES, index, self.attached.global_rank)
        )
        shuffles = [groups[random.permutation(len(groups))] for _ in range(self.passes)]
        minibatches = [
            experience.select(rows.tolist(), size)
            for rows in np.concatenate(shuffles).reshape(self.steps_per_round, -1)
        ]
        if age := module.global_step - experience.episodes[0].segments[0].version:
            module.train_means.add({"rollout/age": age})
            return [as_stale(module, minibatch, self.lag) for minibatch in minibatches]
        if not samples_as_it_trains(module):
            return [read_again(module, minibatch) for minibatch in minibatches]
        if not self.sampler_checked:  # a model may still read otherwise than it writes
            read_again(module, minibatches[0])
            self.sampler_checked = True
        return minibatches

    def _prompts(self, index: int) -> tuple[list[Row], list[Seed]]:
        """This rank's share of a round's groups: each response's row, and its seed."""
        size, prompts = self.group_size, self.rollouts // self.group_size
        places = self.share((index + self.extra_draws) * prompts, prompts)
        rows = [row for row in self.training_rows(places) for _ in range(size)]
        return rows, [seed_for(Stream.ROLLOUT, at * size + k) for at in places for k in range(size)]

    def _draw(self, index: int) -> tuple[Experience, list[bool]]:
        """This rank's share of the next prompts' groups, and whether each one's scores all tie."""
        module, size = cast(RLModule, self.module), self.group_size
        if self.lag:
            episodes = self.backlog.turn(index, self.lag, self._prompts)
        else:
            self.backlog.rounds.clear()  # of a checkpoint that had a lag
            rows, seeds = self._prompts(index)
            with module.gathered("policy"):
                episodes = module.play(rows, module.sampling, seeds)
        tied = tied_groups(episodes.scores, size, tie_metric(module.task, self.tie_metric))
        if size > 1:
            module.train_means.add({"rollout/tied_groups": tied})
        return module.experience(episodes, size), tied

    def _draw_mixed(self, index: int) -> Experience:
        """This rank's share of the first groups that do not tie. Tied ones fill any gap."""
        size, wanted = self.group_size, self.rollouts // self.group_size
        groups: list[tuple[bool, Experience]] = []
        for draw in range(1 + self.dynamic_sampling):
            self.extra_draws += draw > 0
            experience, tied = self._draw(index)
            experience = experience.to("cpu")
            own = [
                (place, tied[k], experience.select(range(k * size, (k + 1) * size)))
                for k, place in enumerate(self.share(0, wanted))
            ]
            groups += [(ties, group) for _, ties, group in sorted(ranks.gather(own))]
            if sum(not ties for ties, _ in groups) >= wanted:
                break
        self.module.train_means.add({"rollout/draws": draw + 1})
        groups.sort(key=lambda group: group[0])
        kept = [groups[place][1] for place in self.share(0, wanted)]
        return Experience.join(kept).to(self.module.device)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"extra_draws": self.extra_draws}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.extra_draws = state_dict.get("extra_draws", 0)
