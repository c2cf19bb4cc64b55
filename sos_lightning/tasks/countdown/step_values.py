"""Where a response's explored steps lie among its tokens."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

# One match for each step that the dialect's reader counts, garbled ones included.
_STEPS = {
    "compact": re.compile(r"(?<!\S)[-+*/](?!\S)(?:\s+(?:\d+_\s+)*\d+(?!\S)){0,2}"),
    "paper": re.compile(r"^[^\S\n]*Exploring Operation.*", re.MULTILINE),
}


def step_ends(response: str, tokens: Sequence[str], dialect: str) -> list[int]:
    """For each explored step, the count of tokens up to its end."""
    starts = [0, *accumulate(map(_ink, tokens))]
    ends, position, written = [], 0, 0
    for step in _STEPS[dialect].finditer(response):
        written += _ink(response[position : step.end()])
        position = step.end()
        ends.append(bisect_left(starts, written))
    return ends


def step_values(
    response: str, tokens: Sequence[str], values: Sequence[float], dialect: str
) -> list[float]:
    """The value once each step is written. `values[i]` is the value before `tokens[i]`."""
    return [values[min(end, len(tokens) - 1)] for end in step_ends(response, tokens, dialect)]


def _ink(text: str) -> int:
    """Places are counted without spaces, which a token that is decoded alone may lose."""
    return len("".join(text.split()))
