"""Repair a failed search with one step of the known solution."""

from collections.abc import Iterable
from random import Random
from typing import NamedTuple

from sos_lightning.tasks.countdown.events import (
    ROOT,
    Event,
    Explore,
    Generate,
    Move,
    Outcome,
    State,
)
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.steps import left_by
from sos_lightning.tasks.countdown.verifier import Replay


class _Place(NamedTuple):
    """Where a hint could go."""

    depth: int
    replaces_a_step: bool
    cut: int
    node: str
    state: State


def guide(
    problem: Problem, trace: Iterable[Event], budget: int | None, rng: Random
) -> list[Event] | None:
    """The start of a trace that gets one step further along the solution. None if there is none.

    Take the deepest state of the solution that the trace reached legally, early enough to finish
    within the budget. One of the steps tried there, drawn at random, gives way to the solution's,
    and the rest of the trace is dropped. If none was tried, the hint follows the state.
    """
    solution = solve(problem)
    if solution is None:
        return None
    depths = {left_by(problem.nums, solution[:depth]): depth for depth in range(len(solution))}
    events: list[Event] = []
    replay = Replay(problem)
    depth, node, state = None, ROOT, State(problem.target, problem.nums, ())
    places: list[_Place] = []
    for event in trace:
        spent = replay.explored
        replay.check(event)
        if replay.finished:
            break
        if type(event) is Move:
            node = event.node
        elif type(event) is State:
            state, nums = event, replay.reached()
            depth = depths.get(nums) if nums else None
        if depth is not None and (budget is None or spent + len(solution) - depth <= budget):
            if type(event) is Explore:
                places.append(_Place(depth, True, len(events), node, state))
            elif type(event) is State:
                places.append(_Place(depth, False, len(events) + 1, node, state))
        events.append(event)
    if not places:
        return None

    rank = max(place[:2] for place in places)
    best = [place for place in places if place[:2] == rank]
    index = rng.randrange(len(best))
    deepest, _, cut, node, state = best[index]
    step, target = solution[deepest], problem.target
    nums = step.apply(state.nums)
    start = [*events[:cut], Explore(step, nums)]
    if len(nums) == 1:
        return [*start, Outcome(target, target, True)]
    child = f"{node},{index}"
    reached = State(target, nums, (*state.path, step))
    return [*start, Generate(child, target, nums, step), Move(child), reached]
