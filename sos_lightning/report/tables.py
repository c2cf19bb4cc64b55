"""The page's tables, as text and shades."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from statistics import fmean
from typing import Any

from sos_lightning.evaluation.statistics import over_seeds, paired_test
from sos_lightning.report.comparing import SHARES, TEACHER
from sos_lightning.report.curves import CHOOSERS
from sos_lightning.report.groups import Group, Trial, by_problem_set, unseeded_settings
from sos_lightning.report.reading import Stage, pick
from sos_lightning.runs.recipe import OUT

Records = Sequence[Mapping[str, Any]]

TEACHER_FAILS = "Where the teacher fails"
_DETAILS = ("length", "truncated", "errors", "explored", "accuracy_published")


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
    """Of evaluations on one set of problems, and of their teachers."""
    rows: list[tuple[str, dict[str, Cell]]] = []
    teachers: list[tuple[str, dict[str, Cell]]] = []
    for trial in trials:
        if not (summaries := trial.summaries):
            continue
        cells = {
            "Accuracy": _share(summaries),
            "Reward": _mean(pick(summaries, "score"), ".3f"),
            "Optimal": _share(summaries, "optimal", "interval_optimal"),
            "Published check": _share(summaries, "accuracy_published", "interval_published"),
            TEACHER_FAILS: _share(pick(summaries, "unsolved_set")),
            "Difficult set": _share(pick(summaries, "difficult_set")),
            "Steps to a solution": _mean(pick(summaries, "steps_to_solution", "mean"), ".1f"),
            "Steps against the teacher's": _saving(pick(summaries, "teachers", "explored_on_both")),
            "Seeds": _seeds(summaries),
        }
        rows.append((trial.label, cells))
        own = pick(summaries, "teachers")
        taught = {
            "Accuracy": _share(pick(own, "within_limits")),
            "Steps to a solution": _mean(pick(own, "steps_to_solution", "mean"), ".1f"),
            "Seeds": cells["Seeds"],
        }
        if taught["Accuracy"].text and all(taught != earlier for _, earlier in teachers):
            teachers.append((trial.name.short, taught))
    for label, taught in teachers:
        rows.append((f"{TEACHER}, as for {label}" if len(teachers) > 1 else TEACHER, taught))
    return Table.of("Model", rows)


def measures(trials: Sequence[Trial]) -> Table:
    """What `validate` and `test` measured, and each training stage's best validation."""
    rows = []
    for trial in trials:
        finished = [stage for stage in trial.seeds if stage.summary or stage.measured]
        found = [row for stage in finished or trial.seeds if (row := _measured(stage))]
        if not found:
            continue
        cells = {}
        for key in sorted({key for row in found for key in row if _is_shown(key)}):
            if trial.seeds[0].is_placeholder(key):
                continue
            is_share = key.endswith(SHARES)
            cells[key] = _share(found, key) if is_share else _mean(pick(found, key), ".3f")
        trained = found if trial.seeds[0].is_training else []
        for column, key in (("At step", "step"), ("Swaps by then", "reference/swaps")):
            counts = pick(trained, key)
            cells[column] = Cell(f"{round(fmean(counts), 1):,.10g}" if counts else "")
        cells["Seeds"] = _seeds(found)
        rows.append((trial.label if finished else f"{trial.label} (unfinished)", cells))
    columns = sorted({name for _, cells in rows for name in cells}, key=lambda n: ("/" not in n, n))
    return Table.of("Stage", [("", dict.fromkeys(columns, Cell())), *rows])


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


def recorded_tests(groups: Sequence[Group]) -> Table:
    """What `evaluate --against` recorded, even of a model that this page does not hold."""
    rows = []
    runs = [run for group in groups for run in group.runs]
    for run in runs:
        for stage in run.stages.values():
            if test := stage.summary.get("against"):
                cells = {
                    "Against": Cell(stage.options.get("against", "").removeprefix(f"{OUT}/")),
                    "Gained": Cell(f"{test['gained']:,}"),
                    "Lost": Cell(f"{test['lost']:,}"),
                    "p": Cell(f"{test['p_value']:.2g}"),
                }
                rows.append((f"{run.name}: {stage.name}" if len(runs) > 1 else stage.name, cells))
    return Table.of("Stage", rows)


def samples(trials: Sequence[Trial]) -> Table:
    """What each number of samples solves, and what it costs."""
    rows = []
    for trial in trials:
        for key, name in CHOOSERS.items():
            if found := pick(trial.summaries, key):
                cells = {f"k = {k}": _share(found, k) for k in found[0]}
                rows.append((f"{trial.label}: {name}", cells))
        if found := pick(trial.summaries, "tokens_at"):
            cells = {f"k = {k}": _mean(pick(found, k), ",.0f") for k in found[0]}
            rows.append((f"{trial.label}: tokens a problem", cells))
    return Table.of("Model", rows)


def moves(trials: Sequence[Trial]) -> list[tuple[str, Table]]:
    """For each set of problems and heading, each kind of move's share, beside the first model's."""
    found = []
    sets = by_problem_set(trials)
    for problems, chosen in sets:
        models = [(t.name.short, own) for t in chosen if (own := pick(t.summaries, "moves"))]
        if not models:
            continue
        teacher = (TEACHER, pick(chosen[0].summaries, "teachers", "moves"))
        for heading in dict.fromkeys(heading for _, own in models for heading in own[0]):
            table = _moves([(label, pick(own, heading)) for label, own in [*models, teacher]])
            found.append((f"{heading}: {problems}" if len(sets) > 1 else heading, table))
    return found


def errors(trials: Sequence[Trial]) -> Table:
    rates = [
        (
            t.label,
            {k: fmean(s["errors"][k] / s["problems"] for s in found) for k in found[0]["errors"]},
        )
        for t in trials
        if (found := [summary for summary in t.summaries if "errors" in summary])
    ]
    most = max((rate for _, row in rates for rate in row.values()), default=0) or 1
    rows = [
        (label, {kind: Cell(f"{rate:.3f}", heat=-rate / most) for kind, rate in row.items()})
        for label, row in rates
    ]
    return Table.of("Model", rows)


def strategies(trials: Sequence[Trial], measure: str, form: str) -> Table:
    """A heat map of one of the `strategies` measures, with a column a strategy."""
    rows = []
    for trial in trials:
        cells, found = {}, pick(trial.summaries, "strategies")
        for name in found[0] if found else ():
            values = pick(found, name, measure)
            cells[name] = Cell(f"{fmean(values):{form}}", heat=fmean(values)) if values else Cell()
        rows.append((trial.label, cells))
    return Table.of("Model", rows)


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


def _saving(records: Records) -> Cell:
    """On the problems that both solve."""
    if not records or not all(record["teacher"] for record in records):
        return Cell()
    model, teacher = (fmean(pick(records, key)) for key in ("model", "teacher"))
    return Cell(f"{model / teacher - 1:+.1%}", f"{model:.1f} against {teacher:.1f}")


def _moves(models: Sequence[tuple[str, Records]]) -> Table:
    kinds = sorted({kind for _, seeds in models for seed in seeds for kind in seed})
    shares = [
        (label, {kind: fmean(seed.get(kind, 0) for seed in seeds) for kind in kinds})
        for label, seeds in models
        if seeds
    ]
    rows = []
    for label, own in shares:
        cells = {}
        for kind, share in own.items():
            change = "" if own is shares[0][1] else f"{100 * (share - shares[0][1][kind]):+.1f}"
            cells[kind] = Cell(f"{share:.1%}", change, heat=share)
        rows.append((label, cells))
    return Table.of("Model", rows)


def _is_shown(key: str) -> bool:
    """An evaluation's tables say more of lengths and slips, and TensorBoard has them all."""
    split, _, name = key.partition("/")
    return split in ("val", "test") and name not in _DETAILS


def _measured(stage: Stage) -> Mapping[str, Any] | None:
    if stage.summary or stage.measured:
        return stage.measured or stage.summary.get("best")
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
