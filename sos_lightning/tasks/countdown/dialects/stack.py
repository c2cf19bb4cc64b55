"""The text of a depth-first search, in which each step names the level of the stack that it is on.

    47 from 42 61 66 ; @3 66 42 - 24 61 47 @3 61 42 - 19 66 47 @2 66 19 - 47 47 goal

`@3` is the latest state with three numbers. The operands, the operator and the result follow, then
the numbers that the step left alone, and the target: without it at hand, a small model is slow to
find out that it matters. `@` names any other state, by its numbers.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from sos_lightning.errors import require
from sos_lightning.tasks.countdown.dialects.base import (
    CountdownDialect,
    misstated,
    stated_target,
    within_limits,
)
from sos_lightning.tasks.countdown.dialects.numbers import (
    NUMBER,
    NUMBER_WORDS,
    read_numbers,
    spell,
    spell_one,
)
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import OPERATORS, Numbers, Step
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
from sos_lightning.tasks.search.tokenizer import UNKNOWN

TOP = 6
LEVELS = tuple(f"@{count}" for count in range(2, TOP + 1))

_LEAD = rf"(?:@[2-{TOP}]?|goal|fail)"  # A phrase starts with one of these words.
_PHRASES = re.compile(rf"(?<![^ ])({_LEAD}) ")
_PROMPT = re.compile(rf"({NUMBER})from ({NUMBER}{{1,12}}); ")
_STEP = re.compile(rf"({NUMBER}{{2}})([-+*/]) ({NUMBER}{{2,12}})")
_STATE = re.compile(rf"{NUMBER}{{1,12}}")


class Stack(CountdownDialect):
    words = (*NUMBER_WORDS, *OPERATORS, *LEVELS, "from", ";", "@", "goal", "fail", UNKNOWN)
    steps = re.compile(rf"(?<!\S)@[2-{TOP}](?!\S)(?:\s+(?!{_LEAD}(?!\S))\S+)*")
    choices = re.compile(rf"(?<!\S)@[2-{TOP}] {NUMBER}{{2}}[-+*/]")

    def write(self, problem: Problem, events: Iterable[Event]) -> str:
        require(
            len(problem.nums) <= TOP,
            f"the stack dialect has marks for at most {TOP} numbers: the pairs dialect takes more",
        )
        phrases: list[str] = []
        here, latest = problem.nums, dict[int, Numbers]()
        ending = spell_one(problem.target)
        for event in events:
            if isinstance(event, Visit):
                here = tuple(event.state)
                if not phrases:
                    phrases.append(
                        f"{spell_one(stated_target(event, problem))} from {spell(here)} ;"
                    )
                elif here != latest.get(len(here)):
                    phrases.append(f"@ {spell(here)}")
                latest[len(here)] = here
            elif type(event) is Select or type(event) is Generate:
                continue
            elif type(event) is Explore:
                if isinstance(event.move, str):
                    phrases.append(f"{LEVELS[0]} {UNKNOWN}")
                    continue
                latest[len(event.state)] = event.state
                words, rest = _spell_step(event.move), list(event.state)
                if (result := event.move.result) in rest:  # the last copy of it
                    del rest[-1 - rest[::-1].index(result)]
                phrases.append(" ".join([f"@{len(here)}", words, *map(spell_one, rest), ending]))
            elif type(event) is Outcome:
                if event.goal:
                    phrases.append("goal")
            elif type(event) is Garbled:
                phrases.append(f"@ {UNKNOWN} goal" if event.claims_goal else f"@ {UNKNOWN}")
            else:
                phrases.append("fail")
        return " ".join(phrases)

    def read(self, problem: Problem, text: str) -> Iterator[Event]:
        text, here = " ".join(text.split()) + " ", problem.nums
        if prompt := _PROMPT.match(text):
            stated, text = _stated(prompt), text[prompt.end() :]
            # No visit has a path, so the verifier works out the paths of this trace.
            yield Visit(here := stated.nums, None, misstated(stated.target, problem))
        latest, landed, wrong = {len(here): here}, here, None
        head, *parts = _PHRASES.split(text)
        if head:
            yield Garbled(head.strip())
        leads = parts[::2]
        for lead, rest, following in zip(leads, parts[1::2], [*leads[1:], None], strict=False):
            if lead in LEVELS:
                if (state := latest.get(int(lead[1]), ())) != here:
                    yield Visit(here := state)
                move, landed, target = _step(rest)
                if (
                    following is None and len(landed) < int(lead[1]) - 1
                ):  # The text stops within it.
                    move, landed = Unreadable(rest.strip()), ()
                latest[len(landed)], wrong = landed, misstated(target, problem)
                yield Explore(move, landed)
                if len(landed) > 1:
                    yield Visit(here := landed, None, wrong)
                elif landed and following != "goal":
                    yield Outcome(landed, False, wrong)
            elif lead == "@" and _STATE.fullmatch(rest):
                yield Visit(here := read_numbers(rest))
                latest[len(here)] = here
            else:
                if lead == "goal" and len(landed) == 1:
                    yield Outcome(landed, True, wrong)
                elif lead != "@":
                    yield Garbled(lead, claims_goal=True) if lead == "goal" else GiveUp()
                if rest or lead == "@":
                    yield Garbled(rest.strip())

    def still_open(self, response: str) -> str:
        steps, path = list(self.steps.finditer(response)), list[str]()
        for step in steps[:-1]:  # each leaves those on as few numbers as its own, or fewer
            path = [*(text for text in path if int(text[1]) > int(step[0][1])), step[0]]
        return " ".join([*path, response[steps[-1].start() if steps else 0 :]])

    def stated_problem(self, text: str) -> Problem | None:
        found = _PROMPT.match(" ".join(text[:1000].split()) + " ")
        return within_limits(_stated(found)) if found else None

    def recognizes(self, text: str) -> bool:
        return (text.startswith(LEVELS) and text[2:4] != " #") or super().recognizes(text)


def _stated(prompt: re.Match[str]) -> Problem:
    return Problem(read_numbers(prompt[2]), read_numbers(prompt[1])[0])


@lru_cache(maxsize=1 << 16)
def _spell_step(step: Step) -> str:
    left, operator, right, result = step
    return f"{spell_one(left)} {spell_one(right)} {operator} {spell_one(result)}"


@lru_cache(maxsize=1 << 16)
def _step(words: str) -> tuple[Step | str, Numbers, int]:
    """A step, the numbers that it says it leaves, and the target that it restates."""
    if not (found := _STEP.fullmatch(words)):
        return Unreadable(words.strip()), (), 0
    (left, right), (result, *rest, target) = read_numbers(found[1]), read_numbers(found[3])
    return Step(left, found[2], right, result), (*rest, result), target
