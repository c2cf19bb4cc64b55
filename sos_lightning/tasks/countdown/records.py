"""A problem with its teacher's trace: one row of a data set."""

from __future__ import annotations

from itertools import islice
from random import Random
from typing import Any

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import dialects
from sos_lightning.tasks.countdown.events import Explore, State, is_goal
from sos_lightning.tasks.countdown.problem import MAX_TRACE_CHARACTERS, Problem
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.strategies import choose_strategy

# Few lines are longer than 100 characters. Counting events refuses a search before it is all held.
_MAX_EVENTS = MAX_TRACE_CHARACTERS // 100


def make_record(problem: Problem, strategy: str, dialect: str, rng: Random) -> dict[str, Any]:
    """`solution` is there whether or not the search found one, and None only if there is none."""
    name, search = choose_strategy(strategy, rng)
    events = list(islice(search(problem, rng), _MAX_EVENTS + 1))
    trace = dialects.write(events, dialect) if len(events) <= _MAX_EVENTS else None
    if trace is None or len(trace) > MAX_TRACE_CHARACTERS:
        raise UserError(
            f"the {name} trace of {problem.key} is past the limit of {_MAX_EVENTS:,} lines or "
            f"{MAX_TRACE_CHARACTERS:,} characters: choose a bfs strategy or optimal"
        )

    solved = is_goal(events[-1])
    steps = [event.step for event in events if type(event) is Explore]
    if solved:
        state = next(event for event in reversed(events) if isinstance(event, State))
        solution = (*state.path, steps[-1])
    else:
        solution = solve(problem) or ()
    return {
        "nums": list(problem.nums),
        "target": problem.target,
        "solution": list(map(str, solution)) or None,
        "strategy": name,
        "search_path": trace,
        "solved": solved,
        "explored": len(steps),
    }
