"""Improve a policy from its own scored samples, with APA, PPO or another loss."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import torch
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from sos_lightning.algorithms import (
    APA,
    GAE,
    AdvantageEstimator,
    AdvantageInputs,
    KLPenalty,
    LossInputs,
    PolicyLoss,
    ScoreScaling,
    ValueLoss,
)
from sos_lightning.algorithms.actions import Actions
from sos_lightning.algorithms.rewards import token_rewards
from sos_lightning.algorithms.statistics import explained_variance, moments, standardize
from sos_lightning.errors import UserError, require
from sos_lightning.models.critic import CriticKind
from sos_lightning.models.packing import in_micro_batches, length_mask, micro_batches
from sos_lightning.models.policy import Reading
from sos_lightning.models.reference import Reference
from sos_lightning.rollout import Episodes, Experience, Sampling, play
from sos_lightning.rollout.episodes import spell
from sos_lightning.rollout.sampler import Seed
from sos_lightning.tasks import Row
from sos_lightning.training import ranks
from sos_lightning.training.module import PolicyModule, Questions

KL_ROWS = 128  # validation rows on which the exact KL to the initial model is measured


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
        kl: The KL term of the reward.
        scaling: How scores are scaled and clipped.
        sampling: How rollouts are drawn.
        reference_device: Where the reference sits, if not with the policy.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(sampling.temperature > 0, "sampling.temperature must be above 0: RL has to explore")
        require(
            self.task.has_reward, f"RL needs a reward: set one on the {type(self.task).__name__}"
        )
        require(value_head_lr_factor > 0, "value_head_lr_factor must be above 0")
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
        self.value_loss = value_loss
        self.critic_kind = critic
        self.kl = kl
        self.scaling = scaling
        self.sampling = sampling
        self.reference_device = reference_device
        self.carried = Carried(kl.coefficient)

    def training_step(self, batch: Experience) -> None:
        mask, temperature = batch.mask, self.sampling.temperature
        rewards = token_rewards(
            batch.scores, batch.old_logprobs, batch.reference_logprobs, mask, self.carried.kl_coef
        )
        advantages, returns = self.advantage(
            AdvantageInputs(rewards, batch.old_values, mask, batch.group_size, batch.scores)
        )
        # The minibatch was drawn at random. Whitening the length-sorted micro-batches below
        # would centre the signal away, since the short responses are the solved ones.
        if self.whiten:
            advantages = standardize(advantages, ranks.total(moments(advantages[mask])))

        with self.one_step(mask) as backward:
            for rows in micro_batches(batch.prompts, batch.responses, self.micro_batch_tokens):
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
                if self.policy.critic:
                    values = part.actions.first(self.policy.values(reading))
                    value_loss = self.value_loss(values, part.old_values, returns[cut])
                    loss = loss + self.value_loss.weight * value_loss
                    self._record(part.mask, value_loss=value_loss)
                backward(loss[part.mask].sum())
                self._record(
                    part.mask,
                    policy_loss=policy_loss.per_token,
                    ratio_error=(inputs.logprobs - part.old_logprobs).expm1().abs(),
                    **policy_loss.metrics,
                )
        if self.policy.critic:
            self._record_fit(batch.old_values[mask], returns[mask])

    def collect(self, rows: Sequence[Row], seeds: Sequence[Seed]) -> Experience:
        """Sample and score this rank's share of a round."""
        started = time.perf_counter()
        episodes = play(self.policy, self.task, rows, self.sampling, seeds)
        experience = Experience.collect(
            episodes,
            self._actions(episodes),
            self.reference,
            self.sampling.temperature,
            self.micro_batch_tokens,
        )
        new = ranks.total(moments(experience.scores))
        seen = new + new.new_tensor(self.carried.score_moments)
        self.carried.score_moments = seen.tolist()
        self.round_episodes = int(new[0])
        experience.scores = self.scaling(experience.scores, seen)

        measures = episodes.measures() | {
            "kl": (experience.old_logprobs - experience.reference_logprobs).sum(dim=1),
            "entropy": episodes.samples.entropy[length_mask(experience.responses, self.device)],
        }
        self.train_means.add({f"rollout/{name}": value for name, value in measures.items()})
        self.train_means.add({"time/collect_seconds": time.perf_counter() - started})
        return experience

    def _actions(self, episodes: Episodes) -> Actions:
        if self.credit == "token":
            return Actions()
        spelled, lengths = spell(self.policy.tokenizer, episodes.samples.responses), []
        for text, tokens in zip(episodes.texts, spelled, strict=True):
            inner = {end for end in self.task.step_ends(text, tokens) if 0 < end < len(tokens)}
            lengths.append([b - a for a, b in pairwise([0, *sorted(inner), len(tokens)])])
        return Actions(lengths)

    def finish_round(self, means: dict[str, float]) -> dict[str, float]:
        used = self.carried.kl_coef
        self.carried.kl_coef = self.kl.adapt(used, means["rollout/kl"], self.round_episodes)
        return means | {"train/kl_coef": used, "reference/swaps": self.carried.swaps}

    def _record(self, mask: Tensor, **per_token: Tensor) -> None:
        self.train_means.add({f"train/{name}": value[mask] for name, value in per_token.items()})

    def _record_fit(self, values: Tensor, returns: Tensor) -> None:
        pooled = ranks.total(torch.stack([moments(returns - values), moments(returns)]))
        self.train_means.add({"train/explained_variance": explained_variance(*pooled)})

    # The reference

    def after_building(self) -> None:
        self.policy.disable_dropout()
        try:
            self.reference = Reference(self.policy.model, self.reference_device)
        except (RuntimeError, AssertionError) as error:  # torch asserts that it was built for CUDA
            raise UserError(f"reference_device {self.reference_device}: {error}") from error
        self.initial: Reference | None = None  # until the first swap, the reference is that

    def swap_reference(self) -> None:
        """Make the current policy the reference."""
        self._keep_initial()
        self.reference.become(self.policy.model)
        self.carried.swaps += 1

    def _keep_initial(self) -> None:
        if self.initial is None:
            with torch.inference_mode(False):
                self.initial = self.reference
                self.reference = Reference(self.policy.model, self.reference_device)

    def validation_metrics(self) -> list[str]:
        return super().validation_metrics() + (["val/kl_to_initial"] if self.has_history else [])

    @property
    def has_history(self) -> bool:
        """False when a model is only being measured, with no checkpoint to say where it began."""
        trainer = self._trainer
        return trainer is None or trainer.state.fn == TrainerFn.FITTING or bool(trainer.ckpt_path)

    def measure(self, batch: Questions, episodes: Episodes) -> dict[str, Any]:
        count = sum(place < KL_ROWS for place in batch.places)
        if not (count and self.has_history):
            return {}
        initial, temperature = self.initial or self.reference, self.sampling.temperature
        per_token = in_micro_batches(
            lambda *part: self.policy.read(*part).kl(initial.read(*part), temperature),
            episodes.prompts[:count],
            episodes.samples.responses[:count],
            self.micro_batch_tokens,
        )
        return {"kl_to_initial": per_token.sum(dim=1)}

    def on_fit_start(self) -> None:
        if self.sampling.top_k or self.sampling.top_p:
            rank_zero_warn(
                "Rollouts are cut by top_k or top_p, while log-probabilities are the whole "
                "distribution's. The ratio starts at 1, but the gradient is biased."
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["carried"] = asdict(self.carried)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.carried = Carried(**checkpoint["carried"])
        if self.carried.swaps:
            self._keep_initial()  # a place for its weights to load into


def _entropy(actions: Actions, reading: Reading, temperature: float) -> Tensor:
    return actions.total(reading.entropy(temperature))
