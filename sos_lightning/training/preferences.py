"""Learn from pairs of a chosen and a rejected response: a reward model, or DPO.

Both minimise -log sigmoid(r(chosen) - r(rejected)), and differ only in what r is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from sos_lightning.errors import require
from sos_lightning.models import reward_model
from sos_lightning.models.storage import read_checkpoint
from sos_lightning.rollout import Episodes
from sos_lightning.tasks import Example, Row, Rows, Split
from sos_lightning.training.data import DemonstrationDataModule
from sos_lightning.training.demonstrations import (
    NOTHING,
    Demonstrations,
    TooLong,
    fitted,
    longer_than,
    usable,
)
from sos_lightning.training.module import PolicyModule, Questions

_MEASURES = ("loss", "accuracy", "margin")


class PreferenceModule(PolicyModule, ABC):
    """A batch holds each pair's chosen side, followed by its rejected side.

    Args:
        too_long: By default a pair with a side that does not fit the context is left out. With
            `cut`, DPO's sides lose their ends, and a reward model's their starts.
    """

    def __init__(self, too_long: TooLong = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.too_long = too_long

    @abstractmethod
    def sides(self, row: Row) -> list[Example | None]:
        """The chosen and the rejected one, or None for one that does not fit."""

    @abstractmethod
    def rewards(self, batch: Demonstrations, sides: list[int]) -> Tensor:
        """[sides]: r of these."""

    def losses(self, chosen: Tensor, rejected: Tensor) -> Tensor:
        return -logsigmoid(chosen - rejected)

    def training_step(self, batch: Demonstrations) -> None:
        def loss_sums() -> Iterator[Tensor]:
            for measures in self.compared(batch):
                yield measures.pop("loss").sum()
                self.train_means.add({f"train/{name}": value for name, value in measures.items()})

        tokens = batch.mask(range(len(batch.prompts)), self.device).sum()
        self.learn(loss_sums(), tokens.new_tensor(batch.left_out.count(False)), tokens)
        self.train_means.add({"train/left_out": batch.left_out})

    def compared(self, batch: Demonstrations) -> Iterator[dict[str, Tensor]]:
        """Each pair's measures, a micro-batch at a time. A pair's sides stay together."""
        whole = [[*p, *r] for p, r in zip(batch.prompts, batch.responses, strict=True)]
        for pairs in self.micro_batches(whole[::2], whole[1::2]):
            sides = [2 * pair + side for pair in pairs for side in (0, 1)]
            kept = [place for place, pair in enumerate(pairs) if not batch.left_out[pair]]
            chosen, rejected = self.rewards(batch, sides).view(-1, 2)[kept].unbind(dim=1)
            margin = (chosen - rejected).detach()
            yield {
                "loss": self.losses(chosen, rejected),
                "accuracy": (1 + margin.sign()) / 2,  # a tie counts half
                "margin": margin,
            }

    def measure_pairs(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        parts = list(self.compared(self.demonstrations(rows)))
        return {name: torch.cat([part[name] for part in parts]) for name in _MEASURES}

    def demonstrations(self, rows: Sequence[Row]) -> Demonstrations:
        """Two for each row."""
        pairs = [self.sides(row) for row in rows]
        left_out = [self._fault(pair) is not None for pair in pairs]
        kept = [[NOTHING] * 2 if out else pair for pair, out in zip(pairs, left_out, strict=True)]
        return Demonstrations.of([side for pair in kept for side in pair if side], left_out)

    def usable_rows(self, split: Split, rows: Rows) -> Sequence[int]:
        return usable(rows, split, "pairs", lambda row: self._fault(self.sides(row)))

    def _fault(self, sides: Sequence[Example | None]) -> str | None:
        if None in sides:
            return longer_than(self.policy.context)
        return "have sides that the model reads as equal" if sides[0] == sides[1] else None


class RewardModule(PreferenceModule):
    """A Bradley-Terry reward model: r is a linear score on the last token's hidden state.

    Args:
        head_lr_factor: The head is new, so it can take a higher rate than the blocks.
        centering: The weight of (r(chosen) + r(rejected))². Pairs leave the scores' level free.
    """

    def __init__(self, head_lr_factor: float = 1.0, centering: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(head_lr_factor > 0, "head_lr_factor must be above 0")
        require(centering >= 0, "centering must be 0 or more")
        self.rates.factors = {"value_head": head_lr_factor}
        self.centering = centering

    def rewards(self, batch: Demonstrations, sides: list[int]) -> Tensor:
        texts = [batch.prompts[side] for side in sides]
        reading = self.policy.read(texts, reward_model.unwritten(texts))
        return reward_model.scores(reading, self.score_head.weight)

    def losses(self, chosen: Tensor, rejected: Tensor) -> Tensor:
        return super().losses(chosen, rejected) + self.centering * (chosen + rejected).square()

    def sides(self, row: Row) -> list[Example | None]:
        """Prompt and response are one text. As in `ClassifierReward`, a cut takes its start."""
        tokenizer, context = self.policy.tokenizer, self.policy.context
        return [
            Example(reward_model.without_padding(text[-context:], tokenizer), NOTHING.response)
            if len(text) <= context or self.too_long == "cut"
            else None
            for text in self.task.pair_as_scored(row, tokenizer)
        ]

    def after_building(self) -> None:
        model = self.policy.model
        reward_model.require_classifier(model)
        self.policy.disable_dropout()  # it would differ between a pair's two sides
        output = model.get_output_embeddings()
        if output.weight is not model.get_input_embeddings().weight:
            output.requires_grad_(False)  # no score depends on it
        self.score_head = nn.Linear(output.weight.shape[1], 1, bias=False)
        self.score_head.weight.data.zero_()
        if (trained := self._trained_head()) is not None:
            require(len(trained) == 1, f"{self.spec.path} has {len(trained)} outputs, not one")
            self.score_head.weight.data.copy_(trained)

    def _trained_head(self) -> Tensor | None:
        if self.spec.path and Path(self.spec.path).is_file():
            return read_checkpoint(self.spec.path)["state_dict"].get(reward_model.SCORE_HEAD)
        return reward_model.exported_head(Path(self.spec.path)) if self.spec.path else None

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = {"params": [self.score_head.weight], "role": "value_head"}
        return [*super().parameter_groups(), head]

    def usable_rows(self, split: Split, rows: Rows) -> Sequence[int]:
        if settings := getattr(self.task, "chat_settings", None):
            self.policy.card["chat_settings"] = settings(rows[0], self.policy.tokenizer)
        return super().usable_rows(split, rows)

    def validation_metrics(self) -> list[str]:
        return [f"val/{name}" for name in _MEASURES]

    def validation_step(self, batch: Questions, batch_idx: int) -> dict[str, Episodes]:
        """A reward model writes nothing."""
        if batch.rows:
            self.evaluation_means.add(self.measure_pairs(batch.rows))
        return {}

    test_step = validation_step


class DPOModule(PreferenceModule):
    """Direct preference optimization: r = beta (log policy - log reference) of a response.

    Args:
        beta: The weight of the KL term that DPO stands for. A higher one stays nearer the start.
    """

    needs_reference = True

    def __init__(self, beta: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(beta > 0, "beta must be above 0")
        self.beta = beta

    def rewards(self, batch: Demonstrations, sides: list[int]) -> Tensor:
        prompts = [batch.prompts[side] for side in sides]
        responses = [batch.responses[side] for side in sides]
        assert self.reference is not None
        reference = self.reference.read(prompts, responses).logprobs()
        log_ratios = self.policy.read(prompts, responses).logprobs() - reference
        return self.beta * (log_ratios * batch.mask(sides, self.device)).sum(dim=1)

    def sides(self, row: Row) -> list[Example | None]:
        pair = self.task.pair(row, self.policy.tokenizer)
        return [fitted(side, self.policy.context, self.too_long) for side in pair]

    def after_building(self) -> None:
        self.policy.disable_dropout()

    def validation_metrics(self) -> list[str]:
        return [*super().validation_metrics(), *(f"val/{name}" for name in _MEASURES)]

    def measure(self, batch: Questions, episodes: Episodes) -> dict[str, Any]:
        return super().measure(batch, episodes) | self.measure_pairs(batch.rows)


class PreferenceDataModule(DemonstrationDataModule):
    """Batches of pairs, drawn at random. `batch_size` counts pairs."""

    module_class = PreferenceModule  # type: ignore[assignment]
