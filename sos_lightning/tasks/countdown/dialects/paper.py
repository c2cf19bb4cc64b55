"""The paper's text: one line an event."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from sos_lightning.tasks.countdown.dialects import compact
from sos_lightning.tasks.countdown.dialects.base import (
    CountdownDialect,
    misstated,
    stated_target,
    within_limits,
)
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import Numbers, Step
from sos_lightning.tasks.search.events import (
    Event,
    Explore,
    Garbled,
    Generate,
    GiveUp,
    Outcome,
    Select,
    Unreadable,
    Visit,
)
from sos_lightning.tasks.search.tokenizer import UNKNOWN, word_tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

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

_OWN_WORDS = re.compile(f"Current State|{_EXPLORE}|{GOAL}")
_TOKENS = (
    *"0123456789+-*/=[],'\n",
    *(", ", ": ", ":[", UNKNOWN),
    "Current State: ",
    "], Operations: [",
    "Exploring Operation: ",
    ", Resulting Numbers: [",
    "Generated Node #",
    "] Operation: ",
    "] from Operation: ",
    "Moving to Node #",
    " equal: Goal Reached",
    " unequal: No Solution",
    "No solution found.",
)

_spell = lru_cache(maxsize=1 << 16)(str)


class Paper(CountdownDialect):
    words = _TOKENS
    steps = re.compile(rf"^[^\S\n]*{_EXPLORE}.*", re.MULTILINE)
    choices = re.compile(rf"(?<={_EXPLORE}: )\d+[-+*/]\d+")
    stop_strings = (GOAL,)

    def write(self, problem: Problem, events: Iterable[Event]) -> str:
        lines, depth = [], 0
        for event in events:
            if isinstance(event, Visit):
                depth, target = len(event.path or ()), stated_target(event, problem)
                path = "'" + "', '".join(map(_spell, event.path)) + "'" if event.path else ""
                line = f"Current State: {target}:{list(event.state)}, Operations: [{path}]"
            elif type(event) is Select:
                line = f"Moving to Node #{event.node}"
            elif type(event) is Explore:
                line = f"{_EXPLORE}: {_spell(event.move)}, Resulting Numbers: {list(event.state)}"
            elif type(event) is Outcome:
                verdict = f"equal: {GOAL}" if event.goal else "unequal: No Solution"
                line = f"{event.state[0]},{stated_target(event, problem)} {verdict}"
            elif type(event) is Generate:
                nums, step = list(event.state), _spell(event.move)
                if event.node is None:
                    line = f"Generated Node #{depth + 2}: {nums} from Operation: {step}"
                else:
                    target = stated_target(event, problem)
                    line = f"Generated Node #{event.node}: {target}:{nums} Operation: {step}"
            elif type(event) is Garbled:
                line = f"? {GOAL}" if event.claims_goal else f"? {event.text}"
            else:
                line = _GIVE_UP
            lines.append(line)
        # Every line ends with a newline but this one.
        return "\n".join(lines) + ("" if not lines or lines[-1] == _GIVE_UP else "\n")

    def read(self, problem: Problem, text: str) -> Iterator[Event]:
        for line in text.split("\n"):
            if line := line.strip():
                yield _read_line(problem, line)

    def stated_problem(self, text: str) -> Problem | None:
        match = _STATE_LINE.fullmatch(text.partition("\n")[0].strip())
        return match and within_limits(Problem(_numbers(match[2]), int(match[1])))

    def recognizes(self, text: str) -> bool:
        return not compact.read_prompt(text) and bool(_OWN_WORDS.search(text))

    def adopt(self, problem: Problem, events: Iterable[Event]) -> list[Event]:
        events = list(events)
        if any(getattr(event, "path", ()) is None for event in events):  # Give it ids and paths.
            events = list(compact.read(problem, compact.write(problem, events)))
        return compact.settle_order(events)

    def tokenizer(self) -> PreTrainedTokenizerBase:
        # A comma must not take the space that starts a verdict.
        pattern = "|".join(
            ", (?!equal|unequal)" if token == ", " else re.escape(token)
            for token in sorted(_TOKENS, key=len, reverse=True)
        )
        return word_tokenizer(_TOKENS, pattern)


def _read_line(problem: Problem, line: str) -> Event:
    if GOAL in line:
        # Sampling stops at these words, and may stop in the middle of a token.
        if match := _GOAL_LINE.match(line):
            return Outcome((int(match[1]),), True, misstated(int(match[2]), problem))
        return Garbled(line, claims_goal=True)
    if match := _STATE_LINE.fullmatch(line):
        path = tuple(read_step(s.strip("'")) for s in match[3].split(", ")) if match[3] else ()
        return Visit(_numbers(match[2]), path, misstated(int(match[1]), problem))
    if match := _MOVE_LINE.fullmatch(line):
        return Select(match[1])
    if match := _EXPLORE_LINE.fullmatch(line):
        return Explore(read_step(match[1]), _numbers(match[2]))
    if match := _DEAD_END_LINE.fullmatch(line):
        return Outcome((int(match[1]),), False, misstated(int(match[2]), problem))
    if match := _GENERATE_LINE.fullmatch(line):
        wrong = misstated(int(match[2]), problem)
        return Generate(match[1], _numbers(match[3]), read_step(match[4]), wrong)
    if match := _OPTIMAL_LINE.fullmatch(line):
        return Generate(None, _numbers(match[2]), read_step(match[3]))
    if line.startswith(_EXPLORE):  # A garbled step still spends budget.
        return Explore(Unreadable(line), ())
    return GiveUp() if line == _GIVE_UP else Garbled(line)


def _numbers(text: str) -> Numbers:
    return tuple(map(int, text.split(", ")))


def read_step(text: str) -> Step | str:
    if not (match := _STEP.fullmatch(text)):
        return Unreadable(text)
    return Step(int(match[1]), match[2], int(match[3]), int(match[4]))
