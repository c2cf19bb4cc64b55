"""Notice what a program does to a model after loading it. Each pass asks, so these are quick."""

from typing import Any

import torch
from torch import nn

from sos_lightning.models.output_layer import rescalings


def structure_of(network: nn.Module) -> list[Any]:
    """What has to stay as it was: the kernels trust each module's kind and each weight's shape."""
    found: list[Any] = []
    for module in _modules(network):
        found += type(module), _is_hooked(module), "forward" in vars(module)
        found += [weight.shape for weight in module._parameters.values() if weight is not None]
    return found


def settings_of(network: Any) -> list[Any]:
    """The plain values of its config and modules. After a change, the kernels are proved anew."""
    return [
        value
        for owner in (network.config, *_modules(network))
        for name, value in vars(owner).items()
        if type(value) in (bool, int, float, str) and name != "training"
    ]


def embedding_hooks(network: nn.Module) -> int:
    """The static decoder would miss a new one. Gradient checkpointing adds its own at loading."""
    children = (one for module in _modules(network) for one in module._modules.values())
    embeddings = [one for one in children if type(one) is nn.Embedding]
    return sum(len(one._forward_hooks) + len(one._forward_pre_hooks) for one in embeddings)


def _modules(network: nn.Module) -> list[nn.Module]:
    """All but the embeddings, which the kernels call. `modules()` is slower."""
    modules: list[Any] = [network]
    for module in modules:
        children = module._modules.values()
        modules += [one for one in children if one is not None and type(one) is not nn.Embedding]
    return modules


def has_plain_output(model: Any) -> bool:
    """Whether the logits are the last hidden state times an fp32 matrix, and no more."""
    layer = model.get_output_embeddings()
    return (
        type(layer) is nn.Linear
        and layer.bias is None
        and (layer.weight.dtype, layer.weight.shape[1]) == (torch.float32, model.config.hidden_size)
        and not _is_hooked(layer)
        and not any(rescalings(model))
    )


def _is_hooked(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )
