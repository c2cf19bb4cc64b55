"""A frozen copy of a model."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import torch
from torch import nn
from transformers import PreTrainedModel

from sos_lightning.models.freezing import copy_sharing_frozen
from sos_lightning.models.packing import Tokens
from sos_lightning.models.policy import Reading, read


class Reference(nn.Module):
    """Shares the weights that do not train, unless it sits on a `device` of its own."""

    def __init__(self, model: PreTrainedModel, device: str | None = None) -> None:
        super().__init__()
        self.pinned = device is not None
        self.model = deepcopy(model).to(device) if self.pinned else copy_sharing_frozen(model)
        self.requires_grad_(False).eval()

    @torch.no_grad()
    def read(self, prompts: Sequence[Tokens], responses: Sequence[Tokens]) -> Reading:
        return read(self.model, prompts, responses)

    @torch.no_grad()
    def become(self, model: PreTrainedModel) -> None:
        for ours, theirs in zip(self.model.parameters(), model.parameters(), strict=True):
            if ours is not theirs:
                ours.copy_(theirs)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        # `.to(device)` on a parent module arrives here.
        return self if self.pinned else super()._apply(*args, **kwargs)
