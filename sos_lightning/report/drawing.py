"""Draw charts with matplotlib: one at a time for the page, or side by side as a figure."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sos_lightning.report.chart import SWAP_KEY, WIDTH, Chart, Series

# Okabe and Ito's colours, which stay apart for colour-blind readers, and then some of Paul Tol's.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#111111", "#aa4499", "#8c510a"),
)
_TEACHER, _INK = "#7a828e", "#4b5563"
# In points, which are the SVG's units. The page leaves out the title's room, and the legend's.
_TITLE, _HEIGHT = 22, 250
_SWAP_ROW, _MOST_SWAP_ROWS = 0.055, 8  # a row's share of the height
_STYLE = {
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 12,
    "text.parse_math": False,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": "#b9c0ca",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e2e5ea",
    "xtick.color": _INK,
    "ytick.color": _INK,
    "ytick.major.size": 0,
    "figure.dpi": 72,
}
_SWAP: dict[str, Any] = {"marker": "D", "markersize": 5, "mfc": "white", "linestyle": ""}


@dataclass
class Drawing:
    """A chart for the page, which sets its title and legend as HTML."""

    title: str
    unit: str
    svg: str
    series: list[dict[str, Any]]
    """What `charts.js` reads."""
    swap_notes: list[str]


def draw(chart: Chart, name: str) -> Drawing:
    """`name` starts the ids in the SVG, which the page uses to hide a series."""
    with _styled(name):
        figure = Figure((WIDTH / 72, _HEIGHT / 72))
        axes = _plot(figure, chart, name, 0, -_TITLE)
        svg = _svg(figure)
    series = [
        {"label": s.label, "seeds": len(s.lines), "points": _readings(chart, s, axes)} | _look(s)
        for s in chart.series
    ]
    # Unnamed parts get ids such as axes_1, which would repeat from chart to chart.
    svg = re.sub(r' id="[a-z\d.]+_\d+"', "", svg[svg.index("<svg") :])
    notes = [f"◇ {note}" if note == SWAP_KEY else note for note in chart.swap_notes]
    return Drawing(chart.title, chart.unit, svg, series, notes)


def draw_figure(charts: Sequence[Chart]) -> str:
    with _styled("figure"):
        figure = Figure((WIDTH * len(charts) / 72, max(chart.height for chart in charts) / 72))
        for place, chart in enumerate(charts):
            axes = _plot(figure, chart, f"chart{place}", place * WIDTH, 0)
            axes.set_title(chart.title, loc="left", weight="bold", size=12, color="#111827", pad=12)
            keys = [Line2D([], [], **_look(series)) for series in chart.series]
            for note in chart.swap_notes:
                keys.append(Line2D([], [], color=_INK, visible=note == SWAP_KEY, **_SWAP))
            texts = ["\n".join(map(_printable, lines)) for _, _, lines in chart.legend]
            corner = (-0.1, -0.22)
            axes.legend(
                keys,
                texts,
                loc="upper left",
                bbox_to_anchor=corner,
                frameon=False,
                fontsize=11,
                labelspacing=0.35,
            )
        return _svg(figure)


def _plot(figure: Figure, chart: Chart, name: str, right: int, down: int) -> Axes:
    (width, height), x, y = figure.get_size_inches() * 72, chart.x, chart.y
    corner = (right + x.start) / width, 1 - (down + y.start) / height
    axes = figure.add_axes((*corner, (x.end - x.start) / width, (y.start - y.end) / height))
    for place, series in enumerate(chart.series):
        _plot_series(axes, chart, series, f"{name}-series{place}")
    axes.set_xlabel(chart.x_label)
    axes.set_yticks(y.ticks, [f"{100 * t:g}%" if chart.percent else f"{t:g}" for t in y.ticks])
    if chart.doubling:
        axes.set_xscale("log", base=2)
    ticks = sorted({k for s in chart.series for k in s.band.x}) if chart.doubling else x.ticks
    axes.set_xticks(ticks, [f"{t / 1000:g}k" if t >= 10_000 else f"{t:g}" for t in ticks])
    if chart.marked:
        _mark_swaps(axes, chart, name)
    return axes


def _plot_series(axes: Axes, chart: Chart, series: Series, name: str) -> None:
    band, look = series.band, _look(series)
    colour, stairs = look["color"], chart.staircase
    if len(series.lines) > 1:
        alpha = max(0.4 / (1 + len(chart.series)), 0.06)
        shade = {
            "color": colour,
            "alpha": alpha,
            "linewidth": 0,
            "step": "post" if stairs else None,
        }
        axes.fill_between(band.x, band.low, band.high, gid=f"{name}-band", **shade)
    dots: dict[str, Any] = {
        "marker": "o",
        "markersize": 3.5,
        "markevery": 1 if chart.doubling else [-1],
    }
    form: dict[str, Any] = {"linewidth": 1.8, "drawstyle": "steps-post" if stairs else "default"}
    axes.plot(band.x, band.mean, gid=f"{name}-mean", **look, **dots, **form)


def _mark_swaps(axes: Axes, chart: Chart, name: str) -> None:
    """A diamond on the line, joined to its step above the lines, in the first row with room."""
    left, right = axes.get_xlim()
    rows: list[list[float]] = []
    for place, series in enumerate(chart.series):
        if series not in chart.marked:
            continue
        band, colour, gid = series.band, _look(series)["color"], f"{name}-series{place}"
        xs, ys = (np.interp(series.swaps, band.steps, along) for along in (band.x, band.mean))
        axes.plot(xs, ys, gid=f"{gid}-swaps", color=colour, zorder=3, **_SWAP)
        for step, x, y in zip(series.swaps, xs, ys, strict=True):
            room = (right - left) * 0.022 * len(f"{step:.0f}")
            free = [row for row in rows if all(abs(x - other) > room for other in row)]
            if not free and len(rows) < _MOST_SWAP_ROWS:
                rows.append([])
            row = (free or [min(rows, key=len)])[0]
            row.append(x)
            height = 1 - _SWAP_ROW * next(i for i, own in enumerate(rows) if own is row)
            tie = {"arrowstyle": "-", "color": colour, "alpha": 0.35, "linewidth": 0.7}
            words = {"ha": "center", "size": 9, "color": colour, "gid": f"{gid}-swap{step:.0f}"}
            where = (x, y), (x, height), "data", ("data", "axes fraction")
            label = axes.annotate(f"{step:.0f}", *where, arrowprops=tie, **words)
            cast(Artist, label.arrow_patch).set_gid(f"{gid}-tie{step:.0f}")
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom, bottom + (top - bottom) / (1 - _SWAP_ROW * len(rows)))


def _look(series: Series) -> dict[str, Any]:
    if series.colour is None:
        return {"color": _TEACHER, "linestyle": "dashed"}
    lap, place = divmod(series.colour, len(_COLOURS))
    dashes = ("solid", "dashed", "dotted", "dashdot")[(2 * lap + series.dashes) % 4]
    return {"color": _COLOURS[place], "linestyle": dashes}


def _readings(chart: Chart, series: Series, axes: Axes) -> list[tuple[float, float, float, str]]:
    """Each point's step, its place in percent from the left and the top, and its value in words."""
    band, form = series.band, ".1%" if chart.percent else ".4g"
    places = axes.transData.transform(np.column_stack([band.x, band.mean])) / (WIDTH, _HEIGHT)
    readings = []
    for i, (across, up) in enumerate(100 * places):
        words = f"{band.mean[i]:{form}}"
        if band.low[i] < band.high[i]:
            words += f" ({band.low[i]:{form}} to {band.high[i]:{form}})"
        if series.lines[0].steps:
            words += f" at KL {band.x[i]:.3g}"
        if band.steps[i] in series.swaps:
            words += ", swap"
        readings.append((float(band.steps[i]), round(across, 1), round(100 - up, 1), words))
    return readings


@contextmanager
def _styled(name: str) -> Iterator[None]:
    """The same bytes each time, whatever the user's own matplotlib settings."""
    with style.context(["default", _STYLE | {"svg.hashsalt": name}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # text stays text, for the reader's own fonts
        yield


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return text.getvalue().replace("'DejaVu Sans'", "system-ui, Arial")


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
