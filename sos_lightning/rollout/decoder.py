"""Decoding with a key-value cache that is allocated once, and that finished rows leave."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from sos_lightning.errors import require
from sos_lightning.models.fused import FusedQwen3, can_fuse
from sos_lightning.models.policy import PLAIN_ATTENTION, read
from sos_lightning.models.storage import loading


class PreallocatedLayer(DynamicLayer):
    """Writes into buffers [batch, heads, capacity, width], and exposes their filled part."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.buffers: list[Tensor] = []
        self.length = 0

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if not self.buffers:  # each keeps its own dtype: under autocast the two can differ
            self.buffers = [
                states.new_empty(*states.shape[:2], self.capacity, states.shape[3])
                for states in (key_states, value_states)
            ]
            self.is_initialized = True
        start, self.length = self.length, self.length + key_states.shape[2]
        self.keys, self.values = (buffer[:, :, : self.length] for buffer in self.buffers)
        self.keys[:, :, start:] = key_states
        self.values[:, :, start:] = value_states
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.length

    def shrink(self, holes: Tensor, fillers: Tensor, rows: int, padding: int) -> None:
        """Move rows `fillers` into `holes`, keep the first `rows`, and forget left `padding`."""
        for buffer in self.buffers if len(holes) else ():
            filled = buffer[:, :, : self.length]
            filled.index_copy_(0, holes, filled.index_select(0, fillers))
        self.buffers = [buffer[:rows, :, padding:] for buffer in self.buffers]
        self.length -= padding


class Decoder:
    """One network's state while it decodes left-padded prompts."""

    def __init__(self, network: PreTrainedModel, lengths: list[int], new_tokens: int) -> None:
        self.network = network
        columns = max(lengths)
        self.padding = [columns - length for length in lengths]
        self.seen = 0
        capacity = columns + new_tokens
        starts = torch.tensor(self.padding, device=network.device)[:, None]
        self.positions = torch.arange(capacity, device=network.device) - starts  # < 0 on padding

        # Sliding windows, recurrent states and the like keep the architecture's own cache.
        own = DynamicCache(config=network.config)
        self.preallocated = all(type(layer) is DynamicLayer for layer in own.layers)
        self.cache: Cache = own
        if self.preallocated:
            self.cache = Cache(layers=[PreallocatedLayer(capacity) for _ in own.layers])
        self.fused = FusedQwen3(network) if can_fuse(network) else None
        config = network.config
        self.takes_full_mask = (
            self.preallocated
            and config.model_type in PLAIN_ATTENTION
            and config._attn_implementation == "sdpa"
        )

    def __call__(self, tokens: Tensor) -> Tensor:
        """Feed [batch, new] tokens, and return the last one's hidden state [batch, width]."""
        start, self.seen = self.seen, self.seen + tokens.shape[1]
        positions = self.positions[:, start : self.seen].clamp(min=0)
        if self.fused:
            return self.fused(tokens, positions, self.cache)[:, -1]
        mask = self.positions[:, : self.seen] >= 0 if any(self.padding) else None
        if mask is not None and start > 0 and self.takes_full_mask:
            mask = mask[:, None, None]  # transformers would wait for the device to inspect it
        output = self.network(
            input_ids=tokens,
            position_ids=positions,
            attention_mask=mask,
            cache=self.cache,
            use_cache=True,
        )
        return output.last_hidden_state[:, -1]

    def keep(self, rows: list[int]) -> None:
        """Keep `rows`, in that order. Only those that change place are copied."""
        device = self.positions.device
        index = torch.tensor(rows, device=device)
        self.padding = [self.padding[row] for row in rows]
        self.positions = self.positions[index]
        if not self.preallocated:
            self.cache.reorder_cache(index)
            return
        moved = [place for place, row in enumerate(rows) if place != row]
        holes = torch.tensor(moved, dtype=torch.long, device=device)
        fillers = index[holes]
        # Padding that every row has goes too, so the cache never outgrows the model's context.
        common = min(self.padding)
        for layer in self.cache.layers:
            layer.shrink(holes, fillers, len(rows), common)
        self.padding = [padding - common for padding in self.padding]
        self.positions = self.positions[:, common:]
        self.seen -= common


@torch.no_grad()
def check_decoding(model: PreTrainedModel) -> None:
    """Refuse an architecture that ignores our cache or the padding, as recurrent ones do."""
    if model.config.model_type in PLAIN_ATTENTION:
        return
    prompts, responses = [[1, 2, 3], [4]], [[5, 6], [5, 6]]
    decoder = Decoder(model.base_model, [3, 1], 1)
    with loading("a first response from the model"):
        decoder(torch.tensor([[1, 2, 3], [0, 0, 4]], device=model.device))
        decoded = decoder(torch.tensor([[5], [5]], device=model.device)).float()
    expected = read(model, prompts, responses).hidden[1::2].float()
    exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(model.device.type)
    require(
        (decoded - expected).norm() <= (1e-3 if exact else 0.05) * expected.norm(),
        f"{type(model).__name__} is not supported: decoding a padded batch changes its output",
    )
