"""Which is better: each model against each other one that was measured in the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isclose, isfinite
from statistics import fmean

from sos_lightning.evaluation.statistics import Estimate, over_problems, over_seeds, paired_test
from sos_lightning.report.labels import SHARES, TEACHER, problem_set, rule
from sos_lightning.report.reading import Outcomes, Stage
from sos_lightning.report.trials import Trial, best_taught

_EQUAL = 1e-9


@dataclass
class Score:
    """One model of one seed."""

    value: float
    outcomes: Outcomes | None
    stage: Stage | None
    """None for a teacher."""


@dataclass
class Entry:
    label: str
    source: str
    seeds: dict[str, Score]

    @property
    def mean(self) -> float:
        return fmean(score.value for score in self.seeds.values())


@dataclass
class Difference:
    estimate: Estimate
    evidence: str
    """How the two were paired, or why they could not be."""

    @property
    def sign(self) -> int:
        """0 unless the whole interval lies on one side of zero."""
        low, high = self.estimate.interval or (0, 0)
        return (low > 0) - (high < 0)


@dataclass
class Contest:
    measure: str
    problems: str
    rule: str
    entries: list[Entry]
    """In the order of their stages, and then any teacher."""
    models: int

    @property
    def percent(self) -> bool:
        return self.measure.endswith(SHARES)

    @cached_property
    def ranking(self) -> list[int]:
        return sorted(range(len(self.entries)), key=lambda place: -self.entries[place].mean)

    @property
    def best(self) -> int:
        """Of the models."""
        return next(place for place in self.ranking if place < self.models)

    @cached_property
    def differences(self) -> list[list[Difference]]:
        """`differences[baseline][entry]`"""
        return [[difference(e, base, self.percent) for e in self.entries] for base in self.entries]

    def verdicts(self) -> dict[str, list[str]]:
        """The others' labels, by what can be said of the best model against each."""
        verdicts: dict[str, list[str]] = {}
        for other in (place for place in self.ranking if place != self.best):
            gap = self.differences[other][self.best]
            words = ("Cannot be told from", "Ahead of", "Behind")[gap.sign]
            words = words if gap.estimate.interval else "No interval against"
            verdicts.setdefault(words, []).append(self.entries[other].label)
        return verdicts

    def scale(self, baseline: int) -> tuple[float, float]:
        """The ends of an axis that holds zero and all the intervals against this baseline."""
        estimates = [gap.estimate for gap in self.differences[baseline]]
        ends = [0.0, *(end for e in estimates for end in (e.mean, *(e.interval or ())))]
        return (min(ends), max(ends)) if any(ends) else (-1, 1)


def contests(trials: Sequence[Trial]) -> list[Contest]:
    """One for each set of problems. Best validations serve only where nothing else was measured."""
    trained = [trial for trial in trials if trial.first.is_training]
    return _contests([trial for trial in trials if trial.measures]) or _contests(trained)


def measures(stage: Stage) -> list[str]:
    """Its accuracy, or else its reward; and any further judge's reward."""
    figures = _figures(stage)
    if figures.get("score") not in (None, figures.get("accuracy")):  # an evaluation's mean reward
        return ["score", "accuracy"]

    def found(*names: str) -> list[str]:
        keys = [split + name for name in names for split in ("", "val/", "test/")]
        return [key for key in keys if key in figures and not stage.is_placeholder(key)]

    return found(*SHARES, "reward")[:1] + found("reward_judge")


def entry(trial: Trial, measure: str) -> Entry:
    seeds = {}
    for seed, stage in trial.stages.items():
        value, outcomes = _figures(stage).get(measure), stage.outcomes
        if outcomes and measure == "score":
            outcomes = replace(outcomes, scores=outcomes.rewards or outcomes.scores)
        elif measure not in ("accuracy", "val/reward", "test/reward"):
            outcomes = None  # they are not what this is the mean of
        if value is not None and isfinite(value):
            seeds[seed] = Score(value, outcomes, stage)
    return Entry(trial.label, trial.source, seeds)


def difference(entry: Entry, baseline: Entry, is_accuracy: bool) -> Difference:
    """Paired by seed where the two share several, and otherwise by problem."""
    seeds = [seed for seed in entry.seeds if seed in baseline.seeds]
    pairs = [(entry.seeds[seed], baseline.seeds[seed]) for seed in seeds]
    if len(pairs) > 1:
        return _by_seed([ours.value - theirs.value for ours, theirs in pairs], is_accuracy)
    if len(entry.seeds) == len(baseline.seeds) == 1:
        (ours,), (theirs,) = entry.seeds.values(), baseline.seeds.values()
        return _by_problem(ours, theirs, is_accuracy)
    if not pairs:
        return Difference(Estimate(entry.mean - baseline.mean, None), "they share no seed")
    gap = _by_problem(*pairs[0], is_accuracy)
    return Difference(gap.estimate, f"seed {seeds[0]} alone: {gap.evidence}")


def _by_seed(gaps: Sequence[float], is_accuracy: bool) -> Difference:
    shown = ", ".join(f"{100 * gap:+.1f}" if is_accuracy else f"{gap:+.3f}" for gap in gaps)
    if max(gaps) - min(gaps) < _EQUAL:  # an interval of no width would claim certainty
        return Difference(Estimate(gaps[0], None), f"by seed: {shown}, too alike for an interval")
    estimate = over_seeds(gaps)
    return Difference(estimate.within(-1, 1) if is_accuracy else estimate, f"by seed: {shown}")


def _by_problem(ours: Score, theirs: Score, is_accuracy: bool) -> Difference:
    plain = Estimate(ours.value - theirs.value, None)
    if ours.outcomes and theirs.outcomes:
        if ours.outcomes.problems != theirs.outcomes.problems:
            return Difference(plain, "not paired: their problems differ")
        both = zip(theirs.outcomes.scores, ours.outcomes.scores, strict=True)
        known = [(old, new) for old, new in both if old is not None and new is not None]
        if not (problems := len(known)):
            return Difference(plain, "not paired: no problem has a score for both")
        if not is_accuracy:
            gaps = [new - old for old, new in known]
            return Difference(over_seeds(gaps), f"by prompt, over {problems:,}")
        test = paired_test(*([bool(pair[side]) for pair in known] for side in (0, 1)))
    elif is_accuracy and ours.stage and _was_tested_against(ours, theirs):
        test, problems = ours.stage.summary["against"], ours.stage.summary["problems"]
    elif is_accuracy and theirs.stage and _was_tested_against(theirs, ours):
        test, problems = theirs.stage.summary["against"], theirs.stage.summary["problems"]
        test = test | {"gained": test["lost"], "lost": test["gained"]}
    else:
        return Difference(plain, "not paired: no outcomes by problem were kept")
    counts = "by problem: {gained:,} gained, {lost:,} lost, p = {p_value:.2g}".format(**test)
    return Difference(over_problems(test["gained"], test["lost"], problems), counts)


def _was_tested_against(ours: Score, theirs: Score) -> bool:
    """Whether `evaluate --against` recorded a test of these two."""
    if not (ours.stage and theirs.stage and (test := ours.stage.summary.get("against"))):
        return False
    gap = (ours.value - theirs.value) * ours.stage.summary["problems"]
    named = ours.stage.resolve(ours.stage.options.get("against"))
    fits = isclose(gap, test["gained"] - test["lost"], abs_tol=1e-6)
    return fits and named == theirs.stage.written


def _contests(trials: Sequence[Trial]) -> list[Contest]:
    alike: dict[tuple[str, str, str], list[Trial]] = {}
    for trial in trials:
        for measure in measures(trial.first):
            key = measure, problem_set(trial.first), rule(trial.first, measure)
            alike.setdefault(key, []).append(trial)
    found = []
    for (measure, problems, scorer), chosen in alike.items():
        name = measure.rpartition("/")[2].replace("score", "reward").replace("_", ", ")
        name = f"chosen checkpoint's {name}" if chosen[0].first.is_training else name
        models = [model for trial in chosen if (model := entry(trial, measure)).seeds]
        teachers = [_teacher(taught)] if (taught := best_taught(chosen)) else []
        found.append(Contest(name, problems, scorer, models + teachers, len(models)))
    return [contest for contest in found if contest.models and len(contest.entries) > 1]


def _teacher(trial: Trial) -> Entry:
    seeds = {}
    for seed, stage in trial.stages.items():
        if taught := stage.summary.get("teachers"):
            own = stage.outcomes
            own = replace(own, scores=own.teacher) if own and own.teacher else None
            seeds[seed] = Score(taught["within_limits"]["accuracy"], own, None)
    return Entry(TEACHER, f"within the limits of {trial.label}", seeds)


def _figures(stage: Stage) -> Mapping[str, float]:
    if stage.is_evaluation:
        return stage.summary
    return stage.measured or stage.summary.get("best") or {}
