"""A trace as the tree that it searched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

from sos_lightning.tasks.search.events import Event, Explore, Garbled, Outcome, Visit
from sos_lightning.tasks.search.loading import puzzle_of
from sos_lightning.tasks.search.tokenizer import END_OF_TEXT
from sos_lightning.tasks.search.verifier import Replay, spelled
from sos_lightning.tasks.task import Row

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle

_MAX_QUOTED = 60
MOST_UNFOLDED = 250  # steps that a terminal shows whole
_ENDINGS = {
    "false goal": "claimed a goal that it had not reached",
    "gave up": "gave up",
    "step budget": "went past the budget of steps",
    "token limit": "cut off by the token limit",
    "ended": "stopped with no solution",
}


@dataclass
class Branch:
    """A step, which stands under the state it was tried on; or a slip that is no step."""

    label: str
    order: int | None = None
    """A step's place among the explored steps, from 1."""
    leaves: str = ""
    """The state that it leads to, unless that is a goal or a dead end."""
    outcome: str | None = None
    mistakes: list[str] = field(default_factory=list)
    wins: bool = False
    children: list[Branch] = field(default_factory=list)
    cell: tuple[int, int] | None = None
    """The state, if the puzzle has a grid."""
    picture: str | None = None
    """Or else the state's picture, if the puzzle has one and the state was reached legally."""

    def add(self, child: Branch) -> Branch:
        self.children.append(child)
        return child

    def with_all_below(self) -> Iterator[Branch]:
        waiting = [self]
        while waiting:
            yield (branch := waiting.pop())
            waiting += branch.children


@dataclass
class Tree:
    root: Branch
    ending: str | None
    """Why it stops, if it shows no solution."""
    grid: Sequence[str] | None = None

    @property
    def title(self) -> str:
        return self.root.label

    @property
    def picture(self) -> str | None:
        return self.root.picture

    def branches(self) -> Iterator[Branch]:
        return self.root.with_all_below()

    def fold(self, after: int = 0) -> None:
        """Past step `after`, a branch that does not win only says how much lies below it."""
        waiting = list(self.root.children)
        while waiting:
            branch = waiting.pop()
            if branch.children and not branch.wins and (branch.order or 0) > after:
                below = [each for child in branch.children for each in child.with_all_below()]
                steps, slips = (
                    sum(bool(b.order) for b in below),
                    sum(bool(b.mistakes) for b in below),
                )
                branch.outcome = f"{steps:,} more below" + f", {slips:,} wrong" * bool(slips)
                branch.children = []
            waiting += branch.children


def view(line: Row, most_steps: int | None = None) -> Tree:
    """The tree of a line that `evaluate` wrote."""
    puzzle, trace = puzzle_of(line), line["trace"]
    problem = puzzle.problem(line)
    # Older lines do not say so, but a trace that ended by itself has its end token.
    truncated = line.get("truncated", not trace.rstrip().endswith(END_OF_TEXT))
    events = puzzle.dialects.read(problem, trace, line.get("dialect"))
    tree = build_tree(puzzle, problem, events, most_steps, truncated)
    if line.get("stopped") == "step budget" or (tree.ending is None and not line["solved"]):
        tree.ending = _ENDINGS["step budget"]
    return tree


def build_tree(
    puzzle: Puzzle,
    problem: Any,
    events: Iterable[Event],
    most_steps: int | None = None,
    truncated: bool = False,
) -> Tree:
    """The search up to its first goal claim. If it is `truncated`, its last event may be a stub."""
    grid, replay = puzzle.grid(problem), Replay(puzzle, problem)

    def placed(branch: Branch, state: Any, legal: bool) -> Branch:
        if grid:
            branch.cell = state
        elif legal:
            branch.picture = puzzle.picture(problem, state)
        return branch

    here = last = root = placed(Branch(puzzle.title(problem)), replay.state, True)
    branches: dict[tuple[Any, ...], Branch] = {(): root}
    slipped: dict[Any, Branch] = {}  # by state: no legal path leads to one after a slip
    path: tuple[Any, ...] = ()
    ending = _ENDINGS["token limit" if truncated else "ended"]
    # Steps come with a few events each, but visits and slips could go on without any.
    listed = list(islice(events, most_steps and 10 * most_steps + 1))
    for place, event in enumerate(listed, 1):
        slip = replay.check(event)
        if most_steps and (replay.explored > most_steps or place > 10 * most_steps):
            return Tree(root, "the rest is not shown", grid)
        if slip and truncated and place == len(listed) and not replay.finished:
            break
        if isinstance(event, Visit):
            # No legal path is longer than this, and the indentation must not grow without end.
            path = spelled(puzzle, replay.path[: puzzle.longest_path])
            if slip == "exploration" or (path not in branches and event.path is not None):
                moved = Branch(f"moved to {_shown(puzzle, event.state)}")
                here = last = root.add(placed(moved, event.state, False))
            else:
                here = last = branches.get(path) or slipped.get(puzzle.canonical(event.state), last)
        elif isinstance(event, Explore):
            (move,) = spelled(puzzle, [event.move])
            last = here.add(Branch(_quote(move), replay.explored))
            if slip != "formatting":
                last.leaves = _shown(puzzle, event.state)
                slipped[puzzle.canonical(event.state)] = last
                placed(last, event.state, slip is None and here.picture is not None)
            branches[(*path, move)] = last
        elif isinstance(event, Outcome):
            last.outcome, last.leaves = "goal claimed" if event.goal else "dead end", ""
        elif isinstance(event, Garbled):
            last = here.add(Branch(f'"{_quote(event.text)}"'))
        elif replay.gave_up:
            ending = _ENDINGS["gave up"]
        if slip and slip not in last.mistakes:
            last.mistakes.append(slip)
        if replay.finished:
            ending = _ENDINGS["false goal"]
            break

    if not replay.solved():
        return Tree(root, ending, grid)
    chain = spelled(puzzle, replay.chain)
    for depth in range(1, len(chain) + 1):
        if branch := branches.get(chain[:depth]):
            branch.wins = True
            branch.outcome = branch.outcome and branch.outcome.removesuffix(" claimed")
    return Tree(root, None, grid)


def show_tree(tree: Tree) -> str:
    """The tree in ASCII. `*` marks the winning chain, and `!` a mistake with its kind."""
    lines, waiting = [], [(tree.root, "", "")]
    while waiting:
        branch, lead, indent = waiting.pop()
        order = f"{branch.order}. " if branch.order else ""
        leaves = f" -> {branch.leaves}" if branch.leaves else ""
        notes = [branch.outcome, *(f"! {kind}" for kind in branch.mistakes), "*" * branch.wins]
        lines.append("  ".join([lead + order + branch.label + leaves, *filter(None, notes)]))
        for place, child in enumerate(reversed(branch.children)):
            fork, stem = ("|- ", "|  ") if place else ("`- ", "   ")
            waiting.append((child, indent + fork, indent + stem))
    return "\n".join(lines)


def show_grid(tree: Tree) -> str:
    """The grid with each free cell's place in the search, and `*` on the winning path."""
    cells = [[f"{mark:>3} " for mark in row] for row in tree.grid or ()]
    steps = [branch for branch in tree.branches() if branch.order and branch.cell]
    for branch in sorted(steps, key=lambda step: (step.wins, -(step.order or 0))):
        row, column = branch.cell or (0, 0)
        if tree.grid and "".join(tree.grid[row : row + 1])[column : column + 1] == ".":
            cells[row][column] = f"{branch.order:>3}{'*' if branch.wins else ' '}"
    return "\n".join("".join(row).rstrip() for row in cells)


def _shown(puzzle: Puzzle, state: Any) -> str:
    return _quote(puzzle.show_state(state))


def _quote(text: str) -> str:
    """A model's text, made safe for a terminal."""
    shown = ascii(text[:_MAX_QUOTED])[1:-1]
    return shown + "..." if len(text) > _MAX_QUOTED else shown
