"""Choose what the charts show."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

from sos_lightning.report.chart import Chart, Line, Series
from sos_lightning.report.comparing import SHARES, TEACHER
from sos_lightning.report.groups import Trial, by_problem_set
from sos_lightning.report.labels import RL, kind
from sos_lightning.report.reading import Stage, pick

SWAPS = "reference/swaps"
# The chief metric is first.
_SUPERVISED = ("val/accuracy", "val/correct", "val/reward", "val/loss", "train/loss")
_REINFORCEMENT = (
    *("val/accuracy", "val/correct", "val/reward", "val/reward_judge"),
    *("rollout/reward", "val/kl_to_initial"),
)
CHOOSERS = {
    "pass_at": "pass@k",
    "best_of": "the critic's best of k",
    "majority_vote": "majority vote",
}
CHARTED = {"step", SWAPS, "rollout/kl", *_SUPERVISED, *_REINFORCEMENT}


def learning_curves(trials: Sequence[Trial]) -> list[list[Chart]]:
    """A list of charts for each kind of training, in the order in which they first ran."""
    kinds: dict[str, list[Trial]] = {}
    for trial in _trained(trials):
        kinds.setdefault(kind(trial.seeds[0]), []).append(trial)
    found = [
        [
            Chart(f"{name}: {metric}", "step", series, percent=metric.endswith(SHARES))
            for metric in (_REINFORCEMENT if name == RL else _SUPERVISED)
            if (series := _series(chosen, trials, "step", metric))
        ]
        for name, chosen in kinds.items()
    ]
    return [charts for charts in found if charts]


def reward_against_kl(trials: Sequence[Trial]) -> list[Chart]:
    """A judge that training never saw gets a chart beside the reward that it climbed.

    Rollouts are the second choice: their KL starts from zero again at each swap.
    """

    def against(kl: str, reference: str, *rewards: str) -> list[Chart]:
        return [
            Chart(f"{reward} against KL", f"KL to {reference} ({kl})", series)
            for reward in rewards
            if (series := _series(_trained(trials), trials, kl, reward))
        ]

    validated = against("val/kl_to_initial", "the initial policy", "val/reward", "val/reward_judge")
    return validated or against("rollout/kl", "the current reference", "rollout/reward")


def accuracy_against_budget(trials: Sequence[Trial]) -> list[Chart]:
    """A chart for each set of problems, with its teacher."""
    charts = []
    for problems, chosen in by_problem_set(trials):
        curves: list[tuple[str, int | None, list[Any]]] = [
            (trial.name.short, _colour(trial, trials), found)
            for trial in chosen
            if (found := pick(trial.summaries, "accuracy_by_budget"))
        ]
        taught = [pick(trial.summaries, "teachers", "accuracy_by_budget") for trial in chosen]
        if any(taught):  # the one that was allowed the most
            curves.append((TEACHER, None, max(taught, key=lambda found: sum(map(len, found)))))
        budgets = [int(budget) for _, _, found in curves for curve in found for budget in curve]
        if budgets:
            colours = [colour for _, colour, _ in curves]
            series = [
                Series(
                    label,
                    colour,
                    [_staircase(c, max(budgets) + 1) for c in found],
                    colours[:place].count(colour),
                )
                for place, (label, colour, found) in enumerate(curves)
            ]
            title = f"Accuracy against the step budget: {problems}"
            charts.append(
                Chart(title, "explored steps allowed", series, True, "budget", staircase=True)
            )
    return charts


def accuracy_against_samples(trials: Sequence[Trial]) -> list[Chart]:
    """The verifier's choice among k samples, which is pass@k, beside choices made without it."""
    charts = []
    for problems, chosen in by_problem_set(trials):
        series = [
            Series(f"{trial.name.short}: {name}", _colour(trial, trials), lines, dashes)
            for trial in chosen
            for dashes, (key, name) in enumerate(CHOOSERS.items())
            if (lines := [_by_count(rates) for rates in pick(trial.summaries, key) if rates])
        ]
        if series:
            title = f"Accuracy against samples: {problems}"
            charts.append(Chart(title, "samples a problem, k", series, True, "k =", doubling=True))
    return charts


def _trained(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.seeds[0].is_training]


def _colour(trial: Trial, trials: Sequence[Trial]) -> int:
    drawn = [t for t in trials if t.seeds[0].is_training or t.seeds[0].is_evaluation]
    return list(dict.fromkeys(t.name.method for t in drawn)).index(trial.name.method)


def _series(chosen: Sequence[Trial], trials: Sequence[Trial], x: str, y: str) -> list[Series]:
    return [
        Series(trial.label, _colour(trial, trials), lines)
        for trial in chosen
        if (lines := [line for stage in trial.seeds if (line := _line(stage, x, y)).points])
    ]


def _line(stage: Stage, x: str, y: str) -> Line:
    line, steps, swaps = Line([]), [], 0
    for row in [] if stage.is_placeholder(y) else stage.metrics:
        if all(isinstance(row.get(key), int | float) and isfinite(row[key]) for key in (x, y)):
            line.points.append((row[x], row[y]))
            steps.append(row["step"])
        if row.get(SWAPS, 0) > swaps:
            swaps = row[SWAPS]
            line.swaps += [(row["step"], value) for _, value in line.points[-1:]]
    line.steps = None if x == "step" else steps
    return line


def _staircase(curve: Mapping[str, float], end: int) -> Line:
    """A point for every budget, so that seeds can be averaged."""
    points = [(0.0, 0.0)]
    for budget in range(1, end + 1):
        points.append((budget, curve.get(str(budget), points[-1][1])))
    return Line(points)


def _by_count(rates: Mapping[str, float]) -> Line:
    return Line(sorted((int(count), rate) for count, rate in rates.items()))
