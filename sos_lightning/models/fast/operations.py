"""A block's other operations through the C kernels, on [tokens, width]. `c/` has the formulas."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sos_lightning.models.fast.compiler import Kernels
from sos_lightning.models.fast.products import empty
from sos_lightning.models.fast.sharing import Shared


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int


@dataclass(frozen=True)
class Spans:
    """Where sequences lie among the tokens, and for decoding, where their past is."""

    table: Tensor  # [sequences, 4]: first token, length, slot in the cache, tokens seen before
    capacity: int  # at least the longest sequence, and a multiple of 32
    shared: Shared | None = None  # with it, only attention sees a shared token more than once


class _Operation(torch.autograd.Function):
    @classmethod
    def run(cls, *arguments: Any) -> Tensor:
        """Decoding calls these by the million, so it goes around autograd's bookkeeping."""
        return cls.apply(*arguments) if torch.is_grad_enabled() else cls.forward(None, *arguments)


def _keep(context: Any, settings: Any, *tensors: Tensor | None) -> None:
    if context is not None:
        context.settings = settings
        context.save_for_backward(*tensors)


class Normalize(_Operation):
    """RMS normalization."""

    @staticmethod
    def forward(context: Any, kernels: Kernels, x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
        y = torch.empty_like(x)
        kernels.normalize(x, gain, *x.shape, epsilon, y)
        _keep(context, (kernels, epsilon), x, gain)
        return y

    @staticmethod
    def backward(context: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (kernels, epsilon), (x, gain) = context.settings, context.saved_tensors
        d_x, d_gains = torch.empty_like(x), x.new_zeros(kernels.gain_shares, len(gain))
        kernels.normalize_backward(x, gain, *x.shape, epsilon, d_y.contiguous(), d_x, d_gains)
        return None, d_x, d_gains.sum(dim=0), None


class Rotate(_Operation):
    """Rotary embedding of the queries and keys in `x`, each normalized first if it has `gains`."""

    @staticmethod
    def forward(
        context: Any,
        kernels: Kernels,
        x: Tensor,
        gains: Tensor | None,
        turns: Tensor,
        positions: Tensor,
        heads: Heads,
        epsilon: float,
    ) -> Tensor:
        y, settings = torch.empty_like(x), (turns, positions, x.shape[0], *heads, epsilon)
        kernels.rotate(x, gains, *settings, y)
        _keep(context, (kernels, heads, settings), None if gains is None else x, gains)
        return y

    @staticmethod
    def backward(context: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (kernels, heads, settings), (x, gains) = context.settings, context.saved_tensors
        d_x, d_gains = empty(*d_y.shape), d_y.new_zeros(kernels.gain_shares, 2 * heads.size)
        kernels.rotate_backward(x, gains, *settings, d_y.contiguous(), d_x, d_gains)
        return None, d_x, None if gains is None else d_gains.sum(dim=0), None, None, None, None


def attend(
    kernels: Kernels, qkv: Tensor, spans: Spans, heads: Heads, cache: Tensor | None
) -> Tensor:
    """Causal attention within each span, from each token's queries, keys and values."""
    if spans.shared is None:
        return Attend.run(kernels, qkv, spans, heads, cache)
    every = Attend.run(kernels, qkv.index_select(0, spans.shared.distinct), spans, heads, cache)
    return every.index_select(0, spans.shared.firsts)


class Attend(_Operation):
    @staticmethod
    def forward(
        context: Any,
        kernels: Kernels,
        qkv: Tensor,
        spans: Spans,
        heads: Heads,
        cache: Tensor | None,
    ) -> Tensor:
        out = empty(qkv.shape[0], heads.queries * heads.size)
        normalizers = None if context is None else empty(len(qkv), heads.queries)
        settings = spans.table, spans.table.shape[0], *heads, spans.capacity
        kernels.attend(qkv, *settings, cache, out, normalizers)
        _keep(context, (kernels, settings), qkv, out, normalizers)
        return out

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (kernels, settings), (qkv, out, normalizers) = context.settings, context.saved_tensors
        d_qkv = torch.empty_like(qkv)
        kernels.attend_backward(qkv, *settings, out, normalizers, d_out.contiguous(), d_qkv)
        return None, d_qkv, None, None, None


class Gelu(_Operation):
    """In the form with tanh."""

    @staticmethod
    def forward(context: Any, kernels: Kernels, x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        kernels.gelu(x, x.numel(), None, y)
        _keep(context, kernels, x)
        return y

    @staticmethod
    def backward(context: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = context.saved_tensors
        d_x = torch.empty_like(x)
        context.settings.gelu(x, x.numel(), d_y.contiguous(), d_x)
        return None, d_x


class Gate(_Operation):
    """silu(a) * b, for the two halves of each row."""

    @staticmethod
    def forward(context: Any, kernels: Kernels, x: Tensor) -> Tensor:
        y = empty(x.shape[0], x.shape[1] // 2)
        kernels.gate(x, *y.shape, y)
        _keep(context, kernels, x)
        return y

    @staticmethod
    def backward(context: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = context.saved_tensors
        d_x = torch.empty_like(x)
        context.settings.gate_backward(x, *d_y.shape, d_y.contiguous(), d_x)
        return None, d_x
