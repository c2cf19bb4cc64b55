"""The value function."""

from copy import deepcopy
from typing import Literal

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

CriticKind = Literal["head", "network"]


class Critic(nn.Module):
    """A head on the policy's last hidden state, or on that of its own copy of the model."""

    def __init__(self, model: PreTrainedModel, kind: CriticKind) -> None:
        super().__init__()
        self.kind = kind
        self.network = deepcopy(model.base_model) if kind == "network" else None
        width = model.get_output_embeddings().weight.shape[1]
        output = nn.Linear(2 * width, 1)
        # From zero, the untrained head sends no noise into the layers that it shares.
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias)
        self.head = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), output)

    def forward(self, hidden: Tensor) -> Tensor:
        """[tokens, width] -> [tokens], in full precision."""
        with torch.autocast(hidden.device.type, enabled=False):
            return self.head(hidden.float()).squeeze(-1)
