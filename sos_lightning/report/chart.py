"""Lay out a line chart. `templates/chart.svg` draws it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, floor, isclose, log10
from textwrap import wrap

Point = tuple[float, float]

WIDTH = 460
_PLOT = {"left": 54, "right": WIDTH - 18, "top": 36, "bottom": 236}
_LEGEND_TOP, _LEGEND_LINE, _LEGEND_CHARACTERS = 296, 17, 58
_MOST_POINTS = 400


@dataclass
class Line:
    points: list[Point]
    swaps: list[Point] = field(default_factory=list)


@dataclass
class Series:
    label: str
    colour: int
    lines: list[Line]
    """One a seed."""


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

    @cached_property
    def x(self) -> Axis:
        values = [x for x, _ in self._points()]
        whole = all(isinstance(value, int) for value in values)
        return Axis.spanning(values, _PLOT["left"], _PLOT["right"], whole)

    @cached_property
    def y(self) -> Axis:
        return Axis.spanning([y for _, y in self._points()], _PLOT["bottom"], _PLOT["top"], False)

    def path(self, line: Line) -> str:
        kept = [*line.points[: -1 : ceil(len(line.points) / _MOST_POINTS)], line.points[-1]]
        return " ".join(f"{self.x.place(x)},{self.y.place(y)}" for x, y in kept)

    @cached_property
    def legend(self) -> list[tuple[int, int | None, list[str]]]:
        """Each entry's place down the chart, its colour (None for swaps) and its lines."""
        entries: list[tuple[int | None, str]] = [
            (s.colour, s.label + (f" ({len(s.lines)} seeds)" if len(s.lines) > 1 else ""))
            for s in self.series
        ]
        if any(line.swaps for series in self.series for line in series.lines):
            entries.append((None, "reference swap"))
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
