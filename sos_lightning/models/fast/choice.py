"""Choose a network's path when it is loaded, and again if a program changes it.

The kernels read weights without calling their modules, and a CUDA graph replays no Python. So both
take a network only while nothing is hooked onto it, and only after they have given its own output.
"""

import logging

import torch
from torch import nn
from transformers import PreTrainedModel

from sos_lightning.errors import require
from sos_lightning.models.fast.adapters import drop_out
from sos_lightning.models.fast.changes import embedding_hooks, settings_of, structure_of
from sos_lightning.models.fast.compiler import has_bfloat16, load_kernels
from sos_lightning.models.fast.networks import NETWORKS, why_not_covered
from sos_lightning.models.fast.onednn import use_fast_kernels
from sos_lightning.models.fast.paths import KernelPath, StaticPath, TransformersPath
from sos_lightning.models.fast.proofs import kernels_give_the_same, why_not_static

CHANGED = "its modules were hooked or changed after loading"


def choose_path(policy: nn.Module, model: PreTrainedModel, execution: str) -> None:
    """Choose for `model` and any copy of its blocks in `policy`. See `PolicySpec.execution`."""
    path = TransformersPath()
    if execution not in ("static", "transformers"):
        path = _best_path(model.base_model, execution != "float32" and has_bfloat16())
        require(
            execution != "bfloat16" or path == KernelPath(bfloat16=True),
            "policy.execution is bfloat16, but "
            f"{path.reason or 'this processor has no bfloat16 instructions'}: set it to auto",
        )
        use_fast_kernels(policy, model.get_output_embeddings())
    for module in policy.modules():
        if type(module) is type(model.base_model):
            proved = {
                "proved_structure": structure_of(module),
                "proved_settings": settings_of(module),
                "proved_hooks": embedding_hooks(module),
            }
            vars(module).update(proved, execution=execution, execution_path=path)
    if execution == "static":
        path = path_of(model.base_model)
        require(not path.reason, f"policy.execution is static, but {path.reason}: set it to auto")
    logging.getLogger("sos_lightning").info("On a CPU, the model runs on %s", path)


def leave_kernels(network: PreTrainedModel, reason: str) -> None:
    vars(network).update(execution="transformers", execution_path=TransformersPath(reason))


def path_of(network: PreTrainedModel) -> TransformersPath:
    """The chosen path, unless the network has since changed in a way that the path would miss."""
    known = vars(network)
    path = known.get("execution_path", TransformersPath())
    execution = known.get("execution", "transformers")
    if execution == "static" or (execution != "transformers" and network.device.type == "cuda"):
        return _static_path(network)
    if not isinstance(path, KernelPath):
        return path
    weight, config = network.get_input_embeddings().weight, network.config
    if not weight.is_cpu or weight.dtype != torch.float32:
        return TransformersPath(f"the model is in {weight.dtype} on {weight.device.type}")
    if structure_of(network) != known["proved_structure"]:
        return TransformersPath(CHANGED)
    if isinstance(reason := load_kernels(path.bfloat16), str):
        return TransformersPath(reason)  # it was pickled on another machine
    if (settings := settings_of(network)) != known["proved_settings"]:
        path = _best_path(network, path.bfloat16)
        known.update(execution_path=path, proved_settings=settings)
    dropouts = NETWORKS[config.model_type].dropouts
    if network.training and (any(getattr(config, name) for name in dropouts) or drop_out(network)):
        return TransformersPath("it trains with dropout")
    return path


def _static_path(network: PreTrainedModel) -> TransformersPath:
    """It is proved on the device itself, whose kernels it will use."""
    known, place = vars(network), (network.device, network.dtype)
    hooked = embedding_hooks(network) != known["proved_hooks"]
    if hooked or structure_of(network) != known["proved_structure"]:
        return TransformersPath(CHANGED)
    if known.get("proved_on") != place:
        reason = why_not_static(network)
        path = StaticPath() if reason is None else TransformersPath(reason)
        known.update(proved_on=place, static_path=path, proved_structure=structure_of(network))
    return known["static_path"]


def _best_path(network: PreTrainedModel, bfloat16: bool) -> TransformersPath:
    reason = why_not_covered(network)
    for precision in (False, bfloat16):
        if reason is None and isinstance(kernels := load_kernels(precision), str):
            reason = kernels
    if reason is None and not kernels_give_the_same(network):
        reason = "the kernels do not give its output"
    return KernelPath(bfloat16=bfloat16) if reason is None else TransformersPath(reason)
