"""Preference pairs from scored responses."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sos_lightning.errors import require
from sos_lightning.files.records import read_records
from sos_lightning.tasks.text.fields import ASKING

_ASKED = ("prompt", *ASKING)
_USED = ("prompt", "responses", "rewards")


def read_ranked(path: Path, margin: float) -> Iterator[list[dict[str, Any]]]:
    """Each row's pairs: its best response with its worst, the next best with the next worst, ..."""
    for record in read_records(path, ["responses"], optional=_USED):
        prompt, responses, rewards = (record.values.get(name) for name in _USED)
        require(
            prompt
            and isinstance(responses, list)
            and isinstance(rewards, list)
            and len(responses) == len(rewards)
            and all(isinstance(response, str) for response in responses)
            and all(map(_is_reward, rewards)),
            f"{record.where}: a row needs a prompt, a list of responses and a reward for each",
        )
        pairs = zip(responses or (), rewards or (), strict=True)
        scored = {text: one for text, one in pairs if one is not None}  # a repeat counts once
        ranked = sorted(scored, key=scored.__getitem__, reverse=True)
        asked = {name: value for name, value in record.values.items() if name in _ASKED}
        yield [
            {**asked, "chosen": chosen, "rejected": rejected}
            for chosen, rejected in zip(ranked, reversed(ranked), strict=True)
            if scored[chosen] - scored[rejected] > margin
        ]


def _is_reward(value: Any) -> bool:
    """None is unknown, and ranks nowhere."""
    return value is None or (isinstance(value, int | float) and math.isfinite(value))
