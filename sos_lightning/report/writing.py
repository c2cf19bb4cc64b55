"""Fill the templates. Jinja escapes every value, and `viewer.js` writes text nodes only."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sos_lightning.errors import require
from sos_lightning.files.atomic import atomic_file
from sos_lightning.report import chart, curves, tables, viewer
from sos_lightning.report.estimates import pick
from sos_lightning.report.groups import Group, read_groups, trials
from sos_lightning.report.published import PUBLISHED


def write_report(folders: Sequence[str | Path], out: str | Path) -> None:
    """Write the page about these runs to a `.html` file, or their learning curves to a `.svg`."""
    out = Path(out)
    check_suffix(out)
    groups = read_groups([Path(folder) for folder in folders])
    text = _figure(groups) if out.suffix == ".svg" else _page(groups)
    with atomic_file(out) as handle:
        handle.write(text.encode(errors="replace"))  # a model can write half a character


def check_suffix(out: Path) -> None:
    require(out.suffix in (".html", ".svg"), f"{out} must end in .html or .svg")


def _page(groups: Sequence[Group]) -> str:
    rows = trials(groups)
    summaries = [stage.summary for row in rows for stage in row.seeds if stage.is_evaluation]
    script = (files(__package__) / "templates" / "viewer.js").read_text(encoding="utf-8")
    return _render(
        "page.html",
        groups=groups,
        results=tables.results(rows),
        published=PUBLISHED if [4] in pick(summaries, "numbers") else None,
        paired=tables.paired_tests(groups),
        measures=tables.measures(rows),
        curves=[chart for kind in curves.learning_curves(rows) for chart in kind],
        against_kl=curves.reward_against_kl(rows),
        against_budget=curves.accuracy_against_budget(rows),
        errors=tables.errors(rows),
        correctness=tables.strategies(rows, "correctness_alignment", ".2f"),
        states=tables.strategies(rows, "state_alignment", ".2f"),
        strategies=tables.strategy_accuracies(rows),
        skipped=sorted(set(pick(summaries, "strategies_skipped"))),
        settings=tables.differing_settings(groups),
        searches=viewer.search_sets(groups),
        samples=viewer.sample_sets(groups),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _figure(groups: Sequence[Group]) -> str:
    rows = trials(groups)
    charts = [kind[0] for kind in curves.learning_curves(rows)]
    if not any(chart.percent for chart in charts):  # a reward, unlike accuracy, can be hacked
        charts += curves.reward_against_kl(rows)
    require(charts, "there is no curve to draw: no stage has logged training metrics")
    return _render("figure.svg", charts=charts)


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["chart_width"] = chart.WIDTH
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(values)
