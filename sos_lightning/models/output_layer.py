"""The output layer, run in chunks so that no tokens-by-vocabulary tensor is kept."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

CHUNK_ELEMENTS = 2**24  # 64 MiB of logits


def logits(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    """[tokens, width] -> [tokens, vocabulary] in fp32, with the rescalings that some models add."""
    scores = model.get_output_embeddings()(hidden).float()
    settings = vars(model.config)
    if scale := settings.get("logit_scale"):
        scores = scores * scale
    if divisor := settings.get("logits_scaling"):
        scores = scores / divisor
    if cap := settings.get("final_logit_softcapping"):
        scores = cap * torch.tanh(scores / cap)
    return scores


def log_distribution(model: PreTrainedModel, hidden: Tensor, temperature: float) -> Tensor:
    """[tokens, width] -> [tokens, vocabulary]. Sampling and scoring both go through here."""
    scores = logits(model, hidden)
    return (scores if temperature == 1 else scores / temperature).log_softmax(dim=-1)


def entropy(log_distribution: Tensor) -> Tensor:
    return -(log_distribution.exp() * log_distribution).sum(dim=-1)


def in_chunks(function: Callable[..., Tensor], vocabulary: int, *tensors: Tensor) -> Tensor:
    """`function(*tensors)` -> [tokens], with each chunk's logits made again for the backward."""
    # A power of two, so that the matrix kernels meet few distinct shapes.
    size = 1 << (max(CHUNK_ELEMENTS // vocabulary, 1).bit_length() - 1)
    if len(tensors[0]) <= size:
        return function(*tensors)
    chunks = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    if not torch.is_grad_enabled():
        return torch.cat([function(*chunk) for chunk in chunks])
    return torch.cat([checkpoint(function, *chunk, use_reentrant=False) for chunk in chunks])
