"""Decoding through the C kernels. A row has a slot in the cache, and hands it on when it ends.

Rows with the same prompt share a slot, and all of its work, until they draw different tokens.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sos_lightning.models.decoding import Decoder, Past
from sos_lightning.models.fast.changes import has_plain_output
from sos_lightning.models.fast.compiler import Kernels
from sos_lightning.models.fast.networks import NETWORKS
from sos_lightning.models.fast.operations import Spans
from sos_lightning.models.fast.products import empty, padded
from sos_lightning.models.fast.vocabulary import Vocabulary
from sos_lightning.models.packing import Tokens

PROMPT_TOKENS = 2048  # read at once, at most, unless one prompt is longer
POSITIONS = 1024  # a network is laid out for a multiple of this, so that a later turn can use it


def _lay_out(model: Any, kernels: Kernels, positions: int) -> tuple[Any, Vocabulary | None]:
    network, output = model.base_model, model.get_output_embeddings()
    return (
        NETWORKS[network.config.model_type](network, kernels, positions, keep=True),
        Vocabulary(kernels, output.weight) if has_plain_output(model) else None,
    )


_laying = ContextVar("laying", default=_lay_out)


@contextmanager
def same_weights() -> Iterator[None]:
    """A promise that no weight changes within, so that one decoder lays them out for all."""
    token = _laying.set(lru_cache(1)(_lay_out))
    try:
        yield
    finally:
        _laying.reset(token)


class SlotDecoder(Decoder):
    """Holds up to `slots` rows, each of up to `longest` tokens."""

    def __init__(self, model: Any, kernels: Kernels, slots: int, longest: int) -> None:
        self.model, self.capacity = model, padded(int(longest))
        positions = self.capacity + -self.capacity % POSITIONS
        self.network, self.vocabulary = _laying.get()(model, kernels, positions)
        heads = self.network.heads
        self.depth = heads.size // kernels.pack  # words a key or value
        # The system lends memory only to the parts that get written, but it refuses any one request
        # for more than it has, so each block asks for its own.
        shape = slots, 2 * heads.keys, self.capacity * self.depth
        self.caches = [empty(*shape) for _ in self.network.blocks]
        self.slots = np.empty(0, dtype=np.int64)  # of the rows in flight, in order
        self.sharing = False  # whether any two of them may have the same
        self.seen = np.zeros(slots, dtype=np.int64)
        self.held: list[tuple[int, ...] | None] = [None] * slots  # the prompt that each starts with
        self.after_prompt = empty(slots, model.base_model.config.hidden_size)

    @property
    def room(self) -> int:  # type: ignore[override]
        """Rows join several at a time, since reading prompts takes a pass of its own."""
        free = len(self.held) - len(self.slots)
        return free if 8 * free >= len(self.held) else 0

    def admit(self, prompts: Sequence[Tokens], new_tokens: int, pasts: Sequence[Past]) -> Tensor:
        """A prompt that a slot holds already is not read again."""
        distinct = dict(zip(map(tuple, prompts), pasts, strict=True))
        places = dict(zip(distinct, self._free(), strict=False))
        for slot in places.values():
            self.held[slot] = None
        holders, unread = {prompt: slot for slot, prompt in enumerate(self.held)}, []
        for prompt, slot in places.items():
            if prompt in holders:
                self._copy(holders[prompt], slot, len(prompt))
                continue
            self.held[slot], self.seen[slot] = prompt, len(prompt)
            known = distinct[prompt].covers(prompt)
            self._fill(slot, distinct[prompt].states, known)
            unread.append((slot, prompt[known:]))
        at_once = max(PROMPT_TOKENS // max((len(rest) for _, rest in unread), default=1), 1)
        for start in range(0, len(unread), at_once):
            self._read(*zip(*unread[start : start + at_once], strict=True))
        slots = [places[tuple(prompt)] for prompt in prompts]
        self.slots = np.concatenate([self.slots, slots])
        self.sharing |= len(places) < len(prompts)
        return self.after_prompt[slots]

    def _free(self) -> list[int]:
        return np.setdiff1d(np.arange(len(self.held)), self.slots).tolist()

    def _copy(self, source: int, slot: int, tokens: int) -> None:
        words = padded(tokens) * self.depth
        for cache in map(Tensor.numpy, self.caches):
            cache[slot, :, :words] = cache[source, :, :words]
        self.held[slot], self.seen[slot] = self.held[source], tokens
        self.after_prompt[slot] = self.after_prompt[source]

    def states(self, row: int) -> Sequence[Tensor]:
        slot = self.slots[row]
        words = padded(self.seen[slot]) * self.depth
        return [cache[slot, :, :words].clone() for cache in self.caches]

    def _fill(self, slot: int, states: Sequence[Tensor], tokens: int) -> None:
        words = padded(tokens) * self.depth
        for cache, past in zip(self.caches, states, strict=False):
            cache[slot, :, :words] = past[:, :words]

    def _read(self, slots: Sequence[int], rests: Sequence[Tokens]) -> None:
        """The last tokens of each slot's prompt, which follow those that its cache holds."""
        lengths, whole = np.array([len(rest) for rest in rests]), self.seen[list(slots)]
        ends = lengths.cumsum()
        table = np.stack([ends - lengths, lengths, slots, whole - lengths], axis=1)
        positions = np.concatenate(list(map(np.arange, whole - lengths, whole)))
        ids = torch.from_numpy(np.concatenate(rests, dtype=np.int64))
        hidden = self._run(ids, positions, table)
        self.after_prompt[list(slots)] = hidden[ends - 1]

    def step(self, tokens: Tensor) -> Tensor:
        if not self.sharing:
            return self._step(self.slots, tokens)
        pairs = self.slots << 32 | tokens.numpy()
        _, firsts, rows = np.unique(pairs, return_index=True, return_inverse=True)
        slots = self.slots[firsts]
        if parting := (np.flatnonzero(slots[1:] == slots[:-1]) + 1).tolist():
            for place, free in zip(parting, self._free(), strict=False):
                self._copy(slots[place], free, self.seen[slots[place]])
                slots[place] = free
        self.slots, self.sharing = slots[rows], len(slots) < len(rows)
        return self._step(slots, tokens[firsts])[rows]

    def _step(self, slots: np.ndarray, tokens: Tensor) -> Tensor:
        seen = self.seen[slots]
        table = np.ones((len(seen), 4), dtype=np.int64)
        table[:, 0], table[:, 2], table[:, 3] = np.arange(len(seen)), slots, seen
        self.seen[slots] += 1
        return self._run(tokens, seen, table)

    def _run(self, ids: Tensor, positions: np.ndarray, table: np.ndarray) -> Tensor:
        spans = Spans(torch.from_numpy(table), self.capacity)
        return self.network(ids, torch.from_numpy(positions), spans, self.caches)

    def keep(self, rows: Sequence[int]) -> None:
        self.slots = self.slots[list(rows)]

    def draw(
        self,
        hidden: Tensor,
        temperature: float,
        uniforms: Tensor | None,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        if self.vocabulary is None or top_k or top_p:
            return super().draw(hidden, temperature, uniforms, top_k, top_p)
        hidden = hidden if temperature == 1 else hidden / temperature
        if not self.sharing:
            return self.vocabulary.draw(self.vocabulary.logits(hidden), uniforms)
        _, firsts, rows = np.unique(self.slots, return_index=True, return_inverse=True)
        return self.vocabulary.draw(self.vocabulary.logits(hidden[firsts])[rows], uniforms)
