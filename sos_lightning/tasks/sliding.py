"""The sliding puzzle. A state is its tiles row by row, and a move is the tile that slides."""

from collections.abc import Iterator
from random import Random

from sos_lightning.errors import require
from sos_lightning.tasks.search import Puzzle

Tiles = tuple[str, ...]
Problem = tuple[Tiles, Tiles]  # the start and the goal
GAP = "_"


class Sliding(Puzzle):
    """`size` by `size`, from any arrangement to one that is at most `scramble` moves away."""

    budget = 60
    consistent_heuristic = True

    def __init__(self, size: int = 3, scramble: int = 10) -> None:
        require(size in (2, 3, 4), f"size must be 2, 3 or 4, not {size!r}")
        require(scramble in range(2, 31), f"scramble must be from 2 to 30, not {scramble!r}")
        self.size, self.scramble = size, scramble
        self.tiles = [GAP, *"abcdefghijklmno"[: size * size - 1]]

    def draw(self, rng: Random) -> Problem:
        """From half of `scramble` moves to all of them, and none takes the last one back."""
        start = goal = tuple(rng.sample(self.tiles, len(self.tiles)))
        last = GAP
        for _ in range(rng.randint(self.scramble // 2, self.scramble)):
            last, start = rng.choice([step for step in self._slides(start) if step[0] != last])
        return (start, goal) if start != goal else self.draw(rng)

    def start(self, problem: Problem) -> Tiles:
        return problem[0]

    def moves(self, problem: Problem, state: Tiles) -> Iterator[tuple[str, Tiles]]:
        return self._slides(state)

    def _slides(self, state: Tiles) -> Iterator[tuple[str, Tiles]]:
        gap = state.index(GAP)
        for place, tile in enumerate(state):
            if self._distance(place, gap) == 1:
                yield tile, tuple({tile: GAP, GAP: tile}.get(each, each) for each in state)

    def is_goal(self, problem: Problem, state: Tiles) -> bool:
        return state == problem[1]

    def heuristic(self, problem: Problem, state: Tiles) -> int:
        places = ((at, problem[1].index(tile)) for at, tile in enumerate(state) if tile != GAP)
        return sum(self._distance(*both) for both in places)

    def _distance(self, first: int, second: int) -> int:
        size = self.size
        return abs(first // size - second // size) + abs(first % size - second % size)

    def spell_state(self, state: Tiles) -> str:
        return " ".join(state)

    def read_state(self, text: str) -> Tiles:
        tiles = tuple(text.split())
        require(sorted(tiles) == self.tiles, f"a board lists {' '.join(self.tiles)}, each once")
        return tiles

    def spell_problem(self, problem: Problem) -> str:
        return " into ".join(map(self.spell_state, problem))

    def read_problem(self, text: str) -> Problem:
        start, found, goal = text.partition(" into ")
        require(found, "a problem is two boards, with `into` between them")
        return self.read_state(start), self.read_state(goal)

    def words(self) -> list[str]:
        return [*self.tiles, "into"]

    def picture(self, problem: Problem, state: Tiles) -> str:
        rows = (slice(first, first + self.size) for first in range(0, len(state), self.size))
        return "\n".join(f"{' '.join(state[row])}  |  {' '.join(problem[1][row])}" for row in rows)
