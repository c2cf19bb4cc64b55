"""Shard models with torch's FSDP2, and gather a whole copy of one for a while.

A training step runs the shards, and every rank has to make the same calls. Sampling and validation
cannot, so they run on a whole copy, which is an ordinary model and holds no weights at other times.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import PreTrainedModel

from sos_lightning.errors import require
from sos_lightning.models.fast import leave_kernels
from sos_lightning.models.freezing import blocks
from sos_lightning.models.policy import Policy
from sos_lightning.models.reference import Reference

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def shard(root: nn.Module, forward: str, mesh: DeviceMesh) -> None:
    """Each block is gathered while it runs, and the rest throughout the method named `forward`.

    That rest holds the output layer and the heads, which run apart from the blocks.
    """
    # FSDP lets a reference share no frozen weight with the policy.
    shares = any(not weight.requires_grad for weight in root.get_submodule("policy").parameters())
    for name, child in list(root.named_children()):
        if isinstance(child, Reference):
            setattr(root, name, sharded_reference(deepcopy(child) if shares else child, mesh))
        else:
            _shard_blocks(child, child.networks() if isinstance(child, Policy) else [], mesh)
    fully_shard(root, mesh=mesh, reshard_after_forward=False).set_reshard_after_backward(
        False, recurse=False
    )
    register_fsdp_forward_method(root, forward)


def sharded_reference(reference: Reference, mesh: DeviceMesh) -> Reference:
    """It is gathered only if it is read."""
    require(not reference.pinned, "a sharded run cannot have a model.reference_device")
    _shard_blocks(reference, [reference.model], mesh)
    fully_shard(reference, mesh=mesh, reshard_after_forward=False)
    register_fsdp_forward_method(reference, "read")
    return reference


def _shard_blocks(module: nn.Module, networks: list[PreTrainedModel], mesh: DeviceMesh) -> None:
    for network in networks:  # the kernels read weights without calling their modules
        leave_kernels(network.base_model, "it is sharded")
    memo: dict[int, object] = {
        id(weight): nn.Parameter(weight.new_empty(0), weight.requires_grad)
        for weight in module.parameters()
    }
    if isinstance(module, Policy):
        memo |= {id(shared): shared for shared in (module.tokenizer, module.card)}
    vars(module)["whole_copy"] = deepcopy(module, memo)  # `vars`, as it is no submodule
    for network in networks:
        for block in blocks(network):
            fully_shard(block, mesh=mesh)


def is_sharded(module: nn.Module | None) -> bool:
    return module is not None and "whole_copy" in vars(module)


def reshard(root: nn.Module) -> None:
    """Let go of all that a step has gathered."""
    if isinstance(root, FSDPModule):
        for module in (root, *root.children()):
            if isinstance(module, FSDPModule):
                module.reshard()


@contextmanager
def whole(module: ModuleT) -> Iterator[ModuleT]:
    """The module, or its whole copy if it is sharded. All ranks have to enter together."""
    if not is_sharded(module):
        yield module
        return
    copy = vars(module)["whole_copy"]
    with torch.inference_mode(False), torch.no_grad():
        for empty, weight in zip(copy.parameters(), module.parameters(), strict=True):
            empty.data = full(weight)
        copy.to(weight.device).train(module.training)
    try:
        yield copy
    finally:
        with torch.inference_mode(False):
            for weight in copy.parameters():
                weight.data = weight.new_empty(0)


def full(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def sharded_like(model: Tensor, tensor: Tensor) -> Tensor:
    """This rank's share of `tensor`, which every rank has whole, if `model` is sharded."""
    if not isinstance(model, DTensor):
        return tensor
    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)
