"""Set a model's searches beside those of a puzzle's baseline teachers."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import Any

from sos_lightning.evaluation.statistics import correctness_alignment
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.events import Event, Explore, Visit, is_goal
from sos_lightning.tasks.search.narration import EndlessSearch
from sos_lightning.tasks.search.teachers import Teacher
from sos_lightning.tasks.search.verifier import Replay

WithinLimits = Callable[[list[Event]], bool]
"""Whether the model would have had room for this search."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One strategy on one problem."""

    solved: bool
    solved_within_limits: bool
    state_alignment: float
    explored: int = 0


def try_strategies(
    puzzle: Puzzle,
    problem: Any,
    teachers: Mapping[str, Teacher],
    theirs: Set[Hashable],
    within_limits: WithinLimits,
) -> dict[str, Attempt]:
    """`theirs` are the states that the model visited. Any shuffle depends on the problem alone."""
    rng, attempts = Random(puzzle.key(problem)), {}
    for name, teacher in teachers.items():
        events: list[Event] = []
        with suppress(EndlessSearch):  # It counts as a failure.
            events.extend(teacher(problem, rng))
        solved = is_goal(events[-1])
        ours = {puzzle.canonical(event.state) for event in events if isinstance(event, Visit)}
        shared = len(ours & theirs) / max(len(ours), len(theirs))
        explored = sum(isinstance(event, Explore) for event in events)
        attempts[name] = Attempt(solved, solved and within_limits(events), shared, explored)
    return attempts


def compare(solved: Sequence[bool], attempts: Sequence[dict[str, Attempt]]) -> dict[str, Any]:
    """Each strategy's accuracy and its likeness to the model, from one entry a problem."""
    columns = {name: [row[name] for row in attempts] for name in attempts[0]}
    return {
        name: {
            "unlimited": fmean(attempt.solved for attempt in column),
            "within_limits": fmean(attempt.solved_within_limits for attempt in column),
            "correctness_alignment": correctness_alignment(solved, [a.solved for a in column]),
            "state_alignment": fmean(attempt.state_alignment for attempt in column),
        }
        for name, column in columns.items()
    }


def visited_states(puzzle: Puzzle, problem: Any, events: Iterable[Event]) -> set[Hashable]:
    """Each state that a trace reached by legal steps and visited, in its canonical form."""
    states, replay = set(), Replay(puzzle, problem)
    for event in events:
        replay.check(event)
        if isinstance(event, Visit) and (state := replay.reached()) is not None:
            states.add(state)
        if replay.finished:
            break
    return states
