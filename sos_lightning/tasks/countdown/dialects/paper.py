"""The paper's text: one line an event."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from sos_lightning.tasks.countdown.events import (
    Event,
    Explore,
    Garbled,
    Generate,
    GiveUp,
    Move,
    Outcome,
    State,
)
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import Numbers, Step

GOAL = "Goal Reached"
_GIVE_UP = "No solution found."
_EXPLORE = "Exploring Operation"

# Numbers and lists are bounded, far above any legal state, so that reading takes linear time.
_NUMBER = "(?:0|[1-9][0-9]{0,39})"
_NUMBERS = rf"\[({_NUMBER}(?:, {_NUMBER}){{0,11}})\]"
_NODE = "#([0-9][0-9,]{0,99})"
_STEP = re.compile(rf"({_NUMBER})([-+*/])({_NUMBER})=({_NUMBER})")
_STATE_LINE = re.compile(rf"Current State: ({_NUMBER}):{_NUMBERS}, Operations: \[(.*)\]")
_EXPLORE_LINE = re.compile(rf"{_EXPLORE}: ([^,]*), Resulting Numbers: {_NUMBERS}")
_GENERATE_LINE = re.compile(rf"Generated Node {_NODE}: ({_NUMBER}):{_NUMBERS} Operation: (.*)")
_OPTIMAL_LINE = re.compile(rf"Generated Node {_NODE}: {_NUMBERS} from Operation: (.*)")
_MOVE_LINE = re.compile(rf"Moving to Node {_NODE}")
_GOAL_LINE = re.compile(rf"({_NUMBER}),({_NUMBER}) equal: {GOAL}")
_DEAD_END_LINE = re.compile(rf"({_NUMBER}),({_NUMBER}) unequal: No Solution")

_spell = lru_cache(maxsize=1 << 16)(str)


def write(events: Iterable[Event]) -> str:
    lines = []
    depth = 0
    for event in events:
        if type(event) is State:
            depth = len(event.path)
            path = "'" + "', '".join(map(_spell, event.path)) + "'" if depth else ""
            line = f"Current State: {event.target}:{list(event.nums)}, Operations: [{path}]"
        elif type(event) is Move:
            line = f"Moving to Node #{event.node}"
        elif type(event) is Explore:
            line = f"{_EXPLORE}: {_spell(event.step)}, Resulting Numbers: {list(event.nums)}"
        elif type(event) is Outcome:
            verdict = f"equal: {GOAL}" if event.goal else "unequal: No Solution"
            line = f"{event.value},{event.target} {verdict}"
        elif type(event) is Generate:
            nums, step = list(event.nums), _spell(event.step)
            if event.node is None:
                line = f"Generated Node #{depth + 2}: {nums} from Operation: {step}"
            else:
                line = f"Generated Node #{event.node}: {event.target}:{nums} Operation: {step}"
        elif type(event) is Garbled:
            line = f"? {GOAL}" if event.claims_goal else f"? {event.text}"
        else:
            line = _GIVE_UP
        lines.append(line)
    # Every line ends with a newline but this one.
    return "\n".join(lines) + ("" if not lines or lines[-1] == _GIVE_UP else "\n")


def read(text: str, problem: Problem) -> Iterator[Event]:
    for line in text.split("\n"):
        if line := line.strip():
            yield _read_line(line, problem.target)


def first_state(text: str) -> State | None:
    """The state in the prompt."""
    event = _read_line(text.partition("\n")[0].strip(), 0)
    return event if isinstance(event, State) else None


def _read_line(line: str, target: int) -> Event:
    if GOAL in line:
        # Sampling stops at these words, and may stop in the middle of a token.
        if match := _GOAL_LINE.match(line):
            return Outcome(int(match[1]), int(match[2]), True)
        return Garbled(line, claims_goal=True)
    if match := _STATE_LINE.fullmatch(line):
        path = match[3].split(", ") if match[3] else ()
        return State(int(match[1]), _numbers(match[2]), tuple(_step(s.strip("'")) for s in path))
    if match := _MOVE_LINE.fullmatch(line):
        return Move(match[1])
    if match := _EXPLORE_LINE.fullmatch(line):
        return Explore(_step(match[1]), _numbers(match[2]))
    if match := _DEAD_END_LINE.fullmatch(line):
        return Outcome(int(match[1]), int(match[2]), False)
    if match := _GENERATE_LINE.fullmatch(line):
        return Generate(match[1], int(match[2]), _numbers(match[3]), _step(match[4]))
    if match := _OPTIMAL_LINE.fullmatch(line):
        return Generate(None, target, _numbers(match[2]), _step(match[3]))
    if line.startswith(_EXPLORE):  # A garbled step still spends budget.
        return Explore(line, ())
    return GiveUp() if line == _GIVE_UP else Garbled(line)


def _numbers(text: str) -> Numbers:
    return tuple(map(int, text.split(", ")))


def _step(text: str) -> Step | str:
    match = _STEP.fullmatch(text)
    return Step(int(match[1]), match[2], int(match[3]), int(match[4])) if match else text
