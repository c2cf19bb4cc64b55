"""A figure from one seed, or the mean of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import pi, sqrt, tan
from statistics import fmean, stdev
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: Sequence[float] | None


def over_seeds(values: Sequence[float]) -> Estimate:
    """With Student's 95% interval, given two values or more."""
    mean = fmean(values)
    if len(values) == 1:
        return Estimate(mean, None)
    radius = student_quantile(len(values) - 1) * stdev(values) / sqrt(len(values))
    return Estimate(mean, (mean - radius, mean + radius))


def student_quantile(freedom: int) -> float:
    """The t that |T| stays below 95 times in 100.

    With t = sqrt(freedom) tan(angle), the angle's density is cos(angle) ** (freedom - 1).
    """
    edges = np.linspace(0, pi / 2, 4097)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return sqrt(freedom) * tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def pick(records: Sequence[Mapping[str, Any]], *keys: str) -> list[Any]:
    """The value at this path in each record that has one."""
    values: list[Any] = list(records)
    for key in keys:
        values = [value[key] for value in values if value.get(key) is not None]
    return values
