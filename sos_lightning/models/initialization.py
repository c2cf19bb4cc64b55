"""A start from which a small model learns fast. The architecture stays as it is."""

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from sos_lightning.models.freezing import blocks

RESIDUAL_OUTPUTS = ("o_proj", "out_proj", "down_proj", "c_proj")
NOISE = 0.1
INPUT_SCALE = 0.3  # small, so that what the blocks add soon counts beside the embedding
OUTPUT_SCALE = 3.0  # large, so that neighbouring numbers can get far-apart logits from the start


@torch.no_grad()
def start_from_features(model: PreTrainedModel, features: np.ndarray) -> None:
    """Embed tokens by a random rotation of their `features` [vocabulary, count].

    Tokens with similar features start close together, and one whose features are all zero starts
    at random. Each block starts as the identity, so the features reach every layer.
    """
    inputs, outputs = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    width = inputs.shape[1]
    inputs.copy_(INPUT_SCALE * _embed(features, inputs.shape))
    if outputs is not inputs:
        outputs.copy_(OUTPUT_SCALE * _embed(features, outputs.shape) / width**0.5)
    for name, module in blocks(model).named_modules():
        if name.endswith(RESIDUAL_OUTPUTS):
            nn.init.zeros_(module.weight)
        elif isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=module.in_features**-0.5)


def _embed(features: np.ndarray, shape: torch.Size) -> torch.Tensor:
    """[vocabulary, width], with a root mean square of 1 in each row."""
    rotation = nn.init.orthogonal_(torch.empty(features.shape[1], shape[1]))
    rows = torch.zeros(shape)
    rows[: len(features)] = torch.as_tensor(features, dtype=torch.float32) @ rotation
    rows = nn.functional.normalize(rows) + NOISE * nn.functional.normalize(torch.randn(shape))
    return nn.functional.normalize(rows) * shape[1] ** 0.5
