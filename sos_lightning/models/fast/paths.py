"""The three ways to run a network, and the choice between them, made when a model is loaded."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from sos_lightning.errors import require
from sos_lightning.models.fast.changes import has_plain_output, structure
from sos_lightning.models.fast.compiler import Kernels, has_bfloat16, load_kernels
from sos_lightning.models.fast.fused import FusedQwen3, can_fuse
from sos_lightning.models.fast.networks import NETWORKS, why_not_covered
from sos_lightning.models.fast.onednn import use_fast_kernels
from sos_lightning.models.fast.operations import Spans
from sos_lightning.models.fast.products import padded
from sos_lightning.models.fast.vocabulary import Chosen
from sos_lightning.models.output_layer import in_chunks, log_distribution
from sos_lightning.models.packing import Packed, Tokens, pack, pack_end_to_end

# Architectures that are tested to keep packed sequences apart, and to take a ready-made mask.
# Any other gets one sequence a row.
PLAIN_ATTENTION = frozenset({"gpt2", "gpt_neo", "llama", "qwen3"})


@dataclass(frozen=True)
class TransformersPath:
    """The model's own forward pass. The other paths are held to its results."""

    reason: str = ""

    def __str__(self) -> str:
        return f"transformers' own code{self.reason and ', as '}{self.reason}"

    def pack(self, network: Any, prompts: Sequence[Tokens], responses: Sequence[Tokens]) -> Packed:
        config = network.config
        # Flash attention takes no mask, so there a row's sequences would see each other.
        takes_mask = config._attn_implementation in ("sdpa", "eager")
        share_rows = takes_mask and config.model_type in PLAIN_ATTENTION
        positions = getattr(config, "max_position_embeddings", 0)
        return pack(prompts, responses, share_rows, positions, network.device)

    def states(self, network: Any, packed: Packed) -> Tensor:
        """[rows * width of `packed`, width]: the last hidden state at every place."""
        ids, positions = packed.input_ids, packed.position_ids
        output = network(input_ids=ids, position_ids=positions, use_cache=False)
        return output.last_hidden_state.flatten(0, 1)

    def logprobs(self, model: Any, hidden: Tensor, targets: Tensor, temperature: float) -> Tensor:
        """[tokens, width] -> [tokens]: the log-probabilities of `targets`."""

        def chosen(hidden: Tensor, targets: Tensor) -> Tensor:
            every = log_distribution(model, hidden, temperature)
            return every.gather(1, targets[:, None]).squeeze(1)

        return in_chunks(chosen, model.get_output_embeddings(), hidden, targets)


class FusedPath(TransformersPath):
    def __str__(self) -> str:
        return f"fused torch operations, as {self.reason}"

    def states(self, network: Any, packed: Packed) -> Tensor:
        return FusedQwen3(network)(packed.input_ids, packed.position_ids).flatten(0, 1)


@dataclass(frozen=True)
class KernelPath(TransformersPath):
    bfloat16: bool = False

    def __str__(self) -> str:
        level = torch.backends.cpu.get_cpu_capability()
        return f"C kernels ({level}) with {'bfloat16' if self.bfloat16 else 'float32'} products"

    @property
    def kernels(self) -> Kernels:
        return cast(Kernels, load_kernels(self.bfloat16))

    def pack(self, network: Any, prompts: Sequence[Tokens], responses: Sequence[Tokens]) -> Packed:
        return pack_end_to_end(prompts, responses)

    def states(self, network: Any, packed: Packed) -> Tensor:
        ids, positions = packed.input_ids.flatten(), packed.position_ids.flatten()
        starts = (positions == 0).nonzero().squeeze(1)
        table = starts.new_zeros(len(starts), 4)
        table[:, 0], table[:, 1] = starts, starts.diff(append=starts.new_tensor([len(ids)]))
        longest = int(table[:, 1].max())
        spans = Spans(table, padded(longest))
        reach = int(positions.max()) + 1  # past `longest` only in another path's padding
        forward = NETWORKS[network.config.model_type](network, self.kernels, reach, keep=False)
        return forward(ids, positions, spans, [None] * len(forward.blocks))

    def logprobs(self, model: Any, hidden: Tensor, targets: Tensor, temperature: float) -> Tensor:
        if not has_plain_output(model):
            return super().logprobs(model, hidden, targets, temperature)
        hidden = hidden if temperature == 1 else hidden / temperature
        return Chosen.apply(self.kernels, hidden, model.get_output_embeddings().weight, targets)


def choose_path(policy: nn.Module, model: PreTrainedModel, execution: str) -> None:
    """Choose for `model` and any copy of its blocks in `policy`. See `PolicySpec.execution`."""
    path = _best_path(model, execution)
    if execution != "transformers":
        use_fast_kernels(policy, model.get_output_embeddings())
    for module in policy.modules():
        if type(module) is type(model.base_model):
            vars(module).update(execution_path=path, loaded_structure=structure(module))
    logging.getLogger("sos_lightning").info("On a CPU, the model runs on %s", path)


def _best_path(model: PreTrainedModel, execution: str) -> TransformersPath:
    if execution == "transformers":
        return TransformersPath()
    bfloat16 = execution != "float32" and has_bfloat16()
    reason = why_not_covered(model.base_model)
    if reason is None and isinstance(kernels := load_kernels(bfloat16), str):
        reason = kernels
    require(
        execution != "bfloat16" or (bfloat16 and reason is None),
        "policy.execution is bfloat16, but "
        f"{reason or 'this processor has no bfloat16 instructions'}: set it to auto",
    )
    if reason is None:
        return KernelPath(bfloat16=bfloat16)
    return FusedPath(reason) if can_fuse(model.base_model) else TransformersPath(reason)


def path_of(network: PreTrainedModel) -> TransformersPath:
    """The chosen path, unless the network has since changed in a way that the path would miss."""
    path = vars(network).get("execution_path", TransformersPath())
    if type(path) is TransformersPath:
        return path
    weight, config = network.get_input_embeddings().weight, network.config
    if not weight.is_cpu or weight.dtype != torch.float32:
        return TransformersPath(f"the model is in {weight.dtype} on {weight.device.type}")
    if structure(network) != vars(network)["loaded_structure"]:
        return TransformersPath("its modules were hooked or changed after loading")
    if type(path) is KernelPath and isinstance(reason := load_kernels(path.bfloat16), str):
        return TransformersPath(reason)  # it was pickled on another machine
    dropouts = NETWORKS[config.model_type].dropouts
    if network.training and any(getattr(config, name) for name in dropouts):
        return TransformersPath("it trains with dropout")
    if type(path) is FusedPath and torch.is_autocast_enabled("cpu"):
        return TransformersPath("it runs under autocast")
    return path
