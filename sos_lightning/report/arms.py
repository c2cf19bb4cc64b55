"""A sweep's arms side by side, as a table for a terminal."""

from collections.abc import Sequence
from pathlib import Path

from sos_lightning.evaluation.statistics import Estimate, over_seeds
from sos_lightning.report.comparing import difference, entry, measures
from sos_lightning.report.groups import read_groups
from sos_lightning.report.labels import SHARES, problem_set, rule
from sos_lightning.report.trials import Trial, every_trial


def compare_arms(folder: Path) -> list[str]:
    """Each arm's figure on its last stage that measures, and its difference from the first's."""
    found = [trial for trial in every_trial(read_groups([folder])) if measures(trial.first)]
    last = {trial.group: trial for trial in found}
    last |= {trial.group: trial for trial in found if trial.measures}
    arms = [trial for trial in last.values() if entry(trial, _measure(trial)).seeds]
    if not arms:
        return []
    first, measure = arms[0], _measure(arms[0])
    percent = measure.endswith(SHARES)
    gaps = f"against {first.group}{', in points' * percent}"
    rows = [["arm", "seeds", f"{measure} (95% interval)", gaps, ""]]
    for arm in arms:
        own = entry(arm, _measure(arm))
        level = over_seeds([s.value for s in own.seeds.values() if s.stage in arm.seeds])
        level = Estimate(level.mean, level.interval or arm.first.summary.get("interval"))
        is_share = _measure(arm).endswith(SHARES)
        figure = _show(level.within(0, 1), ".1%") if is_share else _show(level, ".3f")
        if arm is first:
            gap = ["", ""]
        elif _words(arm) != _words(first):
            gap = ["", f"not comparable: {_words(arm)}"]
        else:
            paired = difference(own, entry(first, measure), percent)
            shown = _show(paired.estimate, "+.1%" if percent else "+.3f").replace("%", "")
            gap = [shown, paired.evidence]
        rows.append([arm.group, str(len(arm.seeds)), figure, *gap])
    return [f"{first.first.name}: {_words(first)}", *_aligned(rows)]


def _measure(trial: Trial) -> str:
    return "accuracy" if trial.first.is_evaluation else measures(trial.first)[0]


def _words(trial: Trial) -> str:
    measure = _measure(trial)
    words = [f"{measure} on {problem_set(trial.first)}", rule(trial.first, measure)]
    return ", ".join(filter(None, words))


def _show(estimate: Estimate, form: str) -> str:
    ends = [f"{end:{form}}" for end in estimate.interval or ()]
    return f"{estimate.mean:{form}}" + f" ({' to '.join(ends)})" * (len(set(ends)) == 2)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
