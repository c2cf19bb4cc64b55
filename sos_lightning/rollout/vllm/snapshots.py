"""A policy's weights at one moment, in a folder that the server reads."""

import hashlib
import json
import shutil
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from sos_lightning.errors import require
from sos_lightning.files.atomic import atomic_folder
from sos_lightning.models.bases import digests
from sos_lightning.models.policy import Policy
from sos_lightning.models.saving import match_mode_of_weights, save_adapter
from sos_lightning.models.storage import BASE
from sos_lightning.rollout.vllm.locks import Lock
from sos_lightning.rollout.vllm.probes import Probe, adapter_of, sent_weights

_WRITING, _HELD = ".writing", ".held"


class Snapshot:
    """It is named by its content, so that ranks share one. The last to let go of it deletes it.

    Args:
        weights: By name, to take in place of the policy's own.
    """

    def __init__(
        self, policy: Policy, parent: Path, server_dtype: str, weights: Mapping[str, Tensor] = {}
    ) -> None:
        model = policy.model
        self.is_adapter = adapter_of(model) is not None
        self.base: dict[str, Any] = policy.card.get(BASE, {})
        require(
            self.base or not self.is_adapter,
            "vLLM gets only the adapter, so policy.path must be a model folder or Hub name that "
            "the server has too: export the checkpoint or adapter, and start both from that",
        )
        self.dtypes = {server_dtype, str(model.dtype).removeprefix("torch.")}
        self.probe = Probe.of(policy, weights)
        adapter = adapter_of(model).to_dict() if self.is_adapter else None
        self.form = _digest(model.config.to_dict(), adapter, self.base.get("path"), server_dtype)
        weights = weights or sent_weights(model)
        self.name = _digest(self.form, digests(weights.values()))
        self.folder = parent / self.name
        with Lock(parent / _WRITING):
            if not (self.folder / _HELD).exists():
                with atomic_folder(self.folder) as partial:
                    self._write(model, weights, partial, getattr(torch, server_dtype))
            held = Lock(self.folder / _HELD, shared=True)
        weakref.finalize(self, _let_go, held, parent)

    def _write(
        self, model: PreTrainedModel, weights: Mapping[str, Tensor], folder: Path, dtype: Any
    ) -> None:
        (folder / _HELD).touch()  # first, so that what a kill leaves is swept too
        if self.is_adapter:
            save_adapter(model, folder, weights=model.state_dict() | weights)
        else:  # `save_pretrained` would write on the first rank alone
            from transformers.core_model_loading import revert_weight_conversion

            stored = model.state_dict().keys()
            buffers = {name: one for name, one in model.named_buffers() if name in stored}
            rounded = {  # as the server would, which halves the file
                name: one.detach().to("cpu", dtype if one.ndim > 1 else one.dtype)
                for name, one in weights.items()
            }
            published = revert_weight_conversion(model, buffers | rounded)  # an expert a tensor
            tensors = {name: one.contiguous() for name, one in published.items()}
            save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        match_mode_of_weights(folder / _HELD)


def _digest(*parts: object) -> str:
    def plain(value: object) -> object:
        return sorted(value) if isinstance(value, set) else str(value)

    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()[:16]


def _let_go(held: Lock, parent: Path) -> None:
    """Delete the snapshots that nobody holds, a killed run's too.

    It can run in the garbage collector, so it never waits. What it leaves goes the next time.
    """
    held.file.close()
    with suppress(OSError), Lock(parent / _WRITING, wait=False):
        for marker in list(parent.glob(f"*/{_HELD}")):
            with suppress(OSError):
                Lock(marker, wait=False).file.close()
                marker.unlink()
                shutil.rmtree(marker.parent)
