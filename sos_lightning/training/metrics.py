"""Weighted means by name, over a round or a validation and over all ranks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torchmetrics import MeanMetric, Metric


class Means:
    """Every rank has to add to the same names, if only an empty list."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.metrics: dict[str, Metric] = {}

    def add(self, values: Mapping[str, Tensor | Sequence[float] | float]) -> None:
        """Each element of each entry counts once."""
        for name, value in values.items():
            if name not in self.metrics:
                metric = MeanMetric(nan_strategy="disable").set_dtype(torch.float64)
                self.metrics[name] = metric.to(self.device)
            value = torch.as_tensor(value, dtype=torch.float64, device=self.device)
            self.metrics[name].update(value.detach())

    def take(self, prefix: str = "") -> dict[str, float]:
        """The means so far. They then start again."""
        means = {
            prefix + name: self.metrics[name].compute().item() for name in sorted(self.metrics)
        }
        self.metrics.clear()
        return means
