"""A search that is longer than the window: when that fills, it is cut back to the open path.

A depth-first search needs only the steps that lead to where it stands. The cut goes by the trace's
own marks. It does no arithmetic, checks nothing and repairs nothing, so a wrong step stays in the
path until the model leaves it. The verifier still replays the whole trace.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sos_lightning.tasks.episode import Episode, Example, Sequel

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from sos_lightning.tasks.search.dialect import Dialect


def follow(
    dialect: Dialect,
    tokenizer: PreTrainedTokenizerBase,
    prompt: list[int],
    episode: Episode,
    budget: int,
) -> Sequel:
    """What comes after an episode's latest window. Its `state` counts its steps."""
    if (last := episode.segments[-1]).ended:
        return Sequel()
    window = last.context + last.response
    before, after = (
        len(dialect.steps.findall(tokenizer.decode(tokens[len(prompt) :])))
        for tokens in (last.context, window)
    )
    episode.state = (episode.state or 0) + after - before
    if max(episode.state, len(episode.segments)) > budget:  # A window may hold no step.
        return Sequel(cut_off=True)
    return Sequel(next_context(dialect, tokenizer, prompt, window))


def next_context(
    dialect: Dialect, tokenizer: PreTrainedTokenizerBase, prompt: list[int], window: Sequence[int]
) -> list[int]:
    """The prompt, and what is still open in a `window` that starts with it."""
    kept = dialect.still_open(tokenizer.decode(window[len(prompt) :]).strip())
    return prompt + tokenizer.encode(f" {kept}", add_special_tokens=False, verbose=False)


def in_windows(
    dialect: Dialect, tokenizer: PreTrainedTokenizerBase, whole: Example, size: int
) -> list[Example]:
    """A response, as a model would have written it. The last is too long if a path fills one."""
    windows, context, rest = [], whole.prompt, whole.response
    while 0 < (room := size - len(context)) < len(rest):
        windows.append(Example(context, rest[:room]))
        context = next_context(dialect, tokenizer, whole.prompt, context + rest[:room])
        rest = rest[room:]
    return [*windows, Example(context, rest)]


def open_walk(strides: re.Pattern[str], response: str) -> str:
    """`Dialect.still_open`, for a dialect that goes back to a state by naming it.

    `strides` matches a `step`, the state that it leads `to`, and any `jump` first, `at` a state.
    """
    found = list(strides.finditer(response))
    path: list[tuple[str, str]] = []  # each step's text, and its state
    for stride in found[:-1]:
        jump, at, step, to = ((stride[name] or "").strip() for name in ("jump", "at", "step", "to"))
        while jump and path and path[-1][1] != at:
            path.pop()
        # A jump is worth its room only if it leads to no step that is kept, as to the start.
        path.append((step if path else f"{jump} {step}".strip(), to))
    return " ".join([*(text for text, _ in path), response[found[-1].start() if found else 0 :]])
