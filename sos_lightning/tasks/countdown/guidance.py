"""Repair a failed search with one step of the known solution."""

from collections.abc import Iterable
from random import Random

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


def guide(problem: Problem, trace: Iterable[Event], rng: Random) -> list[Event] | None:
    """The start of a trace that gets one step further along the solution. None if there is none.

    Take the deepest state of the solution that the trace reached legally. One of the steps tried
    there, drawn at random, gives way to the solution's, and the rest of the trace is dropped.
    """
    solution = solve(problem)
    if solution is None:
        return None
    depths = {left_by(problem.nums, solution[:depth]): depth for depth in range(len(solution))}
    events: list[Event] = []
    replay = Replay(problem)
    deepest, here, node = -1, None, ROOT
    cuts: list[tuple[int, str, State]] = []  # where the hint could go, and the state there
    for event in trace:
        slip = replay.check(event)
        if replay.finished:
            break
        if type(event) is Move:
            node = event.node
        elif type(event) is State:
            nums = tuple(sorted(event.nums))
            depth = depths.get(nums) if nums == left_by(problem.nums, event.path) else None
            here = None if slip or depth is None or depth < deepest else event
            if here is not None and depth is not None and depth > deepest:
                deepest, cuts = depth, [(len(events) + 1, node, event)]
        elif type(event) is Explore and here is not None and cuts[-1][0] < len(events):
            cuts.append((len(events), node, here))
        events.append(event)
    if not cuts:
        return None

    cut, node, state = rng.choice(cuts)
    step, target = solution[deepest], problem.target
    nums = step.apply(state.nums)
    start = [*events[:cut], Explore(step, nums)]
    if len(nums) == 1:
        return [*start, Outcome(target, target, True)]
    child = f"{node},{sum(place < cut for place, _, _ in cuts)}"
    reached = State(target, nums, (*state.path, step))
    return [*start, Generate(child, target, nums, step), Move(child), reached]
