"""How much a pass has to multiply, and how fast this processor can."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from sos_lightning.models.fast.compiler import load_kernels
from sos_lightning.models.fast.products import lay_out, multiply
from sos_lightning.models.freezing import blocks

Written = tuple[tuple[int, ...], int]  # a prompt, and the length of its response


def flops(
    network: Any,
    heads: Sequence[nn.Module],
    rows: Sequence[Written],
    backward: bool = False,
) -> int:
    """The floating-point operations in the products of one pass over `rows`.

    Forward, a linear layer takes 2 for each weight and token: in a block every real token that is
    read, and in `heads`, such as the output layer, response tokens only. Attention takes 4 for each
    number of a query and each token up to its own. Backward, a layer takes as much again for its
    input if it or a block beneath it trains, and again for its weights if they train. Attention
    takes twice as much. A prompt counts once, however many rows have it. Padding, recomputation and
    all that is no product count for nothing.
    """

    def linear(module: nn.Module, reached: bool) -> int:
        weights = [one.weight for one in module.modules() if isinstance(one, nn.Linear | Conv1D)]
        return sum(2 * w.numel() * (1 + reached * (1 + w.requires_grad)) for w in weights)

    def trains(module: nn.Module) -> bool:
        return backward and any(weight.requires_grad for weight in module.parameters())

    tokens = pairs = 0
    seen = set()
    for prompt, response in rows:
        start = len(prompt) if prompt in seen else 0
        places = range(start + 1, len(prompt) + response)  # the last token is not read
        tokens, pairs = tokens + len(places), pairs + sum(places)
        seen.add(prompt)

    config = network.config
    size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    total, reached = 0, trains(network.get_input_embeddings())
    for block in blocks(network):
        reached = reached or trains(block)
        total += tokens * linear(block, reached)
        total += pairs * 4 * config.num_attention_heads * size * (1 + 2 * reached)
    written = sum(response for _, response in rows)
    return total + written * sum(linear(head, backward) for head in heads)


def rates(shapes: Sequence[Sequence[int]], seconds: float, bfloat16: bool) -> dict[str, float]:
    """GFLOP/s by library and shape: the best of five spells of about `seconds` each."""
    found = {}
    for m, k, n in shapes:
        for name, product in _products(torch.randn(m, k), torch.randn(n, k), bfloat16).items():
            calls = int(seconds / min(timeit.repeat(product, repeat=2, number=1))) + 1
            best = min(timeit.repeat(product, repeat=5, number=calls))
            found[f"{name} {m}x{k}x{n}"] = 2 * m * k * n * calls / best / 1e9
    return found


def _products(x: torch.Tensor, weight: torch.Tensor, bfloat16: bool) -> dict[str, Callable]:
    """Each way to get x weight^T, with the weights laid out beforehand as it likes them."""
    products = {}
    if not isinstance(kernels := load_kernels(bfloat16), str):
        products["kernels"] = partial(multiply, kernels, x, lay_out(kernels, [weight], True))
    if bfloat16:
        x, weight = x.bfloat16(), weight.bfloat16()
    out = x.new_empty(len(x), len(weight))
    products["matmul"] = partial(torch.matmul, x, weight.T.contiguous(), out=out)
    if torch.backends.mkldnn.is_available():
        laid = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
        linear = torch.ops.mkldnn._linear_pointwise
        products["onednn"] = partial(linear, x, laid, None, "none", [], "")
    return products
