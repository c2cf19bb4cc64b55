"""Improve a policy from its own scored samples, with APA, PPO or another loss."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from sos_lightning.algorithms import (
    APA,
    GAE,
    AdvantageEstimator,
    AdvantageInputs,
    Aggregation,
    KLPenalty,
    LossInputs,
    PolicyLoss,
    ScoreScaling,
    TokenMean,
    ValueLoss,
)
from sos_lightning.algorithms.actions import Actions
from sos_lightning.algorithms.losses import k3
from sos_lightning.algorithms.rewards import token_rewards
from sos_lightning.algorithms.statistics import explained_variance, moments, standardize
from sos_lightning.errors import require
from sos_lightning.models.critic import CriticKind
from sos_lightning.models.packing import length_mask
from sos_lightning.models.policy import Reading
from sos_lightning.rollout import Episodes, Experience, Sampling
from sos_lightning.rollout.episodes import spell
from sos_lightning.rollout.sampler import Seed
from sos_lightning.tasks import Row, Task
from sos_lightning.training.referenced import KL_ROWS as KL_ROWS
from sos_lightning.training.referenced import ReferencedModule

CHOICE_ROWS = 64  # rollouts of each rank in which the task finds its choice points
SAMPLER_TOLERANCE = 0.05  # nats a token; bfloat16 products differ by about 0.01


@dataclass
class Carried:
    """What RL carries from round to round, beside weights."""

    kl_coef: float
    swaps: int = 0
    score_moments: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])


class RLModule(ReferencedModule):
    """Holds the policy with its value function, and a frozen reference.

    Args:
        loss: The policy loss. By default APA.
        advantage: The advantage estimator. By default GAE.
        whiten: Give each minibatch's advantages mean 0 and deviation 1.
        value_loss: How the value function learns.
        critic: A `head` on the policy, or a separate `network` that starts as its copy.
            Null goes with a group baseline, which needs no value function.
        credit: What counts as one action: a `token`, or a whole `step` of the task.
        value_head_lr_factor: The value head is new, so it can take a higher rate than the policy.
        kl: The KL term, in the reward or in the loss.
        scaling: How scores are scaled and clipped.
        sampling: How rollouts are drawn.
        reference_device: Where the reference sits, if not with the policy.
        aggregation: How token losses become one. By default, their mean.
        advantage_divisor: In place of whitening, divide advantages by this.
        keep_reference: Have a reference though no term needs one, to log the KL to it.
    """

    def __init__(
        self,
        loss: PolicyLoss | None = None,
        advantage: AdvantageEstimator | None = None,
        whiten: bool = True,
        value_loss: ValueLoss = ValueLoss(),
        critic: CriticKind | None = "head",
        credit: Literal["token", "step"] = "token",
        value_head_lr_factor: float = 1.0,
        kl: KLPenalty = KLPenalty(),
        scaling: ScoreScaling = ScoreScaling(),
        sampling: Sampling = Sampling(),
        reference_device: str | None = None,
        aggregation: Aggregation | None = None,
        advantage_divisor: float = 1.0,
        keep_reference: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(sampling.temperature > 0, "sampling.temperature must be above 0: RL has to explore")
        require(
            self.task.has_reward, f"RL needs a reward: set one on the {type(self.task).__name__}"
        )
        require(value_head_lr_factor > 0, "value_head_lr_factor must be above 0")
        require(advantage_divisor > 0, "advantage_divisor must be above 0")
        require(
            advantage_divisor == 1 or not whiten,
            "whitening would undo model.advantage_divisor: set model.whiten to false",
        )
        self.lr_factors = {"value_head": value_head_lr_factor}
        self.loss = loss or APA()
        self.advantage = advantage or GAE()
        require(
            (critic is None) == self.advantage.uses_groups,
            f"{type(self.advantage).__name__} needs model.critic to be "
            + ("null" if self.advantage.uses_groups else "head or network"),
        )
        self.credit = credit
        self.whiten = whiten
        self.advantage_divisor = advantage_divisor
        self.aggregation = aggregation or TokenMean()
        self.value_loss = value_loss
        self.critic_kind = critic
        self.kl = kl
        self.scaling = scaling
        self.sampling = sampling
        self.reference_device = reference_device
        self.needs_reference = keep_reference or self.loss.uses_reference or kl.coefficient > 0
        self.carried = Carried(kl.coefficient)

    def training_step(self, batch: Experience) -> None:
        mask, temperature = batch.mask, self.sampling.temperature
        kl_in_reward = self.kl_coef if self.kl.placement == "reward" else 0.0
        rewards = token_rewards(
            batch.scores, batch.old_logprobs, batch.reference_logprobs, mask, kl_in_reward
        )
        if batch.step_rewards is not None:
            rewards = rewards + batch.step_rewards
        advantages, returns = self.advantage(
            AdvantageInputs(rewards, batch.old_values, mask, batch.group_size, batch.scores)
        )
        # The minibatch was drawn at random. Whitening the length-sorted micro-batches below
        # would centre the signal away, since the short responses are the solved ones.
        if self.whiten:
            advantages = standardize(advantages, self.total(moments(advantages[mask])))
        advantages = advantages / self.advantage_divisor

        with self.one_step(mask, self.aggregation.count(mask)) as backward:
            for rows in self.micro_batches(batch.prompts, batch.responses):
                part = batch.select(rows)
                cut = (rows, slice(part.mask.shape[1]))
                reading = self.policy.read(part.prompts, part.responses)
                inputs = LossInputs(
                    logprobs=part.actions.total(reading.logprobs(temperature)),
                    old_logprobs=part.old_logprobs,
                    reference_logprobs=part.reference_logprobs,
                    advantages=advantages[cut],
                    mask=part.mask,
                    entropy=partial(_entropy, part.actions, reading, temperature),
                )
                policy_loss = self.loss(inputs)
                loss = policy_loss.per_token
                if self.kl.placement == "loss":
                    kl = k3(inputs.logprobs, part.reference_logprobs)
                    loss = loss + self.kl_coef * kl
                    self._record(part.mask, kl_loss=kl)
                if self.policy.critic:
                    values = part.actions.first(self.policy.values(reading))
                    value_loss = self.value_loss(values, part.old_values, returns[cut])
                    loss = loss + self.value_loss.weight * value_loss
                    self._record(part.mask, value_loss=value_loss)
                backward(self.aggregation.total(loss, part.mask))
                change = inputs.logprobs.detach() - part.old_logprobs
                self._record(
                    part.mask,
                    policy_loss=policy_loss.per_token,
                    ratio_error=change.expm1().abs(),
                    **policy_loss.metrics,
                )
                if self.first_changes is not None:
                    self.first_changes.append(change[part.mask].abs().sum())
        if self.policy.critic:
            self._record_fit(batch.old_values[mask], returns[mask])
        if self.first_changes is not None:
            self._check_sampler(torch.stack(self.first_changes).sum(), batch)

    # Rounds

    def on_fit_start(self) -> None:
        self.first_changes: list[Tensor] | None = []  # abs(lp - lp_old), before any update
        if self.sampling.top_k or self.sampling.top_p:
            rank_zero_warn(
                "Rollouts are cut by top_k or top_p, while log-probabilities are the whole "
                "distribution's. The ratio starts at 1, but the gradient is biased."
            )

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.kl_coef = self.carried.kl_coef  # `collect` adapts the next round's

    def collect(self, rows: Sequence[Row], seeds: Sequence[Seed]) -> Experience:
        """Sample and score this rank's share of a round."""
        started = time.perf_counter()
        with self.gathered("policy"):
            episodes = self.play(rows, self.sampling, seeds)
        by_step = self.credit == "step"
        step_ends = self._step_ends(episodes) if by_step or episodes.scores.step_rewards else []
        with self.gathered("reference"):
            experience = Experience.collect(
                episodes,
                Actions.between(step_ends, episodes.samples.responses) if by_step else Actions(),
                self.reference,
                self.sampling.temperature,
                self.micro_batch_tokens,
                step_ends,
            )
        new = self.total(moments(experience.scores))
        seen = new + new.new_tensor(self.carried.score_moments)
        self.carried.score_moments = seen.tolist()
        experience.scores = self.scaling(experience.scores, seen)

        measures: dict[str, Any] = episodes.measures() | self._entropies(episodes)
        if self.reference is not None:
            measures["kl"] = (experience.old_logprobs - experience.reference_logprobs).sum(dim=1)
            count, total, _ = self.total(moments(measures["kl"])).tolist()
            self.carried.kl_coef = self.kl.adapt(self.carried.kl_coef, total / count, int(count))
        self.train_means.add({f"rollout/{name}": value for name, value in measures.items()})
        self.train_means.add({"time/collect_seconds": time.perf_counter() - started})
        return experience

    def _step_ends(self, episodes: Episodes) -> list[Sequence[int]]:
        spelled = spell(self.policy.tokenizer, episodes.samples.responses)
        return [self.task.step_ends(*each) for each in zip(episodes.texts, spelled, strict=True)]

    def finish_round(self, means: dict[str, float]) -> dict[str, float]:
        return means | {"train/kl_coef": self.kl_coef, "reference/swaps": self.carried.swaps}

    # The run's health

    def _entropies(self, episodes: Episodes) -> dict[str, Tensor]:
        responses, entropy = episodes.samples.responses, episodes.samples.entropy
        rows: list[int] = []
        tokens: list[int] = []
        if type(self.task).choice_points is not Task.choice_points:
            for row, spelled in enumerate(spell(self.policy.tokenizer, responses[:CHOICE_ROWS])):
                choices = self.task.choice_points(episodes.texts[row], spelled) or ()
                rows += [row] * len(choices)
                tokens += choices
        return {
            "entropy": entropy[length_mask(responses, self.device)],
            "choice_entropy": entropy[rows, tokens],
        }

    def _check_sampler(self, change: Tensor, batch: Experience) -> None:
        """With the same weights, training has to give the log-probabilities that sampling gave."""
        self.first_changes = None
        tokens = change.new_tensor(sum(map(len, batch.responses)))
        total, count = self.total(torch.stack([change, tokens])).tolist()
        if total / count > SAMPLER_TOLERANCE:
            rank_zero_warn(
                f"Before any update, training and sampling disagree by {total / count:.2f} nats a "
                "token, so every ratio and KL is off. The model may read a whole sequence "
                "otherwise than it writes one, or the precision may be too low for it."
            )

    def _record(self, mask: Tensor, **per_token: Tensor) -> None:
        self.train_means.add({f"train/{name}": value[mask] for name, value in per_token.items()})

    def _record_fit(self, values: Tensor, returns: Tensor) -> None:
        pooled = self.total(torch.stack([moments(returns - values), moments(returns)]))
        self.train_means.add({"train/explained_variance": explained_variance(*pooled)})

    # What rounds carry

    def swap_reference(self) -> None:
        super().swap_reference()
        self.carried.swaps += self.reference is not None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["carried"] = asdict(self.carried)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.carried = Carried(**checkpoint["carried"])


def _entropy(actions: Actions, reading: Reading, temperature: float) -> Tensor:
    return actions.total(reading.entropy(temperature))
