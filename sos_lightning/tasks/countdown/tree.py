"""Draw a trace as the tree that it searched."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from sos_lightning.tasks.countdown import dialects
from sos_lightning.tasks.countdown.events import Explore, Garbled, GiveUp, Move, Outcome, State
from sos_lightning.tasks.countdown.problem import MAX_NUMBERS, Problem
from sos_lightning.tasks.countdown.steps import Step, solves
from sos_lightning.tasks.countdown.verifier import Replay

_MAX_QUOTED = 60


@dataclass
class _Branch:
    label: str
    notes: list[str] = field(default_factory=list)
    children: list[_Branch] = field(default_factory=list)
    wins: bool = False

    def add(self, label: str) -> _Branch:
        self.children.append(_Branch(label))
        return self.children[-1]


def show_tree(problem: Problem, trace: str) -> str:
    """The search up to its first goal claim, in ASCII.

    Steps are numbered in the order they were explored, and stand under the state they were tried
    on. `*` marks the winning chain, and `!` a mistake with its kind.
    """
    root = _Branch(f"{problem.target} from {list(problem.nums)}")
    branches: dict[tuple[Step | str, ...], _Branch] = {(): root}
    path: tuple[Step | str, ...] = ()
    here = last = root
    ending = []

    replay = Replay(problem)
    for event in dialects.read(trace, problem):
        slip = replay.check(event)
        if isinstance(event, Move):
            continue
        if isinstance(event, State):
            # No legal path is longer than this, and the indentation must not grow without end.
            path = event.path[:MAX_NUMBERS]
            if slip == "exploration" or path not in branches:
                here = last = root.add(f"moved to {list(event.nums)}")
            else:
                here = last = branches[path]
        elif isinstance(event, Explore):
            left = f" -> {list(event.nums)}" if len(event.nums) > 1 else ""
            last = here.add(f"{replay.explored}. {_quote(str(event.step))}{left}")
            branches[(*path, event.step)] = last
        elif isinstance(event, Outcome):
            last.notes.append("goal claimed" if event.goal else "dead end")
        elif isinstance(event, Garbled):
            last = here.add(f'"{_quote(event.text)}"')
        elif isinstance(event, GiveUp):
            ending = ["gave up"]
        if slip and f"! {slip}" not in last.notes:
            last.notes.append(f"! {slip}")
        if replay.finished:
            break

    if solves(problem, replay.chain):
        for depth in range(1, len(replay.chain) + 1):
            if branch := branches.get(replay.chain[:depth]):
                branch.wins = True
                branch.notes = [note.removesuffix(" claimed") for note in branch.notes]
    return "\n".join([*_lines(root, "", ""), *ending])


def _lines(branch: _Branch, lead: str, indent: str) -> Iterator[str]:
    yield "  ".join([lead + branch.label, *branch.notes, *(["*"] if branch.wins else [])])
    for child in branch.children:
        if child is branch.children[-1]:
            yield from _lines(child, indent + "`- ", indent + "   ")
        else:
            yield from _lines(child, indent + "|- ", indent + "|  ")


def _quote(text: str) -> str:
    """A model's text, made safe for a terminal."""
    shown = ascii(text[:_MAX_QUOTED])[1:-1]
    return shown + "..." if len(text) > _MAX_QUOTED else shown
