"""Means and variances from moments. Moments add up, so ranks and rounds can pool them."""

import torch
from torch import Tensor


def moments(values: Tensor) -> Tensor:
    """[count, sum, sum of squares], in double precision: the variance is a difference of them."""
    values = values.double()
    return torch.stack([values.new_tensor(values.numel()), values.sum(), values.square().sum()])


def variance(pooled: Tensor) -> Tensor:
    count, total, squares = pooled
    return (squares / count - (total / count) ** 2).clamp(min=0)


def standardize(values: Tensor, pooled: Tensor) -> Tensor:
    """(values - mean) / deviation, with the mean and deviation of the `pooled` moments."""
    mean = pooled[1] / pooled[0]
    return ((values - mean) / (variance(pooled) + 1e-8).sqrt()).to(values.dtype)


def explained_variance(errors: Tensor, targets: Tensor) -> Tensor:
    """1 - Var(errors) / Var(targets), from their moments. 0 where the targets do not vary."""
    spread = variance(targets)
    return torch.where(spread > 1e-8, 1 - variance(errors) / spread, 0)
