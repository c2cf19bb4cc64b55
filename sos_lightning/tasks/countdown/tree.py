"""A trace as the tree that it searched."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from sos_lightning.tasks.countdown import dialects
from sos_lightning.tasks.countdown.events import Explore, Garbled, GiveUp, Move, Outcome, State
from sos_lightning.tasks.countdown.problem import MAX_NUMBERS, Problem
from sos_lightning.tasks.countdown.steps import Numbers, Step, solves
from sos_lightning.tasks.countdown.verifier import Replay

_MAX_QUOTED = 60


@dataclass
class Branch:
    """A step, which stands under the state it was tried on; or a slip that is no step."""

    label: str
    order: int | None = None
    """A step's place among the explored steps, from 1."""
    leaves: Numbers = ()
    outcome: str | None = None
    mistakes: list[str] = field(default_factory=list)
    wins: bool = False
    children: list[Branch] = field(default_factory=list)

    def add(self, child: Branch) -> Branch:
        self.children.append(child)
        return child


@dataclass
class Tree:
    root: Branch
    ending: str | None
    """Why it stops, if the search gave up or the tree was cut short."""


def build_tree(problem: Problem, trace: str, most_events: int | None = None) -> Tree:
    """The search up to its first goal claim."""
    root = Branch(f"{problem.target} from {list(problem.nums)}")
    branches: dict[tuple[Step | str, ...], Branch] = {(): root}
    path: tuple[Step | str, ...] = ()
    here = last = root
    ending = None

    replay, events = Replay(problem), dialects.read(trace, problem)
    for event in islice(events, most_events):
        slip = replay.check(event)
        if isinstance(event, Move):
            continue
        if isinstance(event, State):
            # No legal path is longer than this, and the indentation must not grow without end.
            path = event.path[:MAX_NUMBERS]
            if slip == "exploration" or path not in branches:
                here = last = root.add(Branch(f"moved to {list(event.nums)}"))
            else:
                here = last = branches[path]
        elif isinstance(event, Explore):
            leaves = event.nums if len(event.nums) > 1 else ()
            last = here.add(Branch(_quote(str(event.step)), replay.explored, leaves))
            branches[(*path, event.step)] = last
        elif isinstance(event, Outcome):
            last.outcome = "goal claimed" if event.goal else "dead end"
        elif isinstance(event, Garbled):
            last = here.add(Branch(f'"{_quote(event.text)}"'))
        elif isinstance(event, GiveUp):
            ending = "gave up"
        if slip and slip not in last.mistakes:
            last.mistakes.append(slip)
        if replay.finished:
            break
    if not replay.finished and next(events, None):
        ending = "the rest is not shown"

    if solves(problem, replay.chain):
        for depth in range(1, len(replay.chain) + 1):
            if branch := branches.get(replay.chain[:depth]):
                branch.wins = True
                branch.outcome = branch.outcome and branch.outcome.removesuffix(" claimed")
    return Tree(root, ending)


def show_tree(problem: Problem, trace: str) -> str:
    """The tree in ASCII. `*` marks the winning chain, and `!` a mistake with its kind."""
    tree = build_tree(problem, trace)
    return "\n".join([*_lines(tree.root, "", ""), *([tree.ending] if tree.ending else [])])


def _lines(branch: Branch, lead: str, indent: str) -> Iterator[str]:
    order = f"{branch.order}. " if branch.order else ""
    leaves = f" -> {list(branch.leaves)}" if branch.leaves else ""
    notes = [branch.outcome, *(f"! {kind}" for kind in branch.mistakes), "*" * branch.wins]
    yield "  ".join([lead + order + branch.label + leaves, *filter(None, notes)])
    for child in branch.children:
        if child is branch.children[-1]:
            yield from _lines(child, indent + "`- ", indent + "   ")
        else:
            yield from _lines(child, indent + "|- ", indent + "|  ")


def _quote(text: str) -> str:
    """A model's text, made safe for a terminal."""
    shown = ascii(text[:_MAX_QUOTED])[1:-1]
    return shown + "..." if len(text) > _MAX_QUOTED else shown
