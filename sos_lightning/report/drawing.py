"""Draw charts with matplotlib: one at a time for the page, or side by side as a figure."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import ceil
from textwrap import fill
from typing import Any, cast

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import offset_copy

from sos_lightning.report.chart import Chart, Series

# Okabe and Ito's colours, which stay apart for colour-blind readers, and then some of Paul Tol's.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#111111", "#aa4499", "#8c510a"),
)
_TEACHER, _INK = "#7a828e", "#4b5563"
# In points, which are the SVG's units.
_WIDTH, _HEIGHT, _LEGEND_LINE, _SWAP_ROW = 400, 250, 16, 10
_CHARACTERS, _MOST_SWAP_ROWS = 48, 8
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
    "axes.formatter.useoffset": False,
    "grid.color": "#e2e5ea",
    "xtick.color": _INK,
    "ytick.color": _INK,
    "ytick.major.size": 0,
    "figure.dpi": 72,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 12,
    "legend.frameon": False,
    "legend.fontsize": 11,
    "legend.labelspacing": 0.35,
}


@dataclass
class Drawing:
    """A chart for the page, which sets its title and legend as HTML."""

    chart: Chart
    svg: str
    series: list[dict[str, Any]]
    """What `charts.js` reads."""


def draw(chart: Chart, name: str) -> Drawing:
    """`name` starts the ids in the SVG, which the page uses to hide a series."""
    with _styled(name):
        figure = Figure((_WIDTH / 72, _HEIGHT / 72))
        room = _plot(axes := figure.subplots(), chart, name)
        figure.subplots_adjust(0.14, 0.18, 0.96, 0.96 - room / _HEIGHT)
        svg = _svg(figure)
    series = [
        {"label": s.label, "seeds": len(s.lines), "points": _readings(chart, s, axes)} | _look(s)
        for s in chart.series
    ]
    # Unnamed parts get ids such as axes_1, which would repeat from chart to chart.
    return Drawing(chart, re.sub(r' id="[a-z\d.]+_\d+"', "", svg[svg.index("<svg") :]), series)


def draw_figure(charts: Sequence[Chart]) -> str:
    legends = [
        [s.label + f" ({len(s.lines)} seeds)" * (len(s.lines) > 1) for s in chart.series]
        + chart.swap_notes
        + [chart.rule] * bool(chart.rule)
        for chart in charts
    ]
    legends = [[fill(_printable(text), _CHARACTERS) for text in texts] for texts in legends]
    lines = max(sum(text.count("\n") + 1 for text in texts) for texts in legends)
    with _styled("figure"):
        columns = len(charts) if len(charts) < 4 else 2
        rows = ceil(len(charts) / columns)
        size = _WIDTH * columns / 72, (_HEIGHT + _LEGEND_LINE * (lines + 3)) * rows / 72
        figure = Figure(size, layout="constrained")
        for place, (chart, texts) in enumerate(zip(charts, legends, strict=True)):
            axes = figure.add_subplot(rows, columns, place + 1)
            room = _plot(axes, chart, f"chart{place}")
            title = fill(_printable(chart.title), _CHARACTERS)
            axes.set_title(title, color="#111827", pad=10 + room)
            keys = [Line2D([], [], **_look(series)) for series in chart.series]
            keys += [Line2D([], [], visible=False)] * (len(texts) - len(keys))
            axes.legend(keys, texts, loc="upper left", bbox_to_anchor=(-0.1, -0.26))
        return _svg(figure)


def _plot(axes: Axes, chart: Chart, name: str) -> int:
    """Returns the height that the swaps' numbers take above it."""
    for place, series in enumerate(chart.series):
        band, look, gid = series.band, _look(series), f"{name}-series{place}"
        if chart.unit == "budget":
            look["drawstyle"] = "steps-post"
        if len(series.lines) > 1:
            shade = {"color": look["color"], "alpha": max(0.4 / (1 + len(chart.series)), 0.06)}
            shade |= {"linewidth": 0, "step": "post" if chart.unit == "budget" else None}
            axes.fill_between(band.x, band.low, band.high, gid=f"{gid}-band", **shade)
        look |= {"marker": "o", "markersize": 3.5, "markevery": 1 if chart.unit == "k =" else [-1]}
        axes.plot(band.x, band.mean, gid=f"{gid}-mean", linewidth=1.8, clip_on=False, **look)
    axes.set_xlabel(chart.x_label)
    if chart.unit != "update":
        axes.set_xscale("log", base=2 if chart.unit == "k =" else 10)
        if chart.unit == "budget":
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_minor_formatter("")
        axes.xaxis.set_major_formatter("{x:g}")
    elif not chart.x_label.startswith("KL"):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if chart.percent:
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        axes.set_ylim(*np.clip(axes.get_ylim(), 0, 1))
    return _mark_swaps(axes, chart, name)


def _mark_swaps(axes: Axes, chart: Chart, name: str) -> int:
    """A diamond on the line, joined to its update above the chart, in the first row with room."""
    rows: list[list[float]] = [[] for _ in range(_MOST_SWAP_ROWS)]
    digit = 0.022 * np.ptp(axes.get_xlim())
    figure = cast(Figure, axes.figure)
    above = partial(offset_copy, axes.get_xaxis_transform(), figure, units="points")
    for series in chart.marked:
        band, colour = series.band, _look(series)["color"]
        gid = f"{name}-series{chart.series.index(series)}"
        xs, ys = (np.interp(series.swaps, band.counts, along) for along in (band.x, band.mean))
        axes.plot(xs, ys, "D", gid=f"{gid}-swaps", color=colour, ms=5, mfc="white", zorder=3)
        for update, x, y in zip((f"{swap:.0f}" for swap in series.swaps), xs, ys, strict=True):
            crowds = [sum(abs(x - other) <= digit * len(update) for other in row) for row in rows]
            rows[row := crowds.index(min(crowds))].append(x)
            tie = {"arrowstyle": "-", "color": colour, "alpha": 0.35, "linewidth": 0.7}
            words = {"ha": "center", "size": 9, "color": colour, "gid": f"{gid}-swap{update}"}
            place = above(y=2 + row * _SWAP_ROW)
            label = axes.annotate(update, (x, y), (x, 1), textcoords=place, arrowprops=tie, **words)
            cast(Artist, label.arrow_patch).set_gid(f"{gid}-tie{update}")
    return _SWAP_ROW * sum(map(bool, rows))


def _look(series: Series) -> dict[str, Any]:
    if series.colour is None:
        return {"color": _TEACHER, "linestyle": "dashed"}
    lap, place = divmod(series.colour, len(_COLOURS))
    dashes = ("solid", "dashed", "dotted", "dashdot")[(2 * lap + series.dashes) % 4]
    return {"color": _COLOURS[place], "linestyle": dashes}


def _readings(chart: Chart, series: Series, axes: Axes) -> list[tuple[float, float, float, str]]:
    """Each point's count, its place in percent from the left and top, and its value in words."""
    band, form = series.band, ".1%" if chart.percent else ".4g"
    places = axes.transData.transform(np.column_stack([band.x, band.mean])) / (_WIDTH, _HEIGHT)
    readings = []
    for i, (across, up) in enumerate(100 * places):
        words = f"{band.mean[i]:{form}}"
        if band.low[i] < band.high[i]:
            words += f" ({band.low[i]:{form}} to {band.high[i]:{form}})"
        if chart.x_label.startswith("KL"):
            words += f" at KL {band.x[i]:.3g}"
        if band.counts[i] in series.swaps:
            words += ", swap"
        readings.append((float(band.counts[i]), round(across, 1), round(100 - up, 1), words))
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
