"""Which is better: each model against each other one that was measured on the same problems."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isclose, isfinite
from statistics import fmean

from sos_lightning.evaluation.statistics import Estimate, over_problems, over_seeds, paired_test
from sos_lightning.report.groups import Trial
from sos_lightning.report.labels import problem_set
from sos_lightning.report.reading import Outcomes, Run, Stage

TEACHER = "Teacher"
SHARES = ("accuracy", "correct")
"""How the names of figures that are shown in percent end."""
_EQUAL = 1e-9


@dataclass
class Score:
    """One model of one seed."""

    value: float
    outcomes: Outcomes | None
    run: Run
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
    entries: list[Entry] = field(default_factory=list)
    """In the order of their stages, with the teachers last."""

    @property
    def percent(self) -> bool:
        return self.measure.lower().endswith(SHARES)

    @cached_property
    def ranking(self) -> list[int]:
        return sorted(range(len(self.entries)), key=lambda place: -self.entries[place].mean)

    @cached_property
    def differences(self) -> list[list[Difference]]:
        """`differences[baseline][entry]`"""
        return [[difference(e, base, self.percent) for e in self.entries] for base in self.entries]

    def behind_the_best(self) -> dict[str, list[str]]:
        """The others' labels, by what can be said of the highest mean against each."""
        best, *others = self.ranking
        verdicts: dict[str, list[str]] = {"ahead": [], "level": [], "unknown": []}
        for other in others:
            gap = self.differences[other][best]
            verdict = "ahead" if gap.sign > 0 else "level" if gap.estimate.interval else "unknown"
            verdicts[verdict].append(self.entries[other].label)
        return verdicts

    def scale(self, baseline: int) -> tuple[float, float]:
        """The ends of an axis that holds zero and all the intervals against this baseline."""
        estimates = [gap.estimate for gap in self.differences[baseline]]
        ends = [0.0, *(end for e in estimates for end in (e.mean, *(e.interval or ())))]
        return (min(ends), max(ends)) if any(ends) else (-1, 1)


def contests(trials: Sequence[Trial]) -> list[Contest]:
    """One for each set of problems. Best validations serve only where nothing else was measured."""
    measured = [t for t in trials if t.seeds[0].is_evaluation or t.seeds[0].measured]
    return _contests(measured) or _contests([t for t in trials if t.seeds[0].is_training])


def difference(entry: Entry, baseline: Entry, is_accuracy: bool) -> Difference:
    """Paired by seed where the two share several, and otherwise by problem."""
    seeds = [seed for seed in entry.seeds if seed in baseline.seeds]
    pairs = [(entry.seeds[seed], baseline.seeds[seed]) for seed in seeds]
    if len(pairs) > 1:
        return _by_seed(pairs, is_accuracy)
    if len(entry.seeds) == len(baseline.seeds) == 1:
        (ours,), (theirs,) = entry.seeds.values(), baseline.seeds.values()
        return _by_problem(ours, theirs, is_accuracy)
    if not pairs:
        return Difference(Estimate(entry.mean - baseline.mean, None), "they share no seed")
    gap = _by_problem(*pairs[0], is_accuracy)
    return Difference(gap.estimate, f"seed {seeds[0]} alone: {gap.evidence}")


def _by_seed(pairs: Sequence[tuple[Score, Score]], is_accuracy: bool) -> Difference:
    gaps = [ours.value - theirs.value for ours, theirs in pairs]
    shown = ", ".join(f"{100 * gap:+.1f}" if is_accuracy else f"{gap:+.3f}" for gap in gaps)
    if max(gaps) - min(gaps) < _EQUAL:  # an interval of no width would claim certainty
        return Difference(Estimate(gaps[0], None), f"by seed: {shown}, too alike for an interval")
    return Difference(over_seeds(gaps), f"by seed: {shown}")


def _by_problem(ours: Score, theirs: Score, is_accuracy: bool) -> Difference:
    plain = Estimate(ours.value - theirs.value, None)
    if ours.outcomes and theirs.outcomes:
        before, after = theirs.outcomes.scores, ours.outcomes.scores
        if ours.outcomes.problems != theirs.outcomes.problems:
            return Difference(plain, "not paired: their problems differ")
        if not is_accuracy:
            gaps = [a - b for a, b in zip(after, before, strict=True)]
            return Difference(over_seeds(gaps), f"by prompt, over {len(gaps):,}")
        test, problems = paired_test(list(map(bool, before)), list(map(bool, after))), len(after)
    elif is_accuracy and ours.stage and _was_tested_against(ours, theirs):
        test, problems = ours.stage.summary["against"], ours.stage.summary["problems"]
    elif is_accuracy and theirs.stage and _was_tested_against(theirs, ours):
        test, problems = theirs.stage.summary["against"], theirs.stage.summary["problems"]
        test = test | {"gained": test["lost"], "lost": test["gained"]}
    else:
        return Difference(plain, "not paired: no outcomes by problem were kept")
    counts = f"{test['gained']:,} gained, {test['lost']:,} lost, p = {test['p_value']:.2g}"
    return Difference(
        over_problems(test["gained"], test["lost"], problems), f"by problem: {counts}"
    )


def _was_tested_against(ours: Score, theirs: Score) -> bool:
    """Whether `evaluate --against` recorded a test of these two."""
    if not (ours.stage and theirs.stage and (test := ours.stage.summary.get("against"))):
        return False
    problems = ours.stage.summary["problems"]

    def fits(stage: Stage) -> bool:
        gap = (ours.value - stage.summary["accuracy"]) * problems
        return isclose(gap, test["gained"] - test["lost"], abs_tol=1e-6)

    if path := ours.stage.options.get("against"):
        return ours.run.resolve(path) == theirs.run.written_by(theirs.stage) and fits(theirs.stage)
    # `results.json` alone does not name the file, but its counts may fit just one stage.
    others = [s for s in ours.run.stages.values() if s.is_evaluation and s is not ours.stage]
    return [stage is theirs.stage for stage in others if fits(stage)] == [True]


def _contests(trials: Sequence[Trial]) -> list[Contest]:
    found: dict[tuple[str, ...], Contest] = {}
    teachers: dict[tuple[str, ...], list[Entry]] = {}
    for trial, measure in ((t, measure) for t in trials for measure in _measures(t.seeds[0])):
        first = trial.seeds[0]
        words = problem_set(first)
        # Rewards from different judges are not on one scale.
        judge = [item for item in first.settings.items() if item[0].startswith("model.task.reward")]
        key: tuple[str, ...] = (measure, words, str(first.summary.get("puzzle")), str(judge))
        title = ("Best " if first.is_training else "") + measure.rpartition("/")[2].replace(
            "score", "reward"
        ).replace("_", ", ")
        contest = found.setdefault(key, Contest(title.capitalize(), words))
        model, teacher = _entries(trial, measure)
        contest.entries += [model] if model.seeds else []
        known = teachers.setdefault(key, [])
        if teacher.seeds and not any(_values(teacher) <= _values(other) for other in known):
            known.append(teacher)
    for key, known in teachers.items():
        for teacher in known:
            teacher.label += f", as for {teacher.source}" if len(known) > 1 else ""
            teacher.source = "the data set's traces"
        found[key].entries += known
    return [contest for contest in found.values() if len(contest.entries) > 1]


def _entries(trial: Trial, measure: str) -> tuple[Entry, Entry]:
    """The trial's model, and the teacher on its problems."""
    model, teacher = (
        Entry(trial.name.short, trial.name.source, {}),
        Entry(TEACHER, trial.name.short, {}),
    )
    for (seed, run), stage in zip(trial.runs.items(), trial.seeds, strict=True):
        value, outcomes = _figures(stage).get(measure), stage.outcomes
        if value is not None and isfinite(value):
            model.seeds[seed] = Score(value, _behind(measure, outcomes), run, stage)
        if taught := stage.summary.get("teachers"):
            own = (
                Outcomes(outcomes.problems, outcomes.teacher)
                if outcomes and outcomes.teacher
                else None
            )
            teacher.seeds[seed] = Score(taught["within_limits"]["accuracy"], own, run, None)
    return model, teacher


def _behind(measure: str, outcomes: Outcomes | None) -> Outcomes | None:
    """The outcomes whose mean this measure is, if they were kept."""
    if measure == "score" and outcomes and outcomes.rewards:
        return Outcomes(outcomes.problems, outcomes.rewards)
    return outcomes if measure in ("accuracy", "val/reward", "test/reward") else None


def _figures(stage: Stage) -> dict[str, float]:
    return (
        stage.summary
        if stage.is_evaluation
        else dict(stage.measured or stage.summary.get("best") or {})
    )


def _measures(stage: Stage) -> list[str]:
    """Its accuracy, or else its reward; and any further judge's reward."""
    figures = {k: value for k, value in _figures(stage).items() if not stage.is_placeholder(k)}
    chief = [key for name in (*SHARES, "reward") for key in figures if _is_held_out(key, name)]
    if figures.get("score") not in (None, figures.get("accuracy")):  # an evaluation's mean reward
        return ["score", "accuracy"]
    return chief[:1] + [key for key in figures if _is_held_out(key, "reward_judge")]


def _is_held_out(key: str, name: str) -> bool:
    return key in (name, f"val/{name}", f"test/{name}")


def _values(entry: Entry) -> set[float]:
    return {score.value for score in entry.seeds.values()}
