"""Weighted means by name, over a round or a validation and over all ranks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torchmetrics import MeanMetric, Metric

from sos_lightning.training import ranks


class Means:
    """Values wait where they are until `take`, so that an update spends no time on its metrics."""

    def __init__(self) -> None:
        self.values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, values: Mapping[str, Tensor | Sequence[float] | float]) -> None:
        """Each element of each entry counts once."""
        for name, value in values.items():
            if not isinstance(value, Tensor):
                value = torch.as_tensor(value, dtype=torch.float64)
            self.values[name].append(value.detach().flatten())

    def take(self, prefix: str = "") -> dict[str, float]:
        """The means so far, of the names that got a value on some rank. They then start again."""
        own = []
        for name, parts in self.values.items():
            values = torch.cat([part.cpu().double() for part in parts])  # MPS has no doubles
            if len(values):
                own.append((name, values.mean(), len(values)))
        self.values.clear()
        metrics: dict[str, Metric] = defaultdict(_mean_metric)
        for name, mean, count in ranks.gather(own):
            metrics[name].update(mean, torch.tensor(count))
        return {prefix + name: metrics[name].compute().item() for name in sorted(metrics)}


def _mean_metric() -> Metric:
    # With nan_strategy "disable", torchmetrics would ignore the weights.
    return MeanMetric(nan_strategy="ignore", sync_on_compute=False).set_dtype(torch.float64)
