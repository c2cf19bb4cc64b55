"""Sums over the processes of a run. With one process they change nothing."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


def _several() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def total(values: Tensor) -> Tensor:
    if _several():
        values = values.clone()
        distributed.all_reduce(values)
    return values


def sum_gradients(weights: Sequence[Tensor]) -> None:
    """Stands in for DDP's reducer, whose buckets change after a process's first step.

    That changes the order of additions, so a resumed run would drift from an unbroken one.
    """
    if not _several():
        return
    for weight in weights:
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
    for work in [distributed.all_reduce(weight.grad, async_op=True) for weight in weights]:
        work.wait()


def gather(items: list[T]) -> list[T]:
    """Every rank's items, rank after rank."""
    if not _several():
        return items
    lists: list[list[T]] = [[] for _ in range(distributed.get_world_size())]
    distributed.all_gather_object(lists, items)
    return [item for own in lists for item in own]
