"""Sokoban. A state is the player's cell and the boxes', and a move is U, D, L or R."""

from collections.abc import Iterable, Iterator
from itertools import product
from random import Random
from typing import NamedTuple

from sos_lightning.errors import require
from sos_lightning.tasks.search import Puzzle

Cell = tuple[int, int]
State = tuple[Cell, frozenset[Cell]]
DIRECTIONS = {"U": (-1, 0), "D": (1, 0), "L": (0, -1), "R": (0, 1)}


class Room(NamedTuple):
    walls: frozenset[Cell]
    goals: frozenset[Cell]
    start: State


class Sokoban(Puzzle):
    """Push each box onto a goal, in a room of `size` by `size`. Nothing can be pulled."""

    budget = 60
    consistent_heuristic = True

    def __init__(self, size: int = 5, boxes: int = 2, walls: int = 3) -> None:
        require(size in range(4, 9), f"size must be from 4 to 8, not {size!r}")
        require(boxes in range(1, 4), f"boxes must be from 1 to 3, not {boxes!r}")
        require(walls in range(size + 1), f"walls must be from 0 to {size}, not {walls!r}")
        self.size, self.boxes, self.walls = size, boxes, walls
        self.cells = {f"{row},{col}": (row, col) for row, col in product(range(size), repeat=2)}

    def draw(self, rng: Random) -> Room:
        """The player walks away from a solved room, and pulls whichever box is behind it."""
        while True:
            player, *cells = rng.sample([*self.cells.values()], 1 + self.boxes + self.walls)
            boxes = goals = frozenset(cells[: self.boxes])
            walls = frozenset(cells[self.boxes :])
            for down, right in rng.choices([*DIRECTIONS.values()], k=6 * self.size):
                row, column = player
                ahead, behind = (row + down, column + right), (row - down, column - right)
                if self._is_floor(ahead, walls) and ahead not in boxes:
                    boxes = boxes - {behind} | {player} if behind in boxes else boxes
                    player = ahead
            if boxes.isdisjoint(goals):
                return Room(walls, goals, (player, boxes))

    def start(self, problem: Room) -> State:
        return problem.start

    def moves(self, problem: Room, state: State) -> Iterator[tuple[str, State]]:
        (row, column), boxes = state
        for move, (down, right) in DIRECTIONS.items():
            ahead, beyond = (row + down, column + right), (row + 2 * down, column + 2 * right)
            if ahead in boxes:
                if self._is_floor(beyond, problem.walls) and beyond not in boxes:
                    yield move, (ahead, boxes - {ahead} | {beyond})
            elif self._is_floor(ahead, problem.walls):
                yield move, (ahead, boxes)

    def _is_floor(self, cell: Cell, walls: frozenset[Cell]) -> bool:
        return 0 <= cell[0] < self.size and 0 <= cell[1] < self.size and cell not in walls

    def is_goal(self, problem: Room, state: State) -> bool:
        return state[1] == problem.goals

    def heuristic(self, problem: Room, state: State) -> int:
        """Each box's distance from the nearest goal."""
        return sum(min(abs(a - c) + abs(b - d) for c, d in problem.goals) for a, b in state[1])

    def spell_state(self, state: State) -> str:
        return " ".join([*_words("P", [state[0]]), *_words("B", state[1])])

    def read_state(self, text: str) -> State:
        players, boxes = self._marked(text, "PB")
        require(len(players) == 1, "a room has one player")
        return min(players), boxes

    def spell_problem(self, problem: Room) -> str:
        fixed = [*_words("#", problem.walls), *_words("G", problem.goals)]
        return " ".join([*fixed, self.spell_state(problem.start)])

    def read_problem(self, text: str) -> Room:
        walls, goals, players, boxes = self._marked(text, "#GPB")
        require(len(players) == 1, "a room has one player")
        require(len(boxes) == len(goals) > 0, "a room has boxes, and a goal for each")
        require(
            walls.isdisjoint(goals | players | boxes) and players.isdisjoint(boxes),
            "nothing shares a wall's cell, and the player stands on no box",
        )
        return Room(walls, goals, (min(players), boxes))

    def _marked(self, text: str, marks: str) -> list[frozenset[Cell]]:
        words, last = text.split(), self.size - 1
        require(
            all(word[0] in marks and word[1:] in self.cells for word in words),
            f"each word is one of {' '.join(marks)} with a cell, from 0,0 to {last},{last}",
        )
        return [frozenset(self.cells[w[1:]] for w in words if w[0] == mark) for mark in marks]

    def words(self) -> list[str]:
        return [*DIRECTIONS, *(mark + cell for mark in "#GPB" for cell in self.cells)]

    def picture(self, problem: Room, state: State) -> str:
        """In the usual signs: `@` the player, `$` a box, `.` a goal, and `+` and `*` on one."""
        (player, boxes), goals, sides = state, problem.goals, range(self.size)
        signs = dict.fromkeys(problem.walls, "#") | dict.fromkeys(goals, ".")
        signs |= {box: "$*"[box in goals] for box in boxes} | {player: "@+"[player in goals]}
        return "\n".join(" ".join(signs.get((row, col), "-") for col in sides) for row in sides)


def _words(mark: str, cells: Iterable[Cell]) -> list[str]:
    return [f"{mark}{row},{column}" for row, column in sorted(cells)]
