"""What a line chart shows, and its layout. `drawing.py` draws it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from math import ceil, floor, isclose, log10
from textwrap import wrap

import numpy as np

Point = tuple[float, float]

WIDTH = 400
SWAP_KEY = "reference swap, with its step"
_PLOT = {"left": 50, "right": WIDTH - 18, "top": 36, "bottom": 230}
_LEGEND_TOP, _LEGEND_LINE, _LEGEND_CHARACTERS = 296, 16, 48
_MOST_POINTS, _MOST_SWAPS = 200, 40


@dataclass
class Line:
    """One seed."""

    points: list[Point]
    swaps: list[Point] = field(default_factory=list)
    """The step of each reference swap, and the value there."""
    steps: list[float] | None = None
    """The step of each point, where x is something else."""


@dataclass(frozen=True)
class Band:
    """The mean over the seeds that reach each step, and their least and greatest value."""

    steps: np.ndarray
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Series:
    label: str
    colour: int | None
    """A method's number, which is the same on every chart. None is a teacher."""
    lines: list[Line]
    dashes: int = 0
    """Tells apart the series of one chart that share a colour."""

    @cached_property
    def band(self) -> Band:
        own = [line.steps or [x for x, _ in line.points] for line in self.lines]
        every = np.unique(np.concatenate(own))
        steps = np.append(every[: -1 : ceil(len(every) / _MOST_POINTS)], every[-1])
        x, y = (
            np.array(
                [
                    np.interp(steps, at, [point[axis] for point in line.points], np.nan, np.nan)
                    for at, line in zip(own, self.lines, strict=True)
                ]
            )
            for axis in (0, 1)
        )
        return Band(steps, np.nanmean(x, 0), np.nanmean(y, 0), np.nanmin(y, 0), np.nanmax(y, 0))

    @property
    def swaps(self) -> list[float]:
        """The steps at which any seed swapped."""
        return sorted({step for line in self.lines for step, _ in line.swaps})


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: int
    end: int

    @classmethod
    def spanning(cls, values: Sequence[float], start: int, end: int, whole: bool) -> "Axis":
        """About five round ticks."""
        low, high = min(values), max(values)
        if isclose(low, high):  # one value has no scale of its own
            low, high = min(low, 0), max(high, 0) if high else 1
        rough = max((high - low) / 6, 1 if whole else 0)
        step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** floor(log10(rough))) >= rough)
        first, last = floor(low / step + 0.01), ceil(high / step - 0.01)
        return cls([index * step for index in range(first, last + 1)], start, end)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass
class Chart:
    title: str
    x_label: str
    series: list[Series]
    percent: bool = False
    unit: str = "step"
    """What the points are counted in."""
    doubling: bool = False
    """Whether x is on a logarithmic scale."""
    staircase: bool = False

    @cached_property
    def x(self) -> Axis:
        values = [x for x, _ in self._points()]
        whole = all(float(value).is_integer() for value in values)
        return Axis.spanning(values, _PLOT["left"], _PLOT["right"], whole)

    @cached_property
    def y(self) -> Axis:
        return Axis.spanning([y for _, y in self._points()], _PLOT["bottom"], _PLOT["top"], False)

    def path(self, line: Line) -> str:
        kept = [*line.points[: -1 : ceil(len(line.points) / _MOST_POINTS)], line.points[-1]]
        return " ".join(f"{self.x.place(x)},{self.y.place(y)}" for x, y in kept)

    @cached_property
    def marked(self) -> list[Series]:
        """The series that swap, less the busiest ones if so many marks would hide the lines."""
        swapping = sorted((s for s in self.series if s.swaps), key=lambda s: len(s.swaps))
        totals = accumulate(len(series.swaps) for series in swapping)
        return [s for s, total in zip(swapping, totals, strict=True) if total <= _MOST_SWAPS]

    @property
    def swap_notes(self) -> list[str]:
        return [SWAP_KEY] * bool(self.marked) + [
            f"too many swaps to mark: {series.label}"
            for series in self.series
            if series.swaps and series not in self.marked
        ]

    @cached_property
    def legend(self) -> list[tuple[int, int | None, list[str]]]:
        """Each entry's place down the chart, its method's colour if any, and its lines."""
        entries: list[tuple[int | None, str]] = [
            (s.colour, s.label + (f" ({len(s.lines)} seeds)" if len(s.lines) > 1 else ""))
            for s in self.series
        ]
        entries += [(None, note) for note in self.swap_notes]
        placed, top = [], _LEGEND_TOP
        for colour, text in entries:
            lines = wrap(text, _LEGEND_CHARACTERS) or [""]
            placed.append((top, colour, lines))
            top += _LEGEND_LINE * len(lines)
        return placed

    @property
    def height(self) -> int:
        top, _, lines = self.legend[-1]
        return top + _LEGEND_LINE * len(lines)

    def _points(self) -> Iterator[Point]:
        return (point for series in self.series for line in series.lines for point in line.points)
