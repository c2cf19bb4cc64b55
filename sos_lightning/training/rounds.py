"""The DataModules' base. A round's batches are a function of the seed, the round and the policy.

Sizes count all ranks together, so a config means the same on one process and on eight.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from lightning import LightningDataModule, Trainer

from sos_lightning.errors import UserError, require
from sos_lightning.files.shipped import locate
from sos_lightning.rollout.sampler import check_prompt
from sos_lightning.tasks import Row, Rows, Split, Task
from sos_lightning.training.fingerprints import digest, fingerprint, require_same_rows, take
from sos_lightning.training.module import PolicyModule, Questions
from sos_lightning.training.seeds import Stream, seed_for, seed_torch
from sos_lightning.training.trainer_settings import check_processes, check_trainer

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
        evaluation_size: Use only so many rows of the validation and test splits. They are drawn
            at random, and are the same for every seed.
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
        require(evaluation_size is None or evaluation_size > 0, "evaluation_size must be above 0")
        self.source = source
        self.generate = generate
        self.evaluation_size = evaluation_size
        self.rows: dict[Split, Rows] = {}
        self.usable: dict[Split, Sequence[int]] = {}
        self.prepare_data_per_node = False  # nodes share a file system
        self.first_rows = False  # a run that began by validating on the first rows goes on so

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
        needed = cast(PolicyModule, module).task.needs_source
        require(self.source or self.generate is not None or not needed, "set data.source")

    def prepare_data(self) -> None:
        task = self.module.task
        if not self.source and self.generate is not None:
            task.generate(Path(self._location(task)), **self.generate)

    def _location(self, task: Task) -> str:
        if self.source:
            return locate(self.source)
        if self.generate is None:
            return ""
        return str(GENERATED / digest([task.card([], {}), self.generate])[:12])

    def setup(self, stage: str) -> None:
        module, processes = self.module, self.attached.world_size
        self.check_module(module)
        check_processes(self.attached)
        if stage == "fit":
            check_trainer(self.attached)
            require(
                self.batch_size % processes == 0,
                f"data.batch_size is {self.batch_size}, which {processes} processes cannot share",
            )
        location = self._location(module.task)
        self.rows = {split: module.task.rows(location, split) for split in SPLITS[stage]}
        self.fingerprints: dict[Split, str] = {}
        module.configure_model()
        card = module.policy.card  # first: it names a model of another task or dialect
        card["task"] = module.task.card(self.rows.get("train", []), card.get("task", {}))
        for split, rows in self.rows.items():
            require(len(rows) > 0, f"{location or type(module.task).__name__} has no {split} rows")
            module.task.check_rows(rows, module.policy.tokenizer, module.policy.context)
            longest = module.task.longest_prompts(rows)
            for index in range(len(longest)):
                prompt = module.task.prompt(longest[index], module.policy.tokenizer)
                check_prompt(prompt, module.policy.context)
            self.usable[split] = self.usable_rows(split, rows)

    def usable_rows(self, split: Split, rows: Rows) -> Sequence[int]:
        return self.module.usable_rows(split, rows)

    def share(self, start: int, count: int) -> range:
        """This rank's places among `count` from `start`."""
        return range(start + self.attached.global_rank, start + count, self.attached.world_size)

    def training_rows(self, places: range) -> list[Row]:
        """The rows at these places of an endless series of shuffles."""
        rows, usable = self.rows["train"], self.usable["train"]
        indices = []
        for place in places:
            if (trainer := self.trainer) and vars(trainer)["overfit_batches"]:
                place %= int(trainer.num_training_batches) * self.batch_size
            shuffle, offset = divmod(place, len(usable))
            seed = tuple(seed_for(Stream.ROW_ORDER, shuffle))
            indices.append(usable[_permutation(seed, len(usable))[offset]])
        return take(rows, indices)

    def train_dataloader(self) -> Batches:
        def batches() -> Iterator[Any]:
            if not self.module.within_round:  # resumed from a validation: its round is done
                return iter(())
            # Read the round only now: on resume, Lightning asks for the loader before it knows.
            index = self.attached.current_epoch
            seed_torch(Stream.DROPOUT, index, self.attached.global_rank)
            return self.round(index)

        return Batches(self.steps_per_round, batches)

    def val_dataloader(self) -> Batches:
        return self._questions(self.rows["validation"], self.attached.limit_val_batches)

    def test_dataloader(self) -> Batches:
        return self._questions(self.rows["test"], self.attached.limit_test_batches)

    def _questions(self, rows: Rows, limit: float) -> Batches:
        """Each row goes to exactly one rank, and all ranks get as many batches.

        A file may be sorted, so any limit has to keep rows from all over it.
        """
        count = min(len(rows), self.evaluation_size or len(rows))
        drawn = np.arange(count) if self.first_rows else _permutation((0,), len(rows))[:count]
        chosen = np.sort(drawn)
        places = np.searchsorted(chosen, drawn)
        size = self.module.validation_sampling.chunk_size * self.attached.world_size
        if 0 < limit < 1:  # a share of the batches, which has to come to one at least
            size = min(size, max(int(count * limit), 1))
        shares = [
            np.sort(places[at : at + size])[self.share(0, min(size, count - at))]
            for at in range(0, count, size)
        ]
        return Batches(
            len(shares),
            lambda: (
                Questions(take(rows, chosen[own].tolist()), own.tolist(), count) for own in shares
            ),
        )

    def state_dict(self) -> dict[str, Any]:
        if not self.fingerprints:
            self.fingerprints = {split: fingerprint(rows) for split, rows in self.rows.items()}
        return {"fingerprints": self.fingerprints, "first_rows": self.first_rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "train" in self.rows:
            require_same_rows(self.rows, state_dict, self._location(self.module.task))
            self.fingerprints = state_dict.get("fingerprints", {})
            self.first_rows = state_dict.get("first_rows", True)

    def check_finished(self, task: Task, state_dict: dict[str, Any]) -> None:
        """Refuse to pass a finished run off as one on data that has changed since."""
        location = self._location(task)
        try:
            rows = {split: task.rows(location, split) for split in SPLITS["fit"]}
        except UserError:
            if location and Path(location).exists():
                raise
            return  # a finished run can do without data that is gone
        require_same_rows(rows, state_dict, location)


@lru_cache(maxsize=2)
def _permutation(seed: tuple[int, ...], count: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)
