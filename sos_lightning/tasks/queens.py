"""Queens on a board with blocked cells. A state is the queens so far, and a move adds a row's."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from random import Random

from sos_lightning.errors import require
from sos_lightning.tasks.search import Puzzle

Cell = tuple[int, int]
Cells = tuple[Cell, ...]


class Queens(Puzzle):
    """`size` queens, of which none attacks another. A problem is the `blocked` cells."""

    def __init__(self, size: int = 7, blocked: int = 12) -> None:
        require(size in range(4, 10), f"size must be from 4 to 9, not {size!r}")
        most = size * size // 3
        require(blocked in range(1, most + 1), f"blocked must be from 1 to {most}, not {blocked!r}")
        self.size, self.blocked = size, blocked
        self.cells = {f"{row},{col}": (row, col) for row, col in product(range(size), repeat=2)}

    def draw(self, rng: Random) -> Cells:
        blocked = tuple(sorted(rng.sample([*self.cells.values()], self.blocked)))
        return blocked if self.solve(blocked) else self.draw(rng)

    def start(self, problem: Cells) -> Cells:
        return ()

    def moves(self, problem: Cells, state: Cells) -> Iterator[tuple[str, Cells]]:
        row = len(state)
        for column in range(self.size if row < self.size else 0):
            is_safe = all(abs(column - other) not in (0, row - above) for above, other in state)
            if is_safe and (row, column) not in problem:
                yield f"{row},{column}", (*state, (row, column))

    def is_goal(self, problem: Cells, state: Cells) -> bool:
        return len(state) == self.size

    def solve(self, problem: Cells) -> tuple[str, ...] | None:
        found = next(filter(set(problem).isdisjoint, self._placements), ())
        return tuple(f"{row},{column}" for row, column in found) or None

    @cached_property
    def _placements(self) -> list[Cells]:
        """Every solution of the free board."""
        states: list[Cells] = [()]
        for _ in range(self.size):
            states = [after for state in states for _, after in self.moves((), state)]
        return states

    def spell_state(self, state: Cells) -> str:
        return " ".join(f"{row},{column}" for row, column in state) or "none"

    def read_state(self, text: str) -> Cells:
        return () if text == "none" else tuple(self.cells[word] for word in text.split())

    def spell_problem(self, problem: Cells) -> str:
        return " ".join(f"x{row},{column}" for row, column in problem)

    def read_problem(self, text: str) -> Cells:
        words, last = set(text.split()), self.size - 1
        require(
            words and words <= {f"x{cell}" for cell in self.cells},
            f"a problem lists its blocked cells, each from x0,0 to x{last},{last}",
        )
        return tuple(sorted(self.cells[word[1:]] for word in words))

    def words(self) -> list[str]:
        return ["none", *self.cells, *(f"x{cell}" for cell in self.cells)]

    def picture(self, problem: Cells, state: Cells) -> str:
        signs, sides = dict.fromkeys(problem, "x") | dict.fromkeys(state, "Q"), range(self.size)
        return "\n".join(" ".join(signs.get((row, col), ".") for col in sides) for row in sides)
