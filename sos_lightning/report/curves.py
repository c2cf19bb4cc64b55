"""Choose what the charts show."""

from collections.abc import Sequence
from math import isfinite

from sos_lightning.report.chart import Chart, Line, Series
from sos_lightning.report.groups import Trial
from sos_lightning.report.reading import Stage

_SWAPS = "reference/swaps"
# Steps of the two kinds are not alike, so they never share an axis. The chief metric is first.
_SUPERVISED = ("val/accuracy", "val/reward", "val/loss", "train/loss")
_REINFORCEMENT = ("val/accuracy", "val/reward", "rollout/reward", "val/kl_to_initial")


def learning_curves(trials: Sequence[Trial]) -> list[list[Chart]]:
    """The charts of the supervised stages, then those of the RL stages, if there are any."""
    kinds = []
    for name, metrics in (("Supervised", _SUPERVISED), ("RL", _REINFORCEMENT)):
        chosen = [trial for trial in _trained(trials) if _is_rl(trial) == (name == "RL")]
        charts = [
            Chart(f"{name}: {metric}", "step", series, percent=metric == "val/accuracy")
            for metric in metrics
            if (series := _series(chosen, "step", metric))
        ]
        if charts:
            kinds.append(charts)
    return kinds


def reward_against_kl(trials: Sequence[Trial]) -> list[Chart]:
    """Rollouts are the second choice: their KL starts from zero again at each swap."""
    chosen = [trial for trial in _trained(trials) if _is_rl(trial)]
    pairs = (
        ("val/kl_to_initial", "val/reward", "KL to the initial policy"),
        ("rollout/kl", "rollout/reward", "KL to the current reference"),
    )
    for kl, reward, meaning in pairs:
        if series := _series(chosen, kl, reward):
            return [Chart(f"{reward} against KL", f"{meaning} ({kl})", series)]
    return []


def accuracy_against_budget(trials: Sequence[Trial]) -> list[Chart]:
    curves = [
        (trial.label, found)
        for trial in trials
        if (found := [c for s in trial.seeds if (c := s.summary.get("accuracy_by_budget"))])
    ]
    if not curves:
        return []
    end = 1 + max(int(budget) for _, found in curves for curve in found for budget in curve)
    series = [
        Series(label, colour, [_staircase(curve, end) for curve in found])
        for colour, (label, found) in enumerate(curves)
    ]
    return [Chart("Accuracy against search budget", "explored steps allowed", series, percent=True)]


def _trained(trials: Sequence[Trial]) -> list[Trial]:
    """`validate` and `test` log one row, which is no curve."""
    return [trial for trial in trials if "metrics" not in trial.seeds[0].summary]


def _is_rl(trial: Trial) -> bool:
    marks = {_SWAPS, "rollout/reward", "val/kl_to_initial"}
    return any(not marks.isdisjoint(row) for stage in trial.seeds for row in stage.metrics)


def _series(trials: Sequence[Trial], x: str, y: str) -> list[Series]:
    logged = [trial for trial in trials if any(stage.metrics for stage in trial.seeds)]
    return [
        Series(trial.label, colour, lines)
        for colour, trial in enumerate(logged)
        if (lines := [line for stage in trial.seeds if (line := _line(stage, x, y)).points])
    ]


def _line(stage: Stage, x: str, y: str) -> Line:
    line, swaps = Line([]), 0
    for row in stage.metrics:
        if x in row and y in row and isfinite(row[x]) and isfinite(row[y]):
            line.points.append((row[x], row[y]))
        if row.get(_SWAPS, 0) > swaps:
            swaps = row[_SWAPS]
            line.swaps += line.points[-1:]
    return line


def _staircase(curve: dict[str, float], end: int) -> Line:
    points: list[tuple[float, float]] = [(0, 0.0)]
    for budget, accuracy in curve.items():
        points += [(int(budget), points[-1][1]), (int(budget), accuracy)]
    return Line([*points, (end, points[-1][1])])
