"""Say why a part of the page is missing, and what the runs found wrong with themselves."""

from collections.abc import Callable, Sequence

from sos_lightning.report.reading import Stage
from sos_lightning.report.trials import Trial

_NAMED = 4
_REASONS: dict[str, Callable[[Stage], object]] = {
    "No searches to view, because evaluate had no --out": lambda stage: (
        stage.is_search and _had_no_out(stage)
    ),
    "No searches to view, because the file that evaluate --out writes is not here": lambda stage: (
        stage.is_search and not stage.searches and not _had_no_out(stage)
    ),
    "No searches to view, because their puzzle's class cannot be imported": lambda stage: (
        stage.searches and not stage.puzzle
    ),
    "No teacher, because its traces were written with hindsight, and are no search": lambda stage: (
        stage.had_hindsight
    ),
    "No samples to read, because their file was not kept": lambda stage: (
        ("task" in stage.summary or {"val/reward", "test/reward"} & {*stage.measured})
        and not stage.samples
    ),
    "No learning curve, because metrics.jsonl is empty or was not kept": lambda stage: (
        stage.is_training and not stage.metrics
    ),
    "No final figures, because the stage has not finished": lambda stage: (
        stage.is_training and not stage.summary
    ),
}


def missing(trials: Sequence[Trial]) -> list[str]:
    found = {
        reason: [trial.source for trial in trials if any(map(holds, trial.seeds))]
        for reason, holds in _REASONS.items()
    }
    found["Listed once, because a later stage has the same model"] = [
        f"{repeat.source} repeats {trial.source}" for trial in trials for repeat in trial.repeats
    ]
    return [
        f"{reason} ({'; '.join(names[:_NAMED])}"
        + (f"; and {len(names) - _NAMED} more)." if len(names) > _NAMED else ").")
        for reason, names in found.items()
        if names
    ]


def symptoms(trials: Sequence[Trial]) -> list[tuple[str, str]]:
    """Each message, after the stage that gave it."""
    return [
        (trial.source + f", seed {seed}" * (len(trial.seeds) > 1), message)
        for trial in trials
        for seed, stage in trial.stages.items()
        if stage in trial.seeds
        for message in stage.summary.get("symptoms", ())
    ]


def _had_no_out(stage: Stage) -> bool:
    return "command" in stage.options and "out" not in stage.options
