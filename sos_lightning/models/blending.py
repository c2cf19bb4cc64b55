"""Weights on the line from a tuned model back to its start, as in WiSE-FT."""

from pathlib import Path

import torch

from sos_lightning.errors import require, require_chance
from sos_lightning.files.atomic import atomic_folder
from sos_lightning.models.saving import save_model
from sos_lightning.models.storage import CARD, Stored, open_folder


def blend(model: str, start: str, share: float, folder: Path) -> None:
    """Write (1 - share) * model + share * start. No value function fits that, so it has none."""
    require_chance("share", share)
    require(not folder.exists() or not any(folder.iterdir()), f"{folder} is not empty")
    options = {"dtype": torch.float32, "trust_remote_code": False}
    tuned, first = open_folder(model, options), open_folder(start, options)
    require(tuned.card, f"{model} is no exported model: it has no {CARD}")
    ours, theirs = (dict(one.model.named_parameters()) for one in (tuned, first))
    shapes = [{name: weight.shape for name, weight in each.items()} for each in (ours, theirs)]
    require(
        shapes[0] == shapes[1] and tuned.tokenizer.get_vocab() == first.tokenizer.get_vocab(),
        f"{model} cannot have started from {start}: their shapes or vocabularies differ",
    )
    for name, weight in ours.items():
        weight.data.lerp_(theirs[name].data, share)
    blended = Stored(tuned.model, tuned.tokenizer, tuned.card | {"critic": None}, {})
    with atomic_folder(folder) as temporary:
        save_model(blended.model, temporary)
        blended.save_beside_model(temporary)
