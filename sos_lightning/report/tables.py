"""The page's tables, as text and shades."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from statistics import fmean
from typing import Any

from sos_lightning.report.estimates import over_seeds, pick
from sos_lightning.report.groups import Group, Trial, unseeded_settings
from sos_lightning.report.reading import Stage
from sos_lightning.tasks.countdown.statistics import paired_test
from sos_lightning.tasks.countdown.strategies import PAPER_STRATEGIES
from sos_lightning.tasks.countdown.verifier import ERROR_KINDS

Records = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Cell:
    text: str = ""
    note: str = ""
    heat: float | None = None
    """From -1 to 1."""


@dataclass
class Table:
    corner: str
    columns: list[str]
    rows: list[tuple[str, list[Cell]]]

    @classmethod
    def of(cls, corner: str, rows: Sequence[tuple[str, dict[str, Cell]]]) -> "Table":
        """Without the rows and columns that would be empty."""
        filled = {name for _, cells in rows for name, cell in cells.items() if cell.text}
        columns = [n for n in dict.fromkeys(n for _, cells in rows for n in cells) if n in filled]
        body = [(label, [cells.get(name, Cell()) for name in columns]) for label, cells in rows]
        return cls(corner, columns, [row for row in body if any(cell.text for cell in row[1])])

    def __bool__(self) -> bool:
        return bool(self.rows)


def results(trials: Sequence[Trial]) -> Table:
    rows: list[tuple[str, dict[str, Cell]]] = []
    teachers: list[tuple[str, dict[str, Cell]]] = []
    for trial in trials:
        if not (summaries := _summaries(trial)):
            continue
        numbers = ", ".join(map(str, summaries[0].get("numbers", [])))
        split = trial.seeds[0].options.get("split", "")
        kind = ", ".join(filter(None, [numbers and f"{numbers} numbers", split]))
        cells = {
            "Accuracy": _share(summaries),
            "Published check": _share(summaries, "accuracy_published", "interval_published"),
            "Unsolved set": _share(pick(summaries, "unsolved_set")),
            "Difficult set": _share(pick(summaries, "difficult_set")),
            "Steps to a solution": _mean(pick(summaries, "steps_to_solution", "mean"), ".1f"),
            "Problems": Cell(f"{summaries[0]['problems']:,}", kind),
            "Seeds": _seeds(summaries),
        }
        for k in summaries[0].get("pass_at", {}):
            cells[f"pass@{k}"] = _share(pick(summaries, "pass_at"), k)
        rows.append((trial.label, cells))
        taught = {
            "Accuracy": _share(pick(summaries, "teachers", "within_limits")),
            "Problems": cells["Problems"],
            "Seeds": cells["Seeds"],
        }
        if taught["Accuracy"].text and all(taught != earlier for _, earlier in teachers):
            teachers.append((trial.label, taught))
    for label, taught in teachers:
        rows.append((f"teachers, as for {label}" if len(teachers) > 1 else "teachers", taught))
    return Table.of("Stage", rows)


def measures(trials: Sequence[Trial]) -> Table:
    """What `validate` and `test` measured, and each training stage's best validation."""
    rows = []
    for trial in trials:
        finished = [stage for stage in trial.seeds if stage.summary]
        found = [row for stage in finished or trial.seeds if (row := _measured(stage))]
        if not found:
            continue
        cells = {}
        for split in ("test", "val"):
            cells[f"{split}/accuracy"] = _share(found, f"{split}/accuracy")
            for name in ("reward", "loss", "kl_to_initial"):
                cells[f"{split}/{name}"] = _mean(pick(found, f"{split}/{name}"), ".3f")
        trained = [] if "metrics" in trial.seeds[0].summary else found
        for column, key in (("At step", "step"), ("Swaps by then", "reference/swaps")):
            counts = pick(trained, key)
            cells[column] = Cell(f"{round(fmean(counts), 1):,.10g}" if counts else "")
        cells["Seeds"] = _seeds(found)
        rows.append((trial.label if finished else f"{trial.label} (unfinished)", cells))
    return Table.of("Stage", rows)


def paired_tests(groups: Sequence[Group]) -> Table:
    """Each evaluation against the one before it on the same problems."""
    rows = []
    runs = [run for group in groups for run in group.runs]
    for run in runs:
        for stages in run.comparable_searches:
            solved = [[line["solved"] for line in stage.searches] for stage in stages]
            for index in range(1, len(stages)):
                test = paired_test(solved[index - 1], solved[index])
                cells = {
                    "Gained": Cell(f"{test['gained']:,}"),
                    "Lost": Cell(f"{test['lost']:,}"),
                    "p": Cell(f"{test['p_value']:.2g}"),
                }
                pair = f"{stages[index - 1].name} \N{RIGHTWARDS ARROW} {stages[index].name}"
                rows.append((f"{run.name}: {pair}" if len(runs) > 1 else pair, cells))
    return Table.of("Stages", rows)


def errors(trials: Sequence[Trial]) -> Table:
    rates = [
        (t.label, {k: fmean(s["errors"][k] / s["problems"] for s in found) for k in ERROR_KINDS})
        for t in trials
        if (found := _summaries(t))
    ]
    most = max((rate for _, row in rates for rate in row.values()), default=0) or 1
    rows = [
        (label, {kind: Cell(f"{rate:.3f}", heat=-rate / most) for kind, rate in row.items()})
        for label, row in rates
    ]
    return Table.of("Stage", rows)


def strategies(trials: Sequence[Trial], measure: str, form: str) -> Table:
    """A heat map of one of the `strategies` measures, with a column a strategy."""
    rows = []
    for trial in trials:
        cells = {}
        for name in PAPER_STRATEGIES:
            values = pick(_summaries(trial), "strategies", name, measure)
            cells[name] = Cell(f"{fmean(values):{form}}", heat=fmean(values)) if values else Cell()
        rows.append((trial.label, cells))
    return Table.of("Stage", rows)


def strategy_accuracies(trials: Sequence[Trial]) -> Table:
    """Stages with the same problems and limits share a row."""
    rows = []
    for measure, name in (("unlimited", "unlimited"), ("within_limits", "within limits")):
        table = strategies(trials, measure, ".1%")
        distinct: dict[tuple[Cell, ...], str] = {}
        for label, cells in table.rows:
            distinct.setdefault(tuple(cells), label)
        for row, label in distinct.items():
            title = f"{name}, as for {label}" if len(distinct) > 1 else name
            rows.append((title, dict(zip(table.columns, row, strict=True))))
    return Table.of("Search", rows)


def differing_settings(groups: Sequence[Group]) -> Table:
    """A stage that only one group has is named, and its settings are left out."""
    runs = {group.name: max(group.runs, key=lambda run: len(run.stages)) for group in groups}
    shown = {
        name: {"stages": ", ".join(run.stages) or "a single stage"} for name, run in runs.items()
    }
    for stage in dict.fromkeys(stage for run in runs.values() for stage in run.stages):
        prefix = f"{stage}." if stage else ""
        having = {name: unseeded_settings(r) for name, r in runs.items() if stage in r.stages}
        keys = [prefix + key for name in having for key in runs[name].stages[stage].settings]
        for name, settings in having.items():
            shown[name] |= {key: str(settings.get(key, "unset")) for key in keys}
    rows = []
    for key in dict.fromkeys(key for values in shown.values() for key in values):
        cells = {name: Cell(values[key]) for name, values in shown.items() if key in values}
        if len(set(cells.values())) > 1:
            rows.append((key, cells))
    return Table.of("Setting", rows)


def _summaries(trial: Trial) -> Records:
    return [stage.summary for stage in trial.seeds if stage.is_evaluation]


def _measured(stage: Stage) -> Mapping[str, Any] | None:
    if stage.summary:
        return stage.summary.get("metrics") or stage.summary.get("best")
    validated = [row for row in stage.metrics if any(key.startswith("val/") for key in row)]
    return validated[-1] if validated else None


def _seeds(records: Records) -> Cell:
    return Cell(str(len(records)) if len(records) > 1 else "")


def _share(records: Records, key: str = "accuracy", interval: str = "interval") -> Cell:
    """One seed's own interval over its problems, or that of the mean over several seeds."""
    if not (values := pick(records, key)):
        return Cell()
    estimate = over_seeds(values)
    bounds = estimate.interval or records[0].get(interval) or ()
    return Cell(f"{estimate.mean:.1%}", _range([min(max(end, 0), 1) for end in bounds], ".1%"))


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
