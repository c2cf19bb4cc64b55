"""Choose the weights that train: all, the top blocks, or LoRA adapters."""

from copy import deepcopy
from typing import Any, TypeVar

from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from sos_lightning.errors import UserError, require
from sos_lightning.models.spec import PolicySpec

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def blocks(model: nn.Module) -> nn.ModuleList:
    """The stack of transformer blocks, whatever the architecture calls it."""
    stacks = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()))


def choose_trainable(model: PreTrainedModel, spec: PolicySpec) -> None:
    if spec.lora is not None:
        add_adapters(model, spec.lora)
    if spec.top_blocks is not None:
        stack = blocks(model)
        require(
            spec.top_blocks <= len(stack),
            f"policy.top_blocks is {spec.top_blocks}, but the model has {len(stack)} blocks",
        )
        stack[: -spec.top_blocks].requires_grad_(False)
    if spec.freeze_embeddings:
        for module in model.modules():
            if isinstance(module, nn.Embedding) or module is model.get_output_embeddings():
                module.requires_grad_(False)


def add_adapters(model: PreTrainedModel, options: dict[str, Any]) -> None:
    try:
        import peft
    except ImportError as error:
        raise UserError("policy.lora needs peft: install the `lora` extra") from error
    for name in ("modules_to_save", "trainable_token_indices", "layer_replication"):
        require(
            not options.get(name), f"policy.lora: {name} is not supported, as it cannot be merged"
        )
    transposed = any(isinstance(module, Conv1D) for module in model.modules())
    try:
        peft.inject_adapter_in_model(
            peft.LoraConfig(**{"fan_in_fan_out": transposed, **options}), model
        )
    except (TypeError, ValueError) as error:
        raise UserError(f"policy.lora: {error}") from error
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()


def merge_adapters(model: PreTrainedModel) -> None:
    """Fold adapters into the weights, which leaves the plain architecture, all trainable."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    for name, module in list(model.named_modules()):
        if isinstance(module, BaseTunerLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    del model.peft_config
    model.requires_grad_(True)


def copy_sharing_frozen(module: ModuleT) -> ModuleT:
    """A copy with its own trainable weights. Frozen ones never change, so they are shared."""
    frozen = {id(weight): weight for weight in module.parameters() if not weight.requires_grad}
    return deepcopy(module, frozen)
