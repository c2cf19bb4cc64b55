"""The stages that the page shows: each over its seeds, under its name, and once."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sos_lightning.report.groups import Group
from sos_lightning.report.labels import TEACHER, problem_set, rule
from sos_lightning.report.reading import Stage, pick

Key = TypeVar("Key", bound=Hashable)

_SHOWN_OPTIONS = ("budget", "temperature", "max-new-tokens")
_FIGURES = ("accuracy", "explored", "errors", "score", "metrics", "best")
_NOT_MEASURING = ("out", "summary", "against", "problems")


@dataclass(eq=False)
class Trial:
    """One stage of a group: a row of a table, or a line on a chart."""

    group: str
    stages: dict[str, Stage]
    """Under their seeds."""
    source: str
    """Where to find it."""
    label: str = ""
    """Tells it from the other training stages, or from the others measured on its problems."""
    long_label: str = ""
    """Tells it from those measured on other problems too."""
    maker: "Trial | None" = None
    """The stage that made the model which it measures."""
    repeats: list["Trial"] = field(default_factory=list)

    @cached_property
    def seeds(self) -> list[Stage]:
        """A stage that a sweep ran once for several seeds counts once."""
        made: dict[object, Stage] = {}
        for stage in self.stages.values():
            by = stage.record.get("shared_with")
            made.setdefault(stage.folder.with_name(by) if by else stage.folder, stage)
        return list(made.values())

    @property
    def first(self) -> Stage:
        return self.seeds[0]

    @property
    def summaries(self) -> list[dict[str, Any]]:
        """Empty unless it is an evaluation."""
        return [stage.summary for stage in self.seeds if stage.is_evaluation]

    @property
    def measures(self) -> bool:
        return bool(self.first.is_evaluation or self.first.measured)

    @cached_property
    def model(self) -> Path | None:
        """The one that it measures."""
        options, settings = self.first.options, self.first.settings
        path = options.get("ckpt_path") or settings.get("model.policy.path") or options.get("model")
        return self.first.resolve(path) if path and self.measures else None


def trials(groups: Sequence[Group]) -> list[Trial]:
    kept: dict[Trial, Trial] = {}  # each, and the one that stands for it
    every = every_trial(groups)
    for trial in sorted(every, key=lambda trial: trial.measures):
        places = [trial.model, *trial.model.parents] if trial.model else []
        makers = [t for t in kept if t.first.is_training and t.first.written in places]
        maker = min(makers, key=lambda t: t.first.folder != trial.first.folder, default=None)
        trial.maker = maker and kept[maker]
        kept[trial] = next((t for t in kept.values() if _repeats(trial, t)), trial)
        if kept[trial] is not trial:
            kept[trial].repeats.append(trial)
    shown = [trial for trial in every if kept[trial] is trial]
    _name(shown)
    return shown


def every_trial(groups: Sequence[Group]) -> list[Trial]:
    """Unnamed, and with the repeats."""
    found = []
    for group in groups:
        for stage in dict.fromkeys(stage for run in group.runs for stage in run.stages):
            own = {
                seed: r.stages[stage] for seed, r in group.by_seed().items() if stage in r.stages
            }
            source = f"{group.name}: {stage}" if stage and len(groups) > 1 else stage or group.name
            found.append(Trial(group.name, own, source))
    return found


def split(trials: Iterable[Trial], key: Callable[[Stage], Key]) -> dict[Key, list[Trial]]:
    parts: dict[Key, list[Trial]] = {}
    for trial in trials:
        parts.setdefault(key(trial.first), []).append(trial)
    return parts


def by_problem_set(trials: Sequence[Trial]) -> dict[tuple[str, str], list[Trial]]:
    """The evaluations, under the words for their problems and for what counts as right."""
    evaluations = (trial for trial in trials if trial.first.is_evaluation)
    return split(evaluations, lambda stage: (problem_set(stage), rule(stage, "accuracy")))


def best_taught(trials: Sequence[Trial]) -> Trial | None:
    """The one whose teacher stands for all. Each holds the teacher to its own limits."""

    def strength(trial: Trial) -> tuple[int, float]:
        accuracies = pick(trial.summaries, "teachers", "within_limits", "accuracy")
        return len(accuracies), sum(accuracies)

    return max((t for t in trials if pick(t.summaries, "teachers")), key=strength, default=None)


def _repeats(ours: Trial, theirs: Trial) -> bool:
    """Whether two are the same training, or measure the same model in the same way."""
    first, second = ours.first, theirs.first

    def results(trial: Trial) -> list[object]:
        figures = [[stage.summary.get(key) for key in _FIGURES] for stage in trial.seeds]
        return [figures, [(stage.metrics, stage.outcomes) for stage in trial.seeds]]

    def way(stage: Stage) -> dict[str, Any]:
        measuring = ("model.task", "model.validation_sampling", "data.source", "seed")
        return {
            key: value
            for key, value in stage.settings.items()
            if (key.startswith(measuring) if stage.config else key not in _NOT_MEASURING)
        }

    if first.is_training:
        return first.settings == second.settings and results(ours) == results(theirs)
    if not (ours.model and theirs.model) or problem_set(first) != problem_set(second):
        return False
    if ours.maker and theirs.maker and ours.maker is not theirs.maker:
        return False
    if results(ours) == results(theirs):  # a copy of a model goes by another path
        return True
    problems = [s.outcomes and s.outcomes.problems for s in (first, second)]
    alike = way(first) == way(second) and ours.stages.keys() == theirs.stages.keys()
    return ours.model == theirs.model and alike and bool(problems[0]) and problems[0] == problems[1]


def _name(trials: Sequence[Trial]) -> None:
    """By a recipe's `label`, or else by the stage that trained the model, or else by its path."""

    def choose(names: dict[Trial, str]) -> None:
        grouped = {trial: f"{trial.group}: {name}" for trial, name in names.items()}
        counts = Counter([TEACHER, *names.values(), *grouped.values()])
        for trial, name in names.items():
            unique = (each for each in (name, grouped[trial]) if counts[each] == 1)
            trial.label = next(unique, trial.source)

    def own(trial: Trial) -> str:
        return trial.first.record.get("label") or trial.first.name or trial.group

    choose({trial: own(trial) for trial in trials if trial.first.is_training})
    measuring = [trial for trial in trials if trial.measures]
    for peers in split(measuring, problem_set).values():
        names = {}
        for trial in peers:
            options = [
                f"{key} {value}"
                for key in _SHOWN_OPTIONS
                if (value := trial.first.options.get(key))
                and any(peer.first.options.get(key) != value for peer in peers)
            ]
            path = trial.model and "/".join(trial.model.parts[-2:])
            model = trial.maker.label if trial.maker else path or own(trial)
            names[trial] = trial.first.record.get("label") or ", ".join([model, *options])
            if trial.maker and all(stage.kept_its_start for stage in trial.maker.seeds):
                names[trial] += " (its starting model)"
        choose(names)
    labels = Counter(trial.label for trial in measuring)
    for trial in trials:
        is_shared = trial.measures and labels[trial.label] > 1
        trial.long_label = f"{trial.label} ({trial.source})" if is_shared else trial.label
