"""Improve a policy from its own scored episodes, with APA, PPO or another loss."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any, Literal

import torch
from lightning import Callback
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from sos_lightning.algorithms import (
    APA,
    GAE,
    AdvantageEstimator,
    AdvantageInputs,
    Aggregation,
    Correction,
    KLPenalty,
    Loss,
    LossInputs,
    PolicyLoss,
    ScoreScaling,
    TokenMean,
    ValueLoss,
)
from sos_lightning.algorithms.actions import Actions
from sos_lightning.algorithms.losses import k3
from sos_lightning.algorithms.rewards import token_rewards
from sos_lightning.algorithms.statistics import explained_variance, moments, standardize, variance
from sos_lightning.errors import require
from sos_lightning.models.critic import CriticKind
from sos_lightning.rollout import Episodes, Experience, Sampling
from sos_lightning.rollout.episodes import spell
from sos_lightning.rollout.experience import Prediction
from sos_lightning.rollout.outcomes import moved_to_turns, with_estimates
from sos_lightning.rollout.reading import end_to_end
from sos_lightning.training.backlog import Backlog, Stale
from sos_lightning.training.health import entropies
from sos_lightning.training.module import PolicyModule
from sos_lightning.training.references import KL_METRICS
from sos_lightning.training.rehearsal import Rehearsal
from sos_lightning.training.symptoms import Diagnosis


@dataclass
class Carried:
    """What RL carries from round to round, beside weights."""

    kl_coef: float
    swaps: int = 0
    score_moments: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])


class RLModule(PolicyModule):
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
        correction: For responses that older weights sampled, under `data.lag`.
        rehearsal: Demonstrations to imitate meanwhile.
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
        correction: Correction = Correction(),
        rehearsal: Rehearsal | None = None,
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
        self.rates.factors = {"value_head": value_head_lr_factor}
        self.loss = loss or APA()
        if self.loss.needs_float32 and self.spec.execution == "auto":
            self.spec = replace(self.spec, execution="float32")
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
        self.correction = correction
        self.rehearsal = rehearsal
        self.scaling = scaling
        self.sampling = sampling
        self.references.device, self.references.temperature = reference_device, sampling.temperature
        self.needs_reference = keep_reference or self.loss.uses_reference or kl.coefficient > 0
        self.carried = Carried(kl.coefficient)
        self.backlog = Backlog(self)
        self.diagnosis = Diagnosis()

    def training_step(self, batch: Experience) -> None:
        kl_in_reward = self.kl_coef if self.kl.placement == "reward" else 0.0
        rewards = batch.step_rewards + token_rewards(
            batch.scores, batch.old_logprobs, batch.reference_logprobs, batch.mask, kl_in_reward
        )
        advantages, returns = self.advantage(
            AdvantageInputs(rewards, batch.old_values, batch.mask, batch.group_size, batch.scores)
        )
        if self.whiten:  # over the random minibatch: among equal lengths, the signal would be lost
            advantages = standardize(advantages, self.total(moments(advantages[batch.counted])))
        advantages = torch.where(batch.held, 0, advantages / self.advantage_divisor)
        batch = replace(batch, advantages=advantages, returns=returns)

        def loss_of(part: Experience, now: Prediction) -> Loss:
            loss = self.policy_loss(part, now).named("policy_loss")
            if self.kl.placement == "loss":
                loss = loss.plus(self.kl_coef, kl_loss=k3(now.logprobs, part.reference_logprobs))
            if self.policy.critic:
                value_loss = self.value_loss(now.values(), part.old_values, part.returns)
                loss = loss.plus(self.value_loss.weight, value_loss=value_loss)
            return loss

        self.minimize(loss_of, batch)

    def policy_loss(self, part: Experience, now: Prediction) -> Loss:
        sampled = part.sampled_logprobs if isinstance(part, Stale) else part.old_logprobs
        old = part.old_logprobs if self.loss.corrected else sampled
        inputs = LossInputs(
            logprobs=now.logprobs,
            old_logprobs=old,
            reference_logprobs=old if self.reference is None else part.reference_logprobs,
            advantages=part.advantages,
            mask=part.mask,
            entropy=now.entropy,
        )
        loss = self.loss(inputs)
        if isinstance(part, Stale) and self.loss.corrected:
            return self.correction(loss, inputs, sampled)
        if isinstance(part, Stale) and self.loss.weighed:
            return self.correction.weighed(loss, inputs)
        return loss

    def minimize(
        self, loss_of: Callable[[Experience, Prediction], Loss], batch: Experience
    ) -> None:
        """Run the policy a micro-batch at a time, aggregate the loss, update, and log."""

        def loss_sums() -> Iterator[Tensor]:
            for rows in self.micro_batches(*end_to_end(batch.episodes)):
                part = batch.select(rows)
                now = part.predicted_by(self.policy, self.sampling.temperature)
                loss, known, counted = loss_of(part, now), part.scores.isfinite(), part.counted
                yield self.aggregation.total(loss.per_token[known], part.mask[known])
                ratio_error = (now.logprobs.detach() - part.old_logprobs).expm1().abs()
                metrics = {"ratio_error": ratio_error, **loss.metrics}
                self.train_means.add({f"train/{k}": v[counted] for k, v in metrics.items()})

        count = self.aggregation.count(batch.mask[batch.scores.isfinite()])
        rehearsed = self.rehearsal.loss_sums(self, self.rehearsed, count) if self.rehearsal else ()
        self.learn(chain(loss_sums(), rehearsed), count, batch.mask.sum())
        if self.policy.critic:
            values, returns = batch.old_values[batch.counted], batch.returns[batch.counted]
            pooled = self.total(torch.stack([moments(returns - values), moments(returns)]))
            self.train_means.add({"train/explained_variance": explained_variance(*pooled)})

    # A round's experience

    def experience(self, episodes: Episodes, group_size: int = 1) -> Experience:
        """This rank's share of a round, with the reference's view of it and scaled scores."""
        by_step, responses = self.credit == "step", episodes.samples.responses
        step_ends: list[Sequence[int]] = []
        if by_step or episodes.scores.step_rewards or episodes.scores.held_from:
            spelled = zip(episodes.texts, spell(self.policy, responses), strict=True)
            step_ends = [self.task.step_ends(text, tokens) for text, tokens in spelled]
        actions = Actions()
        if by_step:  # what a model writes to a new context is a new action
            own = zip(step_ends, episodes.each, strict=True)
            actions = Actions.between([[*ends, *one.segment_ends] for ends, one in own], responses)
        with self.gathered("reference"):
            experience = Experience.collect(
                episodes,
                actions,
                self.reference,
                self.sampling.temperature,
                self.micro_batch_tokens,
                step_ends,
            )
        self._settle_rewards(experience, episodes, group_size)

        measures: dict[str, Any] = episodes.measures() | entropies(self.policy, self.task, episodes)
        if self.reference is not None:
            measures["kl"] = (experience.old_logprobs - experience.reference_logprobs).sum(dim=1)
            count, total, _ = self.total(moments(measures["kl"])).tolist()
            self.carried.kl_coef = self.kl.adapt(self.carried.kl_coef, total / count, int(count))
        self.train_means.add({f"rollout/{name}": value for name, value in measures.items()})
        return experience

    def _settle_rewards(self, experience: Experience, episodes: Episodes, group_size: int) -> None:
        new = self.total(moments(experience.scores[experience.scores.isfinite()]))
        self.train_means.add({"rollout/reward_deviation": variance(new).sqrt()})
        seen = new + new.new_tensor(self.carried.score_moments)
        self.carried.score_moments = seen.tolist()
        scores, unit = self.scaling.standardized(experience.scores, seen), self.scaling.unit(seen)
        if self.task.estimates_cut_off:
            gamma = getattr(self.advantage, "gamma", 1.0)
            with self.gathered(*["policy"] * bool(self.policy.critic)):
                scores = with_estimates(scores, unit, episodes, self.policy, gamma, group_size)
        experience.scores = self.scaling.clipped(scores)
        experience.step_rewards += unit * experience.actions.total(moved_to_turns(episodes))

    def swap_reference(self) -> None:
        """Make the current policy the reference, if the run has one."""
        if self.reference is not None:
            self.references.swap()
            self.carried.swaps += 1

    # Lightning's hooks, and the base's

    def setup(self, stage: str) -> None:
        super().setup(stage)
        require(
            stage != "fit" or not (self.sampling.top_k or (self.sampling.top_p or 1) < 1),
            "rollouts cut by top_k or top_p do not come from the policy that is trained, which "
            "biases the gradient: set both to null in model.sampling, and lower its temperature",
        )

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.rehearsal is not None:
            self.rehearsed = self.rehearsal.open(self.task, self.policy)

    def after_building(self) -> None:
        self.policy.disable_dropout()

    def provide_for(self, callbacks: Sequence[Callback]) -> None:
        monitored = [getattr(callback, "monitor", None) for callback in callbacks]
        self.needs_reference |= any(name in KL_METRICS for name in monitored)

    def on_train_epoch_start(self) -> None:
        started = time.perf_counter()
        self.backlog.wait()  # first: a thread that scores reads the task's `trainer_state`
        super().on_train_epoch_start()
        self.round_started = started
        self.kl_coef = self.carried.kl_coef  # `experience` adapts the next round's

    def on_validation_start(self) -> None:
        self.backlog.wait()

    def on_validation_end(self) -> None:
        accuracy = self.trainer.callback_metrics.get("val/accuracy")
        if self.trainer.sanity_checking and accuracy is not None:
            for message in self.diagnosis.at_start(float(accuracy)):
                rank_zero_warn(message)

    def on_train_end(self) -> None:
        self.backlog.wait()

    def finish_round(self, means: dict[str, float]) -> dict[str, float]:
        if "rollout/length" in means:
            for message in self.diagnosis.news(self.current_epoch + 1, means, self.task.needs_end):
                rank_zero_warn(message)
        return means | {"train/kl_coef": self.kl_coef, "reference/swaps": self.carried.swaps}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["carried"] = asdict(self.carried)
        checkpoint["diagnosis"] = asdict(self.diagnosis)
        if "optimizer_states" in checkpoint and (backlog := self.backlog.state_dict()):
            checkpoint["backlog"] = backlog

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.carried = Carried(**checkpoint["carried"])
        self.diagnosis = Diagnosis(**checkpoint.get("diagnosis", {}))
        self.backlog.load_state_dict(checkpoint.get("backlog", {}))
