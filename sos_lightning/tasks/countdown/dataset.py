"""A generated data set: its settings, its four splits and its folder."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from sos_lightning.errors import require
from sos_lightning.files.atomic import atomic_folder, read_json, write_json
from sos_lightning.files.settings import require_same
from sos_lightning.files.versions import FORMAT_VERSIONS, check_version
from sos_lightning.tasks.countdown.dialects import check_dialect
from sos_lightning.tasks.countdown.drawing import TARGETS, draw_problems
from sos_lightning.tasks.countdown.problem import (
    HELD_OUT_TARGETS,
    MAX_NUMBERS,
    MIN_NUMBERS,
    Problem,
)
from sos_lightning.tasks.countdown.records import make_record
from sos_lightning.tasks.countdown.strategies import check_strategy
from sos_lightning.tasks.countdown.workers import available_cores, ordered_map
from sos_lightning.tasks.task import Split

if TYPE_CHECKING:
    from datasets import Dataset

SPLITS = ("train", "validation", "test_inputs", "test_targets")
MANIFEST = "manifest.json"

# Held-out targets are in no other split, so they need no share of their own.
_SHARES: dict[str, Split | None] = {
    "train": "train",
    "validation": "validation",
    "test_inputs": "test",
    "test_targets": None,
}
# Rows a chunk, by numbers a problem. Chunks are seeded one by one: changing this changes the data.
_CHUNK_ROWS = {2: 4000, 3: 4000, 4: 1000, 5: 200, 6: 20}
_SCHEMA = pa.schema(
    {
        "nums": pa.list_(pa.int64()),
        "target": pa.int64(),
        "solution": pa.list_(pa.string()),
        "strategy": pa.string(),
        "search_path": pa.string(),
        "solved": pa.bool_(),
        "explored": pa.int64(),
    }
)


@dataclass(frozen=True)
class DatasetSettings:
    """Everything that decides a data set's rows."""

    numbers: int
    count: int
    """Training rows. A problem may come more than once."""
    seed: int = 0
    dialect: str = "compact"
    strategy: str = "mix"
    held_out_count: int = 1000
    """Distinct problems in each of the other splits."""
    held_out_targets: tuple[int, ...] = HELD_OUT_TARGETS

    def __post_init__(self) -> None:
        for name, least in (("count", 1), ("seed", 0), ("held_out_count", 1)):
            value = getattr(self, name)
            require(
                type(value) is int and value >= least,
                f"{name} must be a whole number from {least} up, not {value!r}",
            )
        require(
            type(self.numbers) is int and MIN_NUMBERS <= self.numbers <= MAX_NUMBERS,
            f"numbers must be from {MIN_NUMBERS} to {MAX_NUMBERS}, not {self.numbers!r}",
        )
        check_dialect(self.dialect)
        check_strategy(self.strategy)
        require(
            set() < set(self.held_out_targets) < set(TARGETS),
            f"held_out_targets must be some, but not all, of {TARGETS[0]} to {TARGETS[-1]}",
        )
        object.__setattr__(self, "held_out_targets", tuple(sorted(set(self.held_out_targets))))


@dataclass(frozen=True)
class _Chunk:
    split: str
    index: int
    rows: int
    problems: list[Problem] | None = None
    """Held-out problems are drawn beforehand, because they must be distinct across chunks."""


def generate_dataset(
    folder: Path, settings: DatasetSettings, workers: int | None = None
) -> dict[str, Any]:
    """Write a data set, or reuse the one in `folder` if it has these settings. Returns a summary.

    The rows are the same for any number of `workers`, which defaults to one a core.
    """
    stored = {**asdict(settings), "held_out_targets": list(settings.held_out_targets)}
    if summary := _reusable(folder, stored):
        return summary

    with atomic_folder(folder) as scratch:
        chunks = [chunk for split in SPLITS for chunk in _plan(settings, split)]
        total = sum(chunk.rows for chunk in chunks)
        if workers is None:  # A process takes about as long to start as a chunk takes to make.
            workers = min(available_cores(), total // (2 * _CHUNK_ROWS[settings.numbers]))
        splits = {}
        with (
            closing(ordered_map(partial(_make_batch, settings), chunks, workers)) as batches,
            tqdm(total=total, desc="generate", unit=" traces", disable=None) as progress,
        ):
            for split in SPLITS:
                own = islice(batches, sum(chunk.split == split for chunk in chunks))
                splits[split] = _write_split(scratch / split, own, f"{stored}{split}", progress)
        summary = {"settings": stored, "splits": splits}
        write_json(scratch / "dataset_dict.json", {"splits": list(SPLITS)})
        write_json(scratch / MANIFEST, {"format_version": FORMAT_VERSIONS["dataset"], **summary})
        _reusable(folder, stored)  # Something else may have been put there in the meantime.
    return summary


def open_split(folder: Path, split: str) -> Dataset:
    """One split of a generated data set, memory-mapped."""
    require((folder / MANIFEST).is_file(), f"{folder} is not a data set: it has no {MANIFEST}")
    require(split in SPLITS, f"unknown split {split!r}: choose from {', '.join(SPLITS)}")
    rows = _read_manifest(folder)["splits"][split]["rows"]
    require(rows, f"the {split} split of {folder} is empty")

    from datasets import Dataset

    try:
        dataset = Dataset.load_from_disk(str(folder / split))
    except (OSError, ValueError, KeyError):
        dataset = None
    require(
        dataset is not None and len(dataset) == rows,
        f"the {split} split of {folder} is damaged: delete the folder and generate it again",
    )
    return dataset


def training_records(settings: DatasetSettings) -> Iterator[dict[str, Any]]:
    """The training rows, made in this process and not stored."""
    for chunk in _plan(settings, "train"):
        yield from _make_records(settings, chunk)


def _reusable(folder: Path, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The summary of the data set in `folder`, or None if it is free. Refuses anything else."""
    if (folder / MANIFEST).is_file():
        manifest = _read_manifest(folder)
        require_same(manifest["settings"], settings, folder)
        return {"settings": settings, "splits": manifest["splits"]}
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} exists and is not a generated data set: choose a new or empty folder",
    )
    return None


def _read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    foreign = f"{folder} is not a generated data set: its {MANIFEST} is of something else"
    require(isinstance(manifest, dict) and "format_version" in manifest, foreign)
    check_version("dataset", manifest["format_version"], folder)
    require({"settings", "splits"} <= manifest.keys(), foreign)
    return manifest


def _plan(settings: DatasetSettings, split: str) -> Iterator[_Chunk]:
    size = _CHUNK_ROWS[settings.numbers]
    if split == "train":
        for index, start in enumerate(range(0, settings.count, size)):
            yield _Chunk(split, index, min(size, settings.count - start))
        return
    problems = _draw(settings, split, 0, settings.held_out_count)
    for index, start in enumerate(range(0, len(problems), size)):
        part = problems[start : start + size]
        yield _Chunk(split, index, len(part), part)


def _draw(settings: DatasetSettings, split: str, index: int, count: int) -> list[Problem]:
    rng = np.random.default_rng([settings.seed, SPLITS.index(split), index])
    targets = [t for t in TARGETS if (t in settings.held_out_targets) == (split == "test_targets")]
    return draw_problems(rng, settings.numbers, count, targets, _SHARES[split], split != "train")


def _make_records(settings: DatasetSettings, chunk: _Chunk) -> list[dict[str, Any]]:
    problems = chunk.problems or _draw(settings, chunk.split, chunk.index, chunk.rows)
    rng = Random(f"{settings.seed}:{chunk.split}:{chunk.index}")
    return [make_record(problem, settings.strategy, settings.dialect, rng) for problem in problems]


def _make_batch(settings: DatasetSettings, chunk: _Chunk) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist(_make_records(settings, chunk), _SCHEMA)


def _write_split(
    folder: Path, batches: Iterable[pa.RecordBatch], identity: str, progress: tqdm
) -> dict[str, int]:
    """Stream batches into the layout of `Dataset.save_to_disk`, and count what they hold.

    That method needs the whole table first, which would mean writing every trace twice.
    """
    folder.mkdir()
    name = "data-00000-of-00001.arrow"
    counts = {"rows": 0, "solved": 0, "explored": 0}
    with (folder / name).open("wb") as file, pa.ipc.new_stream(file, _SCHEMA) as writer:
        for batch in batches:
            writer.write_batch(batch)
            counts["rows"] += len(batch)
            counts["solved"] += sum(batch["solved"].to_pylist())
            counts["explored"] += sum(batch["explored"].to_pylist())
            progress.update(len(batch))
    state: dict[str, Any] = {
        "_data_files": [{"filename": name}],
        "_fingerprint": hashlib.sha256(identity.encode()).hexdigest()[:16],
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": folder.name,
    }
    write_json(folder / "state.json", state)
    write_json(folder / "dataset_info.json", {"description": "Countdown search traces"})
    return counts
