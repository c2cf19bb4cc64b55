"""The interface between a puzzle and everything that searches in it."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from random import Random
from types import MappingProxyType
from typing import Any

from sos_lightning.errors import UserError
from sos_lightning.tasks.search.coverage import Coverage
from sos_lightning.tasks.search.dialect import Dialects
from sos_lightning.tasks.search.grading import Grading
from sos_lightning.tasks.search.problem_files import Layout
from sos_lightning.tasks.search.source import Source
from sos_lightning.tasks.search.teachers import TEACHERS, Teacher, cheapest_path
from sos_lightning.tasks.search.word_dialect import WordDialect, sampled_words
from sos_lightning.tasks.task import Row, Split


class Puzzle(ABC):
    """A new puzzle implements the five abstract methods. Everything else has a default.

    Problems are any values, and states and moves any hashable ones but None. Text is words parted
    by spaces, and each word becomes one token. A `read_` method raises on text that it cannot read.
    """

    # The rules

    @abstractmethod
    def draw(self, rng: Random) -> Any:
        """A random problem. `rng` must be its only source of chance."""

    def start(self, problem: Any) -> Any:
        """By default a problem is its start state."""
        return problem

    @abstractmethod
    def moves(self, problem: Any, state: Any) -> Iterable[tuple[Any, Any]]:
        """Each legal move, with the state that it leads to, in a fixed order."""

    @abstractmethod
    def is_goal(self, problem: Any, state: Any) -> bool: ...

    # Its text

    @abstractmethod
    def spell_state(self, state: Any) -> str: ...

    @abstractmethod
    def read_state(self, text: str) -> Any: ...

    def spell_move(self, move: Any) -> str:
        return str(move)

    def read_move(self, text: str) -> Any:
        return text

    def spell_problem(self, problem: Any) -> str:
        return self.spell_state(problem)

    def read_problem(self, text: str) -> Any:
        return self.read_state(text)

    def words(self) -> Iterable[str]:
        """Every word of its text. By default, those seen in random play on drawn problems."""
        return sampled_words(self)

    # What helps a search, or a reader

    budget: int = 200
    """The explored steps that a search may take, unless a task says otherwise."""

    consistent_heuristic: bool = False
    """True promises h(goal) = 0 and h(state) <= cost + h(next), so that `solve` can use A*."""

    def heuristic(self, problem: Any, state: Any) -> float:
        """An estimate of the cost that remains."""
        return 0

    def cost(self, problem: Any, state: Any, move: Any) -> float:
        return 1

    def picture(self, problem: Any, state: Any) -> str | None:
        """A state as lines of text, for `solve` and the report."""
        return None

    def grid(self, problem: Any) -> Sequence[str] | None:
        """Rows of characters, `.` where free, if each state is a (row, column) on them."""
        return None

    def move_kind(self, problem: Any, state: Any, move: Any) -> str:
        """What the analyses group a legal move under. By default, its first word."""
        return self.spell_move(move).split()[0]

    def measures(self, problem: Any) -> dict[str, int]:
        """A problem's sizes. A model records their ranges, to tell an unfamiliar problem."""
        return {"words": len(self.spell_problem(problem).split())}

    def title(self, problem: Any) -> str:
        return " ".join(self.spell_problem(problem).split())

    def show_state(self, state: Any) -> str:
        return self.spell_state(state)

    def answer(self, problem: Any, moves: Sequence[Any]) -> str:
        """A solution as one line for a person."""
        return ", ".join(map(self.spell_move, moves))

    # What follows from the rules. A puzzle may know a shortcut.

    longest_path: int = 1000

    def canonical(self, state: Any) -> Hashable:
        """The same value for states that differ only in how they are written."""
        return state

    def apply(self, problem: Any, state: Any, move: Any) -> Any | None:
        """The state that `move` leads to, or None if it is illegal."""
        return next((after for legal, after in self.moves(problem, state) if legal == move), None)

    def solve(self, problem: Any) -> tuple[Any, ...] | None:
        """The moves of a cheapest solution, or None if there is none."""
        return cheapest_path(self, problem)

    # What is stored

    name: str = ""
    options: Mapping[str, Any] = MappingProxyType({})
    """`load_puzzle` sets these two to what it was given."""

    field: str = "problem"
    """The column of a file that holds a problem."""

    multiline: bool = False
    """Problems span lines, so in a plain text file a blank line parts them."""

    def identity(self) -> dict[str, Any]:
        """What models, data sets and results store, from which `puzzle_of` builds it again."""
        path = f"{type(self).__module__}.{type(self).__qualname__}"
        options = {"puzzle_options": dict(self.options)} if self.options else {}
        return {"puzzle": self.name or path, **options}

    def key(self, problem: Any) -> str:
        """The same text for problems that count as the same."""
        return self.spell_problem(problem)

    def split(self, problem: Any) -> Split:
        """Decided by the problem alone, so that no seed or size leaks one split into another."""
        bucket = zlib.crc32(self.key(problem).encode()) % 10
        return "test" if bucket == 0 else "validation" if bucket == 1 else "train"

    def row(self, problem: Any) -> dict[str, Any]:
        """A problem as the fields of a file."""
        return {self.field: self.spell_problem(problem)}

    def problem(self, row: Row) -> Any:
        """The problem in a row from outside. Raises `UserError` if it is none."""
        text = row.get(self.field)
        if not isinstance(text, str):
            raise UserError(f"the field {self.field!r} must hold a problem as text")
        try:
            return self.read_problem(text)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"cannot read the problem {text[:200]!r}: {error!r}") from error

    def spell_solution(self, moves: Sequence[Any]) -> Any:
        """A solution as the field of a file: text, or a list of it."""
        return [self.spell_move(move) for move in moves]

    # The parts that a puzzle may replace with its own

    source: type[Source] = Source
    layout: type[Layout] = Layout
    default_teacher: str = "astar"
    mixes: Mapping[str, Sequence[str]] = MappingProxyType({})
    """Names that stand for a teacher drawn afresh for each problem, from a list."""

    def teachers(self) -> dict[str, Teacher]:
        return dict(TEACHERS)

    @cached_property
    def dialects(self) -> Dialects:
        """The first is the default."""
        return Dialects({"words": WordDialect(self)})

    @cached_property
    def grading(self) -> Grading:
        return Grading(self)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self)
