"""A trace is a sequence of events. Teachers yield them, and dialects write and read them.

States and moves are the puzzle's own. An event that was read from a model's text is only a claim:
the verifier checks it. `Visit`, `Explore` and `Outcome` are enough for a whole search.

Some dialects repeat a part of the problem as they go, such as Countdown's target. Where a text gets
that wrong, its event holds what was written as `misstated`. A teacher never sets it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

ROOT = "0"
"""The id of the first state. Its children are `0,0`, `0,1` and so on."""


@dataclass(slots=True)
class Visit:
    """The search stands at `state`, which the moves in `path` led to.

    With no `path`, it is the cheapest legal one by which the trace has reached that state.
    """

    state: Any
    path: tuple[Any, ...] | None = None
    misstated: Any = None


@dataclass(slots=True)
class Explore:
    """A move is tried where the search stands, and leads to `state`. This is one explored step."""

    move: Any
    state: Any


@dataclass(slots=True)
class Outcome:
    """That step's state is a goal, or else a dead end."""

    state: Any
    goal: bool
    misstated: Any = None


@dataclass(slots=True)
class Generate:
    """That step's state is kept for later under an id, for dialects that write ids."""

    node: str | None
    state: Any
    move: Any
    misstated: Any = None


@dataclass(slots=True)
class Select:
    """The next visit is to the state with this id."""

    node: str


@dataclass(slots=True)
class GiveUp:
    """The search ends with no solution."""


@dataclass(slots=True)
class Garbled:
    """Text that is none of the above."""

    text: str
    claims_goal: bool = False


class Unreadable(str):
    """The text of a step that cannot be read, in place of its move. It still counts as a step."""

    __slots__ = ()


Event = Visit | Explore | Outcome | Generate | Select | GiveUp | Garbled


def is_goal(event: Event) -> bool:
    return isinstance(event, Outcome) and event.goal
