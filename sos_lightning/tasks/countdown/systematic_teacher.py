"""A search whose order follows from its open path alone, so that it can outlast any window.

It goes through the pairs of a state, and through the operators on each. It ranks nothing. Two rules
keep it from most states that it has seen, and one from large numbers that lead nowhere.

A model that leaves a step out cannot remember that. So the search may end in a second lap, which
leaves none out: RL can then be bold in the first.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from random import Random

from sos_lightning.errors import require, require_chance, require_whole
from sos_lightning.tasks.countdown.dialects.numbers import WHOLE_BELOW
from sos_lightning.tasks.countdown.dialects.pairs import LAPS_UP_TO, Look, pair_at, places_in
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import Numbers, Step, steps_between
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.events import Event, Explore, GiveUp
from sos_lightning.tasks.search.narration import Node, narrate

ORDER = "-+/*"
LARGEST = 9_999
SLACK = 1.25  # on the size of a large number, which a model can only estimate


def systematic(
    problem: Problem,
    rng: Random,
    *,
    puzzle: Puzzle,
    budget: int | None = None,
    near: int = 10,
    skip: float = 0.0,
    late: float = 0.0,
    leave: float = 0.0,
    again: bool = False,
    skip_high: float | None = None,
    blind: bool = False,
) -> Iterator[Event]:
    """Depth first, with a last step only where it ends `near` the target.

    Each step on two or three numbers is left out with the chance `skip`, whatever it promises. That
    gives RL something to choose. On more numbers, it starts at a random pair with the chance
    `late`, and goes back after a step with the chance `leave`, so that a short trace shows every
    level. At the `budget` it breaks off, and does not give up: a pupil cannot count that far.

    With `again`, a search of up to five numbers has a second lap, which has no `skip`. The first
    lap then leaves out steps on more numbers too, with the chance `skip_high`, or else `skip`.
    If `blind`, it looks at the target for a last step only. It then tries large numbers in any
    proportion, but puts most of them off to a second lap.
    """
    require_whole("near", near, 0)
    require(again or skip_high is None, "skip_high needs again")
    high = skip if skip_high is None else skip_high
    for name, chance in (("skip", skip), ("skip_high", high), ("late", late), ("leave", leave)):
        require_chance(name, chance)
    for name, switch in (("again", again), ("blind", blind)):
        require(isinstance(switch, bool), f"{name} must be true or false, not {switch!r}")
    if budget is not None:
        require_whole("budget", budget, 1)
    target, looks = problem.target, list[Look]()

    def skips(step: Step, chance: float) -> bool:
        is_put_off = blind and again and step.result >= WHOLE_BELOW
        return rng.random() < (max(chance, 1 - chance) if is_put_off else chance)

    def descend(node: Node, reached: int, laps: range) -> Iterator[Node]:
        """`reached` is how far from the end of its state the last step's pair went."""
        state, path = node.state, node.path()
        is_high, pairs = len(state) > 3, len(places_in(len(state)))
        places = range(laps.start * pairs, laps.stop * pairs)
        first = rng.choice(places) if is_high and rng.random() < late else places.start
        for place in range(first, places.stop):
            lap, (far, close) = place // pairs, pair_at(place % pairs)
            # Short of the last pair, a step that leaves its result alone could have come first.
            if far < reached and close and len(state) > 2:
                continue
            a, b = state[-1 - far], state[-1 - close]
            rest = tuple(n for at, n in enumerate(state[::-1]) if at not in (far, close))[::-1]
            steps = _steps(a, b)
            if not rest:
                steps = _last_step(steps, target, near)
            elif far < reached and node.move.operator in "-+":  # So could a sum's earlier term.
                steps = [step for step in steps if step.operator in "/*"]
            if len(rest) == 1 and not blind:
                steps = [step for step in steps if _in_proportion((*rest, step.result), target)]
            if not lap and (again or not is_high):
                steps = [step for step in steps if not skips(step, high if is_high else skip)]
            if rest and not steps:
                looks.append(Look(state, path, place=place))
            for step in steps:
                looks.append(Look(state, path, place=place))
                yield (child := Node((*rest, step.result), node, step))
                yield from descend(child, far, range(lap, lap + 1))
                if is_high and rng.random() < leave:
                    return

    explored, laps = 0, range(2 if again and len(problem.nums) <= LAPS_UP_TO else 1)
    for event in narrate(puzzle, problem, islice(descend(Node(problem.nums), 0, laps), budget)):
        if isinstance(event, GiveUp) and explored == budget:
            return
        if isinstance(event, Explore | GiveUp):
            explored += 1
            yield from looks
            looks.clear()
        yield event


def _steps(a: int, b: int) -> list[Step]:
    """In `ORDER`. A large number is not multiplied, and nothing is divided by 1."""
    return [
        step
        for step in sorted(steps_between(a, b), key=lambda step: ORDER.index(step.operator))
        if step.result <= LARGEST
        and not (step.operator == "*" and max(a, b) >= WHOLE_BELOW)
        and not (step.operator == "/" and step.right == 1)
    ]


def _last_step(steps: list[Step], target: int, near: int) -> list[Step]:
    """The closest, if any is near. A large number is divided only to win."""

    def is_near(step: Step) -> bool:
        exact = step.operator == "/" and step.left >= WHOLE_BELOW
        return abs(step.result - target) <= (0 if exact else near)

    return sorted(filter(is_near, steps), key=lambda step: abs(step.result - target))[:1]


def _in_proportion(two: Numbers, target: int) -> bool:
    """If one of the two is large: whether their difference or ratio could be the target."""
    small, large = sorted(two)
    return (
        large < WHOLE_BELOW
        or large <= (small + target) * SLACK
        or small * target / SLACK <= large <= small * target * SLACK
    )
