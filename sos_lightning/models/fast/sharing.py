"""Sequences that start alike, as a group's do, have the same hidden states until they part."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

WORTHWHILE = 0.1  # the least share of tokens that has to be spared


class Shared(NamedTuple):
    """Two tokens are the same if all before them in their sequences are the same too."""

    firsts: Tensor  # [distinct tokens]: where each first stands among all
    distinct: Tensor  # [all tokens]: which of those each one is


def shared_starts(ids: Tensor, positions: Tensor) -> Shared | None:
    """For sequences that lie end to end. None if they share too little."""
    known: dict[tuple[int, int], int] = {}
    distinct: list[int] = []
    for token, position in zip(ids.tolist(), positions.tolist(), strict=True):
        distinct.append(known.setdefault((distinct[-1] if position else -1, token), len(known)))
    if len(known) > (1 - WORTHWHILE) * len(ids):
        return None
    _, firsts = np.unique(distinct, return_index=True)
    return Shared(torch.from_numpy(firsts), torch.tensor(distinct))
