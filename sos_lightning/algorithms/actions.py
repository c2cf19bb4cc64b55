"""What earns credit: each token, or each run of tokens that makes one step."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


@dataclass(frozen=True)
class Actions:
    """Turns [batch, response] tensors into [batch, actions] ones, with zeros as padding."""

    lengths: Sequence[Sequence[int]] | None = None  # tokens an action; None is one each

    @classmethod
    def between(cls, ends: Sequence[Sequence[int]], responses: Sequence[Sized]) -> "Actions":
        """Each response is cut after so many tokens. What follows the last cut is an action too."""
        lengths = []
        for cuts, size in zip(ends, map(len, responses), strict=True):
            bounds = [0, *sorted({cut for cut in cuts if 0 < cut < size}), size]
            lengths.append([end - start for start, end in pairwise(bounds)])
        return cls(lengths)

    def select(self, rows: Sequence[int]) -> "Actions":
        return self if self.lengths is None else Actions([self.lengths[row] for row in rows])

    def total(self, per_token: Tensor) -> Tensor:
        """The sum over each action's tokens, as its log-probability is."""
        if self.lengths is None:
            return per_token
        starts, ends = self._bounds(per_token.device)
        places = starts[..., None] + torch.arange(int((ends - starts).max()), device=ends.device)
        inside = places < ends[..., None]  # [batch, actions, the longest action]
        tokens = per_token.gather(1, (places * inside).flatten(1)).view_as(places)
        return torch.where(inside, tokens, 0).sum(dim=2)

    def first(self, per_token: Tensor) -> Tensor:
        """The entry at each action's first token, as the value of the state before it is."""
        if self.lengths is None:
            return per_token
        starts, ends = self._bounds(per_token.device)
        return per_token.gather(1, starts * (starts < ends)) * (starts < ends)

    def _bounds(self, device: torch.device) -> tuple[Tensor, Tensor]:
        rows = [torch.tensor(row) for row in self.lengths or ()]
        lengths = pad_sequence(rows, batch_first=True).to(device)
        ends = lengths.cumsum(dim=1)
        return ends - lengths, ends
