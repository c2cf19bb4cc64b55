"""Means and variances from moments. Moments add up, so ranks and rounds can pool them."""

from collections.abc import Sequence

import torch
from torch import Tensor


def moments(values: Tensor) -> Tensor:
    """[count, sum, sum of squares], in double precision: the variance is a difference of them.

    They are on the CPU, since not every device has doubles.
    """
    values = values.detach().cpu().double()
    return torch.stack([values.new_tensor(values.numel()), values.sum(), values.square().sum()])


def variance(pooled: Tensor) -> Tensor:
    count, total, squares = pooled
    return (squares / count - (total / count) ** 2).clamp(min=0)


def standardize(values: Tensor, pooled: Tensor) -> Tensor:
    """(values - mean) / deviation, with the mean and deviation of the `pooled` moments."""
    mean, deviation = pooled[1] / pooled[0], (variance(pooled) + 1e-8).sqrt()
    return (values - mean.item()) / deviation.item()


def explained_variance(errors: Tensor, targets: Tensor) -> Tensor:
    """1 - Var(errors) / Var(targets), from their moments. 0 where the targets do not vary."""
    spread = variance(targets)
    return torch.where(spread > 1e-8, 1 - variance(errors) / spread, 0)


def has_risen(earlier: Tensor, later: Tensor, standard_errors: float) -> bool:
    """Whether a mean has risen by more than so many standard errors, from the two's moments."""
    error = (variance(earlier) / earlier[0] + variance(later) / later[0]).sqrt()
    return bool(later[1] / later[0] - earlier[1] / earlier[0] > standard_errors * error)


def has_levelled_off(
    curve: Sequence[float], window: int, min_gain: float, standard_errors: float
) -> bool:
    """Whether (slope + standard_errors * its standard error) * window < min_gain.

    The line is fitted to the curve's later half, and to `window` points at least. Noise widens the
    error, so it delays the verdict and cannot hasten it, and a longer plateau narrows it again.
    """
    if len(curve) < window:
        return False
    y = torch.tensor(curve[-max(window, len(curve) // 2) :], dtype=torch.float64)
    x = torch.arange(len(y)) - (len(y) - 1) / 2
    slope = (x * y).sum() / x.square().sum()
    noise = (y - y.mean() - slope * x).square().sum() / (len(y) - 2)
    error = (noise / x.square().sum()).sqrt()
    return bool((slope + standard_errors * error) * window < min_gain)
