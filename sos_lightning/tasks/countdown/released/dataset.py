"""`tasks.search.dataset`, for Countdown."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sos_lightning.tasks.countdown.problem import HELD_OUT_TARGETS
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.search import dataset
from sos_lightning.tasks.search.dataset import MANIFEST as MANIFEST
from sos_lightning.tasks.search.dataset import open_split as open_split
from sos_lightning.tasks.search.dataset_settings import Settings
from sos_lightning.tasks.search.source import SPLITS as SPLITS


@dataclass(frozen=True)
class DatasetSettings:
    numbers: int
    count: int
    seed: int = 0
    dialect: str = "compact"
    strategy: str = "mix"
    held_out_count: int = 1000
    held_out_targets: tuple[int, ...] = HELD_OUT_TARGETS

    def __post_init__(self) -> None:
        _general(self)
        object.__setattr__(self, "held_out_targets", tuple(sorted(set(self.held_out_targets))))


def generate_dataset(
    folder: Path, settings: DatasetSettings, workers: int | None = None
) -> dict[str, Any]:
    return dataset.generate_dataset(folder, _general(settings), workers)


def training_records(settings: DatasetSettings) -> Iterator[dict[str, Any]]:
    return dataset.training_records(_general(settings))


def _general(settings: DatasetSettings) -> Settings:
    return Settings.from_options(COUNTDOWN, **asdict(settings))
