"""Exchanges between the processes of a run. With one process they change nothing."""

from typing import TypeVar

from torch import distributed

T = TypeVar("T")


def _several() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def gather(items: list[T]) -> list[T]:
    """Every rank's items, rank after rank."""
    if not _several():
        return items
    lists: list[list[T]] = [[] for _ in range(distributed.get_world_size())]
    distributed.all_gather_object(lists, items)
    return [item for own in lists for item in own]
