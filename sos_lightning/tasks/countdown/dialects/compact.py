"""The compact text: space-separated words, one token each.

    47 : 42 61 66 ; 66 - 42 24 @ 61 24 61 - 24 37 47 dead @ 42 61 66 61 - 42 19 @ 66 19 ...

It leaves out whatever follows from the rest: ids, moves, paths and the numbers that a step
leaves. Reading puts them back, by keeping track of the states that have been generated.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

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
from sos_lightning.tasks.countdown.dialects.pairs import Pairs
from sos_lightning.tasks.countdown.dialects.stack import Stack
from sos_lightning.tasks.countdown.problem import MAX_NUMBERS, Problem
from sos_lightning.tasks.countdown.steps import OPERATORS, Numbers, Step
from sos_lightning.tasks.search.events import (
    ROOT,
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

WORDS = (*NUMBER_WORDS, *OPERATORS, ":", ";", "@", "goal", "dead", "fail", UNKNOWN)

_PROMPT = re.compile(rf"({NUMBER}): ({NUMBER}{{1,12}});(?: |\Z)")
_PHRASE = re.compile(
    rf"(?<![^ ])(?<!_ )(?:({NUMBER}[-+*/] {NUMBER}{NUMBER})(?:({NUMBER})(goal|dead) )?"
    rf"|@ ((?:{NUMBER}(?![-+*/] )){{1,12}})|fail )"
)


class Compact(CountdownDialect):
    words = WORDS
    steps = re.compile(r"(?<!\S)[-+*/](?!\S)(?:\s+(?:\d+_\s+)*\d+(?!\S)){0,2}")
    choices = re.compile(r"(?<!\S)(?:\d+_ ){0,19}\d+ [-+*/] (?:\d+_ ){0,19}\d+")

    def write(self, problem: Problem, events: Iterable[Event]) -> str:
        return write(problem, events)

    def read(self, problem: Problem, text: str) -> Iterator[Event]:
        return read(problem, text)

    def stated_problem(self, text: str) -> Problem | None:
        found = read_prompt(" ".join(text[:1000].split()))
        return within_limits(found[0]) if found else None

    def recognizes(self, text: str) -> bool:
        """It has no words of its own, and a response may come without its prompt."""
        return not (Stack().recognizes(text) or Pairs().recognizes(text))


def write(problem: Problem, events: Iterable[Event]) -> str:
    words: list[str] = []
    for event in events:
        if isinstance(event, Visit):
            nums = spell(tuple(event.state))
            if words:
                words.append(f"@ {nums}")
            else:
                words.append(f"{spell_one(stated_target(event, problem))} : {nums} ;")
        elif type(event) is Select or type(event) is Generate:
            continue
        elif type(event) is Explore:
            words.append(_spell_step(event.move))
        elif type(event) is Outcome:
            target = spell_one(stated_target(event, problem))
            words.append(f"{target} {'goal' if event.goal else 'dead'}")
        elif type(event) is Garbled:
            words.append(f"{UNKNOWN} goal" if event.claims_goal else UNKNOWN)
        else:
            words.append("fail")
    return " ".join(words)


def read(problem: Problem, text: str) -> Iterator[Event]:
    text = " ".join(text.split()) + " "
    nums, position = problem.nums, 0
    if prompt := read_prompt(text):
        stated, position = prompt
        nums = stated.nums
        yield Visit(nums, (), misstated(stated.target, problem))
    node = _Node(ROOT, (), legal=True)
    nodes = _Nodes()
    nodes.add(problem.nums, node)

    for match in _PHRASE.finditer(text, position):
        if match.start() > position:
            yield from _garbled(text[position : match.start()])
        position = match.end()
        step_words, target_words, outcome, state_words = match.groups()
        if step_words:
            step = _step(step_words)
            rest = step.apply(nums)
            yield Explore(step, rest)
            child = node.child(step, nums, counted=not outcome)
            if len(child.path) <= MAX_NUMBERS:  # Only slips go deeper, and could go on for ever.
                nodes.add(rest, child)
            if outcome:
                wrong = misstated(read_numbers(target_words)[0], problem)
                yield Outcome((step.result,), outcome == "goal", wrong)
            else:
                yield Generate(child.id, rest, step)
        elif state_words:
            nums = read_numbers(state_words)
            node = nodes.visit(nums) or _Node(str(position), (), legal=False)
            yield Select(node.id)
            yield Visit(nums, node.path)
        else:
            yield GiveUp()
    yield from _garbled(text[position:])


def settle_order(events: Iterable[Event]) -> list[Event]:
    """List each generated state's numbers in the order that its first visit gives them.

    A step does not say which copy of a repeated number it takes, so `read` assumes the first.
    """
    settled = list(events)
    unvisited: dict[str | None, tuple[Explore | Generate, ...]] = {}
    for before, event in pairwise(settled):
        if isinstance(before, Explore) and isinstance(event, Generate):
            unvisited[event.node] = before, event
        elif isinstance(before, Select) and isinstance(event, Visit):
            for earlier in unvisited.pop(before.node, ()):
                earlier.state = event.state
    return settled


def read_prompt(text: str) -> tuple[Problem, int] | None:
    """What the prompt states, and where the response starts."""
    match = _PROMPT.match(text)
    return match and (Problem(read_numbers(match[2]), read_numbers(match[1])[0]), match.end())


@dataclass(slots=True)
class _Node:
    id: str
    path: tuple[Step, ...]
    legal: bool
    children: int = 0

    def child(self, step: Step, nums: Numbers, counted: bool) -> _Node:
        legal = self.legal and step.is_correct() and step.is_available(nums)
        child = _Node(f"{self.id},{self.children}", (*self.path, step), legal)
        self.children += counted
        return child


class _Nodes:
    """The generated states, found by their numbers in any order.

    Of several with the same numbers, a visit means the oldest that is still unvisited, or else
    the one visited last. That is right for a queue and for a stack. A state that was reached
    legally always wins over one that a slip happened to give.
    """

    def __init__(self) -> None:
        self._unvisited: dict[Numbers, deque[_Node]] = {}
        self._fallback: dict[Numbers, _Node] = {}

    def add(self, nums: Numbers, node: _Node) -> None:
        key = tuple(sorted(nums))
        if node.legal:
            self._unvisited.setdefault(key, deque()).append(node)
        elif key not in self._unvisited:
            self._fallback[key] = node

    def visit(self, nums: Numbers) -> _Node | None:
        key = tuple(sorted(nums))
        if unvisited := self._unvisited.get(key):
            self._fallback[key] = unvisited.popleft()
        return self._fallback.get(key)


def _garbled(text: str) -> Iterator[Event]:
    words = text.split()
    if claims_goal := "goal" in words:
        words = words[: words.index("goal") + 1]
    # A garbled step still spends budget.
    steps = [Explore(Unreadable(word), ()) for word in words if word in OPERATORS]
    if steps:
        steps[0].move = Unreadable(" ".join(words))
    yield from steps
    if claims_goal or (words and not steps):
        yield Garbled(" ".join(words), claims_goal)


@lru_cache(maxsize=1 << 16)
def _spell_step(step: Step | str) -> str:
    if isinstance(step, str):
        return f"{UNKNOWN} + {UNKNOWN}"
    left, right, result = map(spell_one, (step.left, step.right, step.result))
    return f"{left} {step.operator} {right} {result}"


@lru_cache(maxsize=1 << 16)
def _step(words: str) -> Step:
    operator = next(operator for operator in OPERATORS if operator in words)
    left, right, result = read_numbers(words.replace(operator, ""))
    return Step(left, operator, right, result)
