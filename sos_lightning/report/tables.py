"""The page's tables, as text and shades."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from statistics import fmean
from typing import Any

from sos_lightning.evaluation.statistics import over_seeds
from sos_lightning.report.curves import CHOOSERS
from sos_lightning.report.groups import Group, is_seed
from sos_lightning.report.labels import SHARES, TEACHER, kind, rule
from sos_lightning.report.reading import Stage, pick
from sos_lightning.report.trials import Trial, best_taught, by_problem_set, split
from sos_lightning.runs.recipe import OUT

Records = Sequence[Mapping[str, Any]]

_DETAILS = ("length", "truncated", "errors", "explored", "accuracy_published")


@dataclass(frozen=True)
class Cell:
    text: str = ""
    note: str = ""
    heat: float | None = None
    """From -1 to 1."""


Table = dict[str, dict[str, Cell]]
"""Each row's cells, by column."""


def columns(table: Table) -> list[str]:
    filled = {name for cells in table.values() for name, cell in cells.items() if cell.text}
    return [n for n in dict.fromkeys(n for cells in table.values() for n in cells) if n in filled]


def results(trials: Sequence[Trial]) -> Table:
    """Of evaluations on one set of problems, and of their teacher."""
    rows: Table = {}
    taught = [_share(pick(trial.summaries, "teachers", "within_limits")) for trial in trials]
    for trial, teacher in zip(trials, taught, strict=True):
        summaries = trial.summaries
        cells = {
            "Accuracy": _share(summaries),
            "Reward": _mean(pick(summaries, "score"), ".3f"),
            "Optimal": _share(summaries, "optimal", "interval_optimal"),
            "Published check": _share(summaries, "accuracy_published", "interval_published"),
            "Its own teacher": teacher if len(set(taught) - {Cell()}) > 1 else Cell(),
            "Where the teacher fails": _share(pick(summaries, "unsolved_set")),
            "Difficult set": _share(pick(summaries, "difficult_set")),
            "Steps to a solution": _mean(pick(summaries, "steps_to_solution", "mean"), ".1f"),
            "Steps against the teacher's": _saving(pick(summaries, "teachers", "explored_on_both")),
            "Cut off": _count(pick(summaries, "responses"), "cut_off"),
            "Unscored": _count(pick(summaries, "responses"), "unscored"),
            "Seeds": _seeds(summaries),
        }
        rows[trial.label] = cells
    if best := best_taught(trials):
        own = pick(best.summaries, "teachers")
        steps = _mean(pick(own, "steps_to_solution", "mean"), ".1f")
        cells = {"Accuracy": taught[trials.index(best)], "Steps to a solution": steps}
        rows[TEACHER] = cells | {"Seeds": _seeds(own)}
    return rows


def measures(trials: Sequence[Trial]) -> list[tuple[str, str, Table]]:
    """Validations and tests, with a table for each kind of figure and each scorer."""

    def words(stage: Stage) -> tuple[str, str]:
        heading = f"{kind(stage)}: the checkpoint that each stage chose"
        keys = filter(_is_shown, sorted(_measured(stage)))
        rules = " ".join(f"{key}: {own}." for key in keys if (own := rule(stage, key)))
        return heading if stage.is_training else "Validations and tests", rules

    parts = split((trial for trial in trials if _measured(trial.first)), words)
    return [(*key, _measures(chosen)) for key, chosen in parts.items()]


def recorded_tests(groups: Sequence[Group]) -> Table:
    """What `evaluate --against` recorded, even of a model that this page does not hold."""
    rows: Table = {}
    runs = [run for group in groups for run in group.runs]
    for run in runs:
        for stage in filter(lambda stage: "against" in stage.summary, run.stages.values()):
            test = stage.summary["against"]
            cells = {
                "Against": Cell(stage.options.get("against", "").removeprefix(f"{OUT}/")),
                "Gained": Cell(f"{test['gained']:,}"),
                "Lost": Cell(f"{test['lost']:,}"),
                "p": Cell(f"{test['p_value']:.2g}"),
            }
            name = ": ".join(filter(None, [run.name * (len(runs) > 1), stage.name]))
            rows[name or run.name] = cells
    return rows


def samples(trials: Sequence[Trial]) -> Table:
    """What each number of samples solves, and what it costs."""
    rows: Table = {}
    for trial in trials:
        for key, name in CHOOSERS.items():
            if found := pick(trial.summaries, key):
                rows[f"{trial.long_label}: {name}"] = {
                    f"k = {k}": _share(found, k) for k in found[0]
                }
        if found := pick(trial.summaries, "tokens_at"):
            cells = {f"k = {k}": _mean(pick(found, k), ",.0f") for k in found[0]}
            rows[f"{trial.long_label}: tokens a problem"] = cells
    return rows


def moves(trials: Sequence[Trial]) -> list[tuple[str, Table]]:
    """For each set of problems and heading, each kind of move's share, beside the first model's."""
    found = []
    sets = by_problem_set(trials)
    for (problems, _), chosen in sets.items():
        models = [(t.label, own) for t in chosen if (own := pick(t.summaries, "moves"))]
        if not models:
            continue
        teacher = (TEACHER, pick((best_taught(chosen) or chosen[0]).summaries, "teachers", "moves"))
        for heading in dict.fromkeys(heading for _, own in models for heading in own[0]):
            table = _moves([(label, pick(own, heading)) for label, own in [*models, teacher]])
            found.append((f"{heading}: {problems}" if len(sets) > 1 else heading, table))
    return found


def errors(trials: Sequence[Trial]) -> Table:
    rates = {
        trial.long_label: {
            sort: fmean(own["errors"][sort] / own["problems"] for own in trial.summaries)
            for sort in trial.first.summary["errors"]
        }
        for trial in trials
        if pick(trial.summaries, "errors")
    }
    most = max((rate for row in rates.values() for rate in row.values()), default=0) or 1
    return {
        label: {sort: Cell(f"{rate:.3f}", heat=-rate / most) for sort, rate in row.items()}
        for label, row in rates.items()
    }


def strategies(trials: Sequence[Trial], measure: str, form: str = ".2f") -> Table:
    """A heat map of one of the `strategies` measures, with a column a strategy."""
    rows: Table = {}
    for trial in trials:
        found = pick(trial.summaries, "strategies")
        for name in found[0] if found else ():
            if values := pick(found, name, measure):
                cell = Cell(f"{fmean(values):{form}}", heat=fmean(values))
                rows.setdefault(trial.long_label, {})[name] = cell
    return rows


def strategy_accuracies(trials: Sequence[Trial]) -> Table:
    """Stages with the same problems and limits share a row."""
    rows: Table = {}
    for measure in ("unlimited", "within_limits"):
        distinct: dict[tuple[tuple[str, Cell], ...], str] = {}
        for label, cells in strategies(trials, measure, ".1%").items():
            distinct.setdefault(tuple(cells.items()), label)
        for row, label in distinct.items():
            rows[measure.replace("_", " ") + f", as for {label}" * (len(distinct) > 1)] = dict(row)
    return rows


def differing_settings(groups: Sequence[Group]) -> Table:
    """A stage that only one group has is named, and its settings are left out."""
    runs = {group.name: max(group.runs, key=lambda run: len(run.stages)) for group in groups}
    rows = {"stages": {n: Cell(", ".join(r.stages) or "a single stage") for n, r in runs.items()}}
    for stage in dict.fromkeys(stage for run in runs.values() for stage in run.stages):
        having = {n: r.stages[stage].settings for n, r in runs.items() if stage in r.stages}
        for key in (key for own in having.values() for key in own if not is_seed(key)):
            cells = {name: Cell(str(own.get(key, "unset"))) for name, own in having.items()}
            rows[f"{stage}.{key}".lstrip(".")] = cells
    return {key: cells for key, cells in rows.items() if len(set(cells.values())) > 1}


def _measures(trials: Sequence[Trial]) -> Table:
    rows: Table = {}
    for trial in trials:
        finished = [stage for stage in trial.seeds if stage.summary or stage.measured]
        found = [row for stage in finished or trial.seeds if (row := _measured(stage))]
        cells = {
            key: _share(found, key) if key.endswith(SHARES) else _mean(pick(found, key), ".3f")
            for key in sorted({key for row in found for key in row})
            if _is_shown(key) and not trial.first.is_placeholder(key)
        }
        if trial.first.is_training:
            choice = [trial.first.settings.get(f"checkpoint.{k}", "") for k in ("mode", "monitor")]
            cells["Chosen by"] = Cell(" ".join(choice).strip() if finished else "")
            for column, key in (("At update", "step"), ("Swaps by then", "reference/swaps")):
                counts = pick(found, key)
                cells[column] = Cell(f"{round(fmean(counts), 1):,.10g}" if counts else "")
            if starts := sum(stage.kept_its_start for stage in finished):
                seeds = f", in {starts} of {len(finished)} seeds" * (len(finished) > 1)
                cells["At update"] = Cell(cells["At update"].text, f"the starting model{seeds}")
        label = trial.long_label if finished else f"{trial.long_label} (unfinished)"
        rows[label] = cells | {"Seeds": _seeds(found)}
    return rows


def _count(responses: Records, key: str) -> Cell:
    count, total = (sum(pick(responses, name)) for name in (key, "total"))
    return Cell(f"{count:,}", f"of {total:,}") if count else Cell()


def _saving(records: Records) -> Cell:
    """On the problems that both solve."""
    if not records or not all(record["teacher"] for record in records):
        return Cell()
    model, teacher = (fmean(pick(records, key)) for key in ("model", "teacher"))
    return Cell(f"{model / teacher - 1:+.1%}", f"{model:.1f} against {teacher:.1f}")


def _moves(models: Sequence[tuple[str, Records]]) -> Table:
    sorts = sorted({sort for _, seeds in models for seed in seeds for sort in seed})
    rows, firsts = Table(), dict[str, float]()
    for label, seeds in filter(lambda model: model[1], models):
        shares = {sort: fmean(seed.get(sort, 0) for seed in seeds) for sort in sorts}
        changes = {sort: f"{100 * (shares[sort] - first):+.1f}" for sort, first in firsts.items()}
        rows[label] = {s: Cell(f"{x:.1%}", changes.get(s, ""), x) for s, x in shares.items()}
        firsts = firsts or shares
    return rows


def _is_shown(key: str) -> bool:
    """An evaluation's tables say more of lengths and slips, and TensorBoard has them all."""
    split, _, name = key.partition("/")
    return split in ("val", "test") and name not in _DETAILS


def _measured(stage: Stage) -> Mapping[str, Any]:
    """An unfinished stage's latest validation stands in for its best."""
    if stage.summary or stage.measured:
        return stage.measured or stage.summary.get("best") or {}
    validated = [row for row in stage.metrics if any(key.startswith("val/") for key in row)]
    return validated[-1] if validated else {}


def _seeds(records: Records) -> Cell:
    return Cell(str(len(records)) if len(records) > 1 else "")


def _share(records: Records, key: str = "accuracy", interval: str = "interval") -> Cell:
    """One seed's own interval over its problems, or that of the mean over several seeds."""
    if not (values := pick(records, key)):
        return Cell()
    estimate = over_seeds(values).within(0, 1)
    bounds = estimate.interval or records[0].get(interval) or ()
    return Cell(f"{estimate.mean:.1%}", _range(bounds, ".1%"))


def _mean(values: Sequence[float], form: str) -> Cell:
    if not values or not all(map(isfinite, values)):
        return Cell("not finite" if values else "")
    estimate = over_seeds(values)
    return Cell(f"{estimate.mean:{form}}", _range(estimate.interval or (), form))


def _range(bounds: Sequence[float], form: str) -> str:
    """An interval of no width would claim a certainty that a few equal seeds do not give."""
    return (
        "all seeds equal" if len(set(bounds)) == 1 else " to ".join(f"{b:{form}}" for b in bounds)
    )
