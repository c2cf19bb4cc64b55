"""The output layer through the C kernels, some of the vocabulary at a time.

The mean embedding is subtracted first. That changes no probability, and it matters in bfloat16:
GPT-2's logits all lie near -100, and rounding would cost it most of their differences.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from sos_lightning.errors import require
from sos_lightning.models.fast.compiler import Kernels
from sos_lightning.models.fast.products import (
    MULTIPLE,
    empty,
    lay_out,
    multiply,
    outer,
    padded,
    refuse_second_derivative,
)

CHUNK = 2048  # rows of the output layer
KEPT = 2**26  # logits that wait for the backward pass: 256 MiB. It makes any others again


def _centred_chunks(weight: Tensor) -> Iterator[tuple[int, int, Tensor]]:
    """Each chunk's first token, its count of tokens, and its rows, with zeros as padding."""
    mean = weight.mean(dim=0)
    for start in range(0, len(weight), CHUNK):
        rows = weight[start : start + CHUNK] - mean
        spare = padded(len(rows)) - len(rows)
        yield start, len(rows), torch.nn.functional.pad(rows, (0, 0, 0, spare)) if spare else rows


class Chosen(torch.autograd.Function):
    """log softmax(hidden weight^T) at `targets`."""

    @staticmethod
    def forward(
        context: Any, kernels: Kernels, hidden: Tensor, weight: Tensor, targets: Tensor
    ) -> Tensor:
        require(
            ((targets >= 0) & (targets < len(weight))).all(),
            f"a response has a token outside the vocabulary of {len(weight)}",
        )
        chosen, parts, context.logits = hidden.new_zeros(len(hidden)), [], {}
        room = KEPT if context.needs_input_grad[1] else 0
        for start, count, rows in _centred_chunks(weight):
            logits = multiply(kernels, hidden, lay_out(kernels, [rows], transposed=True))
            here = logits.gather(1, (targets[:, None] - start).clamp(0, count - 1)).squeeze(1)
            chosen = torch.where(targets >= start, here, chosen)
            parts.append(empty(len(hidden)))
            kernels.log_sum_exp(logits, *logits.shape, count, parts[-1])
            if (room := room - logits.numel()) >= 0:
                context.logits[start] = logits
        normalizers = torch.stack(parts).logsumexp(dim=0)
        context.kernels = kernels
        context.save_for_backward(hidden, weight, targets, normalizers)
        return chosen - normalizers

    @staticmethod
    def backward(context: Any, d_chosen: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        kernels, (hidden, weight, targets, normalizers) = context.kernels, context.saved_tensors
        d_hidden, d_weight = None, None
        if context.needs_input_grad[2]:
            d_weight = empty(len(weight) + MULTIPLE, weight.shape[1])
        for start, count, rows in _centred_chunks(weight):
            if (d_logits := context.logits.pop(start, None)) is None:
                d_logits = multiply(kernels, hidden, lay_out(kernels, [rows], transposed=True))
            kernels.logit_gradients(
                d_logits,
                *d_logits.shape,
                count,
                normalizers,
                targets - start,
                d_chosen.contiguous(),
            )
            d_hidden = multiply(kernels, d_logits, lay_out(kernels, [rows], False), d_hidden)
            if d_weight is not None:  # a token's d_logits sum to 0, so the mean gets no gradient
                outer(kernels, d_logits, hidden, out=d_weight[start : start + len(rows)])
        return None, d_hidden, None if d_weight is None else d_weight[: len(weight)], None


class Vocabulary:
    """The output layer as it is now, laid out for sampling."""

    def __init__(self, kernels: Kernels, weight: Tensor) -> None:
        self.kernels, self.size = kernels, len(weight)
        self.laid = empty(padded(self.size), weight.shape[1] // kernels.pack)
        for start, _, rows in _centred_chunks(weight):
            self.laid[start : start + len(rows)] = lay_out(kernels, [rows], transposed=True)

    def logits(self, hidden: Tensor) -> Tensor:
        return multiply(self.kernels, hidden, self.laid)

    def draw(self, logits: Tensor, uniforms: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Tokens, their log-probabilities and the entropies. Without `uniforms`, the likeliest."""
        rows = logits.shape[0]
        drawn = torch.empty(rows, dtype=torch.long), empty(rows), empty(rows)
        self.kernels.draw(logits, *logits.shape, self.size, uniforms, *drawn)
        return drawn
