"""Fill the templates. Jinja escapes every value, and the scripts write text nodes only."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sos_lightning.errors import require
from sos_lightning.files.atomic import atomic_file
from sos_lightning.report import curves, gaps, tables, viewer
from sos_lightning.report.chart import Chart
from sos_lightning.report.comparing import contests
from sos_lightning.report.drawing import Drawing, draw, draw_figure
from sos_lightning.report.groups import Group, read_groups, title
from sos_lightning.report.keeping import MOST_SAMPLES
from sos_lightning.report.labels import RL
from sos_lightning.report.reading import pick
from sos_lightning.report.trials import by_problem_set, trials
from sos_lightning.tasks.transcripts import said

_SCRIPTS = ("page.js", "charts.js", "tree.js", "viewer.js")


def write_report(folders: Sequence[str | Path], out: str | Path, by_budget: bool = False) -> None:
    """Write the page about these runs to a `.html` file, or a figure to a `.svg`.

    That shows their learning curves, or with `by_budget` their accuracy against the step budget.
    """
    out = Path(out)
    check_suffix(out)
    paths = [Path(folder) for folder in folders]
    groups = read_groups(paths)
    text = _figure(groups, by_budget) if out.suffix == ".svg" else _page(groups, title(paths))
    with atomic_file(out) as handle:
        handle.write(text.encode(errors="replace"))  # a model can write half a character


def check_suffix(out: Path) -> None:
    require(out.suffix in (".html", ".svg"), f"{out} must end in .html or .svg")


def _page(groups: Sequence[Group], title: str) -> str:
    rows = trials(groups)
    summaries = [summary for row in rows for summary in row.summaries]
    templates = files(__package__) / "templates"
    script = "".join((templates / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    return _render(
        "page.html",
        title=title,
        groups=groups,
        gaps=gaps.missing(rows),
        symptoms=gaps.symptoms(rows),
        contests=contests(rows),
        results=[(*words, tables.results(own)) for words, own in by_problem_set(rows).items()],
        has_published=[4] in pick(summaries, "numbers"),
        is_countdown=bool(pick(summaries, "accuracy_published")),
        paired=tables.recorded_tests(groups),
        has_searches=any(row.first.is_search for row in rows),
        measures=tables.measures(rows),
        curves=_drawn("curve", [chart for kind in curves.learning_curves(rows) for chart in kind]),
        against_kl=_drawn("kl", curves.reward_against_kl(rows)),
        against_budget=_drawn("budget", curves.accuracy_against_budget(rows)),
        against_samples=_drawn("samples", curves.accuracy_against_samples(rows)),
        sample_costs=tables.samples(rows),
        moves=tables.moves(rows),
        errors=tables.errors(rows),
        correctness=tables.strategies(rows, "correctness_alignment"),
        states=tables.strategies(rows, "state_alignment"),
        strategies=tables.strategy_accuracies(rows),
        skipped=sorted(set(pick(summaries, "strategies_skipped"))),
        settings=tables.differing_settings(groups),
        searches=viewer.search_sets(rows),
        samples=viewer.sample_sets(rows),
        most_samples=MOST_SAMPLES,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _figure(groups: Sequence[Group], by_budget: bool) -> str:
    rows = trials(groups)
    if by_budget:
        charts = curves.accuracy_against_budget(rows)
        require(charts, "there is no curve to draw: no evaluation holds a search that succeeded")
        return draw_figure(charts)
    charts = [c for kind in curves.learning_curves(rows) for c in kind if c.title == kind[0].title]
    # A reward, unlike accuracy, can be hacked.
    if not any(chart.percent and chart.title.startswith(f"{RL}:") for chart in charts):
        charts += curves.reward_against_kl(rows)
    require(charts, "there is no curve to draw: no stage has logged training metrics")
    return draw_figure(charts)


def _drawn(name: str, charts: Sequence[Chart]) -> list[Drawing]:
    return [draw(chart, f"{name}{place}") for place, chart in enumerate(charts)]


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["columns"], environment.globals["Cell"] = tables.columns, tables.Cell
    environment.filters["said"] = said
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(values)
