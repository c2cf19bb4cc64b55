"""Results as text for a terminal."""

import re
from collections.abc import Mapping
from typing import Any

from sos_lightning.tasks.search import puzzle_of


def printable(text: str) -> str:
    """A model's text must not reach the terminal as control codes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def show_accuracy(summary: Mapping[str, Any]) -> str:
    low, high = summary["interval"]
    return f"{summary['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})"


def show_ranges(card: Mapping[str, Any]) -> str:
    return puzzle_of(card["task"]).coverage.show(card["task"]["trained_on"])
