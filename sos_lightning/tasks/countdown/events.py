"""A trace is a sequence of events. Strategies yield them, and dialects write and read them.

An event that was read from a model's text is only a claim: the verifier checks it. There, a step
that is not two numbers and an operator is kept as the text it was.
"""

from __future__ import annotations

from dataclasses import dataclass

from sos_lightning.tasks.countdown.steps import Numbers, Step

ROOT = "0"
"""The id of the first state. Its children are `0,0`, `0,1` and so on."""


@dataclass(slots=True)
class State:
    """The search stands at `nums`, which the steps in `path` led to."""

    target: int
    nums: Numbers
    path: tuple[Step | str, ...]


@dataclass(slots=True)
class Explore:
    """A step is tried on the current state, and leaves `nums`."""

    step: Step | str
    nums: Numbers


@dataclass(slots=True)
class Generate:
    """That step's state is kept for later. An optimal path gives it no id: `node` is None."""

    node: str | None
    target: int
    nums: Numbers
    step: Step | str


@dataclass(slots=True)
class Move:
    """The next state is the one with this id."""

    node: str


@dataclass(slots=True)
class Outcome:
    """That step left one number, `value`: the goal, or a dead end."""

    value: int
    target: int
    goal: bool


@dataclass(slots=True)
class GiveUp:
    """No state is left to visit."""


@dataclass(slots=True)
class Garbled:
    """Text that is none of the above."""

    text: str
    claims_goal: bool = False


Event = State | Explore | Generate | Move | Outcome | GiveUp | Garbled


def is_goal(event: Event) -> bool:
    return type(event) is Outcome and event.goal
