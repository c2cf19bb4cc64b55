"""Choose what the charts show."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import isfinite

import numpy as np

from sos_lightning.report.chart import MOST_POINTS, Chart, Line, Series
from sos_lightning.report.labels import SHARES, TEACHER, kind, rule
from sos_lightning.report.reading import Stage, pick
from sos_lightning.report.trials import Trial, best_taught, by_problem_set, split

SWAPS = "reference/swaps"
_METRICS = (  # the chief one first
    *("val/accuracy", "val/correct", "val/reward", "val/reward_judge", "val/loss"),
    *("train/loss", "rollout/reward", "val/kl_to_initial"),
)
CHOOSERS = {
    "pass_at": "pass@k",
    "best_of": "the critic's best of k",
    "majority_vote": "majority vote",
}
CHARTED = {"step", SWAPS, "rollout/kl", *_METRICS}


def learning_curves(trials: Sequence[Trial]) -> list[list[Chart]]:
    """A list of charts for each kind of training, in the order in which they first ran."""
    found = [
        [
            Chart(f"{name}: {metric}", scorer, "update", series, metric.endswith(SHARES))
            for metric in _METRICS
            for scorer, series in _by_scorer(chosen, trials, "step", metric)
        ]
        for name, chosen in split(_trained(trials), kind).items()
    ]
    return [charts for charts in found if charts]


def reward_against_kl(trials: Sequence[Trial]) -> list[Chart]:
    """A judge that training never saw gets a chart beside the reward that it climbed.

    Rollouts are the second choice: their KL starts from zero again at each swap.
    """

    def against(kl: str, reference: str, *rewards: str) -> list[Chart]:
        return [
            Chart(f"{reward} against KL", scorer, f"KL to {reference} ({kl})", series)
            for reward in rewards
            for scorer, series in _by_scorer(_trained(trials), trials, kl, reward)
        ]

    validated = against("val/kl_to_initial", "the initial policy", "val/reward", "val/reward_judge")
    return validated or against("rollout/kl", "the current reference", "rollout/reward")


def accuracy_against_budget(trials: Sequence[Trial]) -> list[Chart]:
    """A chart for each set of problems, with its teacher."""
    charts, key = [], "accuracy_by_budget"
    for (problems, right), chosen in by_problem_set(trials).items():
        curves = [(t.label, _colour(t, trials), pick(t.summaries, key)) for t in chosen]
        if taught := best_taught(chosen):
            curves.append((TEACHER, None, pick(taught.summaries, "teachers", key)))
        if budgets := [int(budget) for *_, found in curves for own in found for budget in own]:
            series: list[Series] = []
            for label, colour, found in curves:
                lines = [_staircase(curve, min(budgets), max(budgets) + 1) for curve in found]
                dashes = sum(earlier.colour == colour for earlier in series)
                series += [Series(label, colour, lines, dashes)] if lines else []
            title = f"Accuracy against the step budget: {problems}"
            charts.append(Chart(title, right, "explored steps allowed", series, True, "budget"))
    return charts


def accuracy_against_samples(trials: Sequence[Trial]) -> list[Chart]:
    """The verifier's choice among k samples, which is pass@k, beside choices made without it."""
    charts = []
    for (problems, right), chosen in by_problem_set(trials).items():
        series = [
            Series(f"{trial.label}: {name}", _colour(trial, trials), lines, dashes)
            for trial in chosen
            for dashes, (key, name) in enumerate(CHOOSERS.items())
            if (lines := [_by_count(rates) for rates in pick(trial.summaries, key) if rates])
        ]
        if series:
            title = f"Accuracy against samples: {problems}"
            charts.append(Chart(title, right, "samples a problem, k", series, True, "k ="))
    return charts


def _trained(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.first.is_training]


def _colour(trial: Trial, trials: Sequence[Trial]) -> int | None:
    """A training stage and its evaluations share one."""
    drawn = [t.maker or t.model or t for t in trials if t.first.is_training or t.summaries]
    return list(dict.fromkeys(drawn)).index(trial.maker or trial.model or trial)


def _by_scorer(
    chosen: Sequence[Trial], trials: Sequence[Trial], x: str, y: str
) -> list[tuple[str, list[Series]]]:
    """Rewards from different scorers never share an axis."""
    found = []
    for scorer, alike in split(chosen, lambda stage: rule(stage, y)).items():
        series = [
            Series(trial.label, _colour(trial, trials), lines, swaps=_swaps(trial))
            for trial in alike
            if (lines := [line for stage in trial.seeds if (line := _line(stage, x, y))])
        ]
        found += [(scorer, series)] if series else []
    return found


def _line(stage: Stage, x: str, y: str) -> Line:
    return [
        (row["step"], row[x], row[y])
        for row in ([] if stage.is_placeholder(y) else stage.metrics)
        if all(isinstance(row.get(key), int | float) and isfinite(row[key]) for key in (x, y))
    ]


def _swaps(trial: Trial) -> list[float]:
    counts = [[(0, 0, 0), *_line(stage, "step", SWAPS)] for stage in trial.seeds]
    return sorted({new[0] for own in counts for old, new in pairwise(own) if new[2] > old[2]})


def _staircase(curve: Mapping[str, float], first: int, end: int) -> Line:
    """At the same budgets for every seed, so that they can be averaged."""
    spread = np.geomspace(max(first - 1, 1), end, MOST_POINTS).round()
    budgets = range(max(first - 1, 1), end + 1) if end <= MOST_POINTS else np.unique(spread)
    return [
        (int(at), int(at), max((rate for k, rate in curve.items() if int(k) <= at), default=0))
        for at in budgets
    ]


def _by_count(rates: Mapping[str, float]) -> Line:
    return sorted((int(count), int(count), rate) for count, rate in rates.items())
