"""A problem with its teacher's trace: one row of a data set."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from sos_lightning.errors import UserError, require, require_whole
from sos_lightning.files.imports import import_function, is_import_path
from sos_lightning.tasks.search.events import (
    Event,
    Explore,
    Generate,
    GiveUp,
    Outcome,
    Visit,
    is_goal,
)
from sos_lightning.tasks.search.problem_files import MAX_TRACE_CHARACTERS
from sos_lightning.tasks.search.teachers import Teacher
from sos_lightning.tasks.search.verifier import Replay
from sos_lightning.tasks.search.word_dialect import WordDialect

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle

# Few lines are longer than 100 characters. Counting events refuses a search before it is all held.
_MAX_EVENTS = MAX_TRACE_CHARACTERS // 100
_TRIES = 20
T = TypeVar("T")


def find_teacher(puzzle: Puzzle, name: str, options: Mapping[str, Any] | None = None) -> Teacher:
    """The teacher that a name or an import path stands for, with its options bound.

    Every teacher takes a `budget`. One that has no such parameter is stopped from outside.
    """
    known = puzzle.teachers()
    require(
        name in known or is_import_path(name),
        f"unknown strategy {name!r}: choose from {', '.join([*puzzle.mixes, *known])}, "
        "or an import path",
    )
    teacher = known.get(name) or import_function(name, "strategy")
    signature, given = inspect.signature(teacher), dict(options or {})
    if "puzzle" in signature.parameters:
        given["puzzle"] = puzzle
    parameters = signature.parameters.values()
    takes_budget = any(one.name == "budget" or one.kind is one.VAR_KEYWORD for one in parameters)
    budget = None if takes_budget else given.pop("budget", None)
    try:
        signature.bind(None, None, **given)
    except TypeError as error:
        takes = dict.fromkeys(["budget", *list(signature.parameters)[2:]])
        listed = ", ".join(each for each in takes if each != "puzzle")
        raise UserError(f"the {name} teacher {error}; its options are: {listed}") from error
    bound = partial(teacher, **given) if given else teacher
    if budget is None:
        return bound
    require_whole("budget", budget, 1)
    return partial(_within, budget, bound)


def _within(budget: int, teacher: Teacher, problem: Any, rng: Random) -> Iterator[Event]:
    explored = 0
    for event in teacher(problem, rng):
        if explored == budget and not isinstance(event, Outcome | Generate):
            yield GiveUp()
            return
        yield event
        if is_goal(event):
            return
        explored += isinstance(event, Explore)


class Recorder:
    """Writes down a teacher's searches. `strategy` and `dialect` default to the puzzle's.

    A strategy of several names, with commas between them, gives each an equal share of the rows.
    """

    def __init__(
        self,
        puzzle: Puzzle,
        strategy: str | None = None,
        dialect: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.puzzle = puzzle
        self.strategy = strategy or puzzle.default_teacher
        self.dialect = puzzle.dialects[dialect or puzzle.dialects.default]
        self.shares = [puzzle.mixes.get(name, [name]) for name in self.strategy.split(",")]
        names = dict.fromkeys(name for share in self.shares for name in share)
        self.teachers = {name: find_teacher(puzzle, name, options) for name in names}
        # Only words that were found by sampling can fall short.
        self.words = set(self.dialect.words) if isinstance(self.dialect, WordDialect) else None

    def __call__(self, problem: Any, rng: Random) -> dict[str, Any]:
        """`solution` is there whether or not the search found one, and None if there is none."""
        puzzle, name = self.puzzle, _one_of(_one_of(self.shares, rng), rng)
        events, trace = self._search(name, problem, rng)
        solved = is_goal(events[-1])
        moves = [event.move for event in events if isinstance(event, Explore)]
        if not solved:
            solution = puzzle.solve(problem)
        elif (path := next(e.path for e in reversed(events) if isinstance(e, Visit))) is not None:
            solution = (*path, *moves[-1:])
        else:
            (replay := Replay(puzzle, problem)).run(events)
            solution = replay.chain
        return {
            **puzzle.row(problem),
            "solution": None if solution is None else puzzle.spell_solution(solution),
            "strategy": name,
            "search_path": trace,
            "solved": solved,
            "explored": len(moves),
        }

    def _search(self, name: str, problem: Any, rng: Random) -> tuple[list[Event], str]:
        """A search that strays past the vocabulary is made again, in case chance led it there."""
        for _ in range(_TRIES):
            events = list(islice(self.teachers[name](problem, rng), _MAX_EVENTS + 1))
            trace = self.dialect.write(problem, events) if len(events) <= _MAX_EVENTS else None
            if trace is None or len(trace) > MAX_TRACE_CHARACTERS:
                raise UserError(
                    f"the {name} trace of {self.puzzle.key(problem)} is past the limit of "
                    f"{_MAX_EVENTS:,} lines or {MAX_TRACE_CHARACTERS:,} characters: choose a "
                    "teacher that ends sooner"
                )
            if not (unknown := set(trace.split()) - self.words if self.words else set()):
                return events, trace
        raise UserError(
            f"the word {min(unknown)!r} is not among the puzzle's: define `words`, and if its "
            "states have no bound, give them one or spell them in digits"
        )


def _one_of(options: Sequence[T], rng: Random) -> T:
    """Where there is no choice, the generator's draws are left to the teacher."""
    return rng.choice(options) if len(options) > 1 else options[0]
