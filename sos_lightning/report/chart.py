"""What a line chart shows. `drawing.py` draws it."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from math import ceil

import numpy as np

SWAP_KEY = "◇ reference swap, with its update"
MOST_POINTS, _MOST_SWAPS = 200, 40

Line = list[tuple[float, float, float]]
"""One seed's points, as what they are counted in, x and y."""


@dataclass(frozen=True)
class Band:
    """The mean over the seeds that reach each count, and their least and greatest value."""

    counts: np.ndarray
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Series:
    label: str
    colour: int | None
    """A model's number, which is the same on every chart. None is a teacher."""
    lines: list[Line]
    dashes: int = 0
    """Tells apart the series of one chart that share a colour."""
    swaps: list[float] = field(default_factory=list)
    """The updates at which any seed swapped its reference."""

    @cached_property
    def band(self) -> Band:
        lines = [np.array(line, dtype=float).T for line in self.lines]
        every = np.unique(np.concatenate([line[0] for line in lines]))
        counts = np.append(every[: -1 : ceil(len(every) / MOST_POINTS)], every[-1])
        x, y = (
            np.array([np.interp(counts, line[0], line[axis], np.nan, np.nan) for line in lines])
            for axis in (1, 2)
        )
        return Band(counts, np.nanmean(x, 0), np.nanmean(y, 0), np.nanmin(y, 0), np.nanmax(y, 0))


@dataclass
class Chart:
    title: str
    rule: str
    """Who scored y."""
    x_label: str
    series: list[Series]
    percent: bool = False
    unit: str = "update"
    """What the points are counted in. `budget` and `k =` have a log scale."""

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
