"""The DataModules' base. A round's batches are a function of the seed, the round and the policy.

Sizes count all ranks together, so a config means the same on one process and on eight.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from lightning import LightningDataModule, Trainer

from sos_lightning.errors import require
from sos_lightning.files.shipped import locate
from sos_lightning.rollout.sampler import check_prompt
from sos_lightning.tasks import Row, Rows, Split
from sos_lightning.training.module import PolicyModule, Questions
from sos_lightning.training.seeds import Stream, seed_for, seed_torch
from sos_lightning.training.trainer_settings import check_trainer

GENERATED = Path("logs/data")
SPLITS: dict[str, list[Split]] = {
    "fit": ["train", "validation"],
    "validate": ["validation"],
    "test": ["test"],
}


@dataclass
class Batches:
    """A loader that makes its batches on demand. Without a length, Lightning would prefetch."""

    count: int
    make: Callable[[], Iterator[Any]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        yield from self.make()


class RoundDataModule(LightningDataModule, ABC):
    """Deals a task's rows out to rounds, reshuffled each time they run out.

    Args:
        source: Where the task reads its rows from.
        generate: Used when `source` is null: options for the task to generate a data set with.
            It is kept under `logs/data`.
        evaluation_size: Use only the first rows of the validation and test splits.
    """

    module_class: type[PolicyModule]
    batch_size: int

    def __init__(
        self,
        source: str | None = None,
        generate: dict[str, Any] | None = None,
        evaluation_size: int | None = None,
    ) -> None:
        super().__init__()
        require(source or generate is not None, "set data.source")
        require(evaluation_size is None or evaluation_size > 0, "evaluation_size must be above 0")
        self.source = source
        self.generate = generate
        self.evaluation_size = evaluation_size
        self.rows: dict[Split, Rows] = {}

    @property
    @abstractmethod
    def steps_per_round(self) -> int: ...

    @abstractmethod
    def round(self, index: int) -> Iterator[Any]:
        """This rank's batches, `steps_per_round` of them."""

    @property
    def attached(self) -> Trainer:
        assert self.trainer is not None
        return self.trainer

    @property
    def module(self) -> PolicyModule:
        return cast(PolicyModule, self.attached.lightning_module)

    def check_module(self, module: object) -> None:
        require(
            isinstance(module, self.module_class),
            f"{type(self).__name__} feeds {self.module_class.__name__}, "
            f"not {type(module).__name__}",
        )

    def prepare_data(self) -> None:
        if not self.source:
            self.module.task.generate(Path(self._location()), **(self.generate or {}))

    def _location(self) -> str:
        if self.source:
            return locate(self.source)
        task = self.module.task.card([], {})
        return str(GENERATED / _digest([task, self.generate])[:12])

    def setup(self, stage: str) -> None:
        module, processes = self.module, self.attached.world_size
        self.check_module(module)
        if stage == "fit":
            check_trainer(self.attached)
            require(
                self.batch_size % processes == 0,
                f"data.batch_size is {self.batch_size}, which {processes} processes cannot share",
            )
        self.rows = {split: module.task.rows(self._location(), split) for split in SPLITS[stage]}
        module.configure_model()
        for split, rows in self.rows.items():
            require(len(rows) > 0, f"{self._location()} has no {split} rows")
            longest = module.task.longest_prompts(rows)
            for index in range(len(longest)):
                prompt = module.task.prompt(longest[index], module.policy.tokenizer)
                check_prompt(prompt, module.policy.context)
        card = module.policy.card
        card["task"] = module.task.card(self.rows.get("train", []), card.get("task", {}))

    def share(self, start: int, count: int) -> range:
        """This rank's places among `count` from `start`."""
        return range(start + self.attached.global_rank, start + count, self.attached.world_size)

    def training_rows(self, places: range) -> list[Row]:
        """The rows at these places of an endless series of shuffles."""
        rows = self.rows["train"]
        indices = []
        for place in places:
            shuffle, offset = divmod(place, len(rows))
            seed = tuple(seed_for(Stream.ROW_ORDER, shuffle))
            indices.append(int(_permutation(seed, len(rows))[offset]))
        return _take(rows, indices)

    def train_dataloader(self) -> Batches:
        def batches() -> Iterator[Any]:
            # Read the round only now: on resume, Lightning asks for the loader before it knows.
            index = self.attached.current_epoch
            seed_torch(Stream.DROPOUT, index, self.attached.global_rank)
            return self.round(index)

        return Batches(self.steps_per_round, batches)

    def val_dataloader(self) -> Batches:
        return self._questions(self.rows["validation"])

    def test_dataloader(self) -> Batches:
        return self._questions(self.rows["test"])

    def _questions(self, rows: Rows) -> Batches:
        """Each row goes to exactly one rank, and all ranks get as many batches."""
        count = min(len(rows), self.evaluation_size or len(rows))
        size = self.module.validation_sampling.chunk_size * self.attached.world_size
        shares = [list(self.share(at, min(size, count - at))) for at in range(0, count, size)]
        return Batches(len(shares), lambda: (Questions(_take(rows, own), own) for own in shares))

    def _fingerprint(self) -> str:
        """Of the training rows' count and of up to 1,000 of them, evenly spread."""
        rows = self.rows["train"]
        return _digest([len(rows), _take(rows, list(range(0, len(rows), len(rows) // 1000 + 1)))])

    def state_dict(self) -> dict[str, Any]:
        if not hasattr(self, "fingerprint"):
            self.fingerprint = self._fingerprint()
        return {"fingerprint": self.fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            "train" not in self.rows or state_dict == self.state_dict(),
            f"the training rows in {self._location()} differ from those of the checkpoint",
        )


@lru_cache(maxsize=2)
def _permutation(seed: tuple[int, ...], count: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


def _take(rows: Rows, indices: list[int]) -> list[Row]:
    if indices and hasattr(rows, "__getitems__"):  # a data set reads many rows much faster
        return rows.__getitems__(indices)
    return [rows[index] for index in indices]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
