"""A generated data set: its splits and its folder."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from contextlib import closing, redirect_stderr
from dataclasses import dataclass
from functools import partial
from io import StringIO
from itertools import islice
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from tqdm import tqdm

from sos_lightning.errors import require
from sos_lightning.files.atomic import atomic_folder, read_json, write_json
from sos_lightning.files.settings import require_same
from sos_lightning.files.versions import FORMAT_VERSIONS, check_version
from sos_lightning.tasks.puzzles import DEFAULT
from sos_lightning.tasks.search.dataset_settings import Settings, digest
from sos_lightning.tasks.search.workers import available_cores, ordered_map

if TYPE_CHECKING:
    from datasets import Dataset

    from sos_lightning.tasks.search.puzzle import Puzzle

MANIFEST = "manifest.json"
_RECHECKED_ROWS = 100


@dataclass(frozen=True)
class _Chunk:
    split: str
    index: int
    rows: int
    problems: list[Any] | None = None
    """Held-out problems are drawn beforehand, because they must be distinct across chunks."""


def generate_dataset(
    folder: Path, settings: Settings, workers: int | None = None
) -> dict[str, Any]:
    """Write a data set, or reuse the one in `folder` if it has these settings. Returns a summary.

    The rows are the same for any number of `workers`, which defaults to one a core.
    """
    if summary := reusable(folder, settings):
        return summary

    stored, names = settings.stored(), settings.source.splits
    with atomic_folder(folder) as scratch:
        chunks = [chunk for split in names for chunk in _plan(settings, split)]
        total = sum(chunk.rows for chunk in chunks)
        if workers is None:  # A process takes about as long to start as a chunk takes to make.
            workers = min(available_cores(), total // (2 * settings.source.chunk_rows))
        schema, splits = _schema(settings.puzzle), {}
        with (
            closing(
                ordered_map(partial(_make_batch, settings, schema), chunks, workers)
            ) as batches,
            tqdm(total=total, desc="generate", unit=" traces", disable=None) as progress,
        ):
            for split in names:
                own = islice(batches, sum(chunk.split == split for chunk in chunks))
                splits[split] = _stream(scratch / f"{split}.arrow", schema, own, progress)
        summary = {"settings": stored, "splits": splits}
        manifest = {**settings.puzzle.identity(), "code": settings.own_code(), **summary}
        _save(scratch, names, repr(manifest))
        write_json(scratch / MANIFEST, {"format_version": FORMAT_VERSIONS["dataset"], **manifest})
        reusable(folder, settings)  # Something else may have been put there in the meantime.
    return summary


def open_split(folder: Path, split: str, puzzle: Puzzle | None = None) -> Dataset:
    """One split of a generated data set, memory-mapped. It must be of `puzzle`, if one is given."""
    require((folder / MANIFEST).is_file(), f"{folder} is not a data set: it has no {MANIFEST}")
    manifest = _read_manifest(folder)
    if puzzle is not None:
        theirs, ours = manifest.get("puzzle", DEFAULT), puzzle.identity()["puzzle"]
        require(theirs == ours, f"{folder} is a data set of {theirs}, not of {ours}")
    splits = manifest["splits"]
    require(split in splits, f"unknown split {split!r}: choose from {', '.join(splits)}")
    rows = splits[split]["rows"]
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


def stored_settings(folder: Path) -> dict[str, Any]:
    """Those of the data set in `folder`, if it holds one."""
    return _read_manifest(folder)["settings"] if (folder / MANIFEST).is_file() else {}


def training_records(settings: Settings) -> Iterator[dict[str, Any]]:
    """The training rows, made in this process and not stored."""
    for chunk in _plan(settings, "train"):
        yield from _make_records(settings, chunk)


def reusable(folder: Path, settings: Settings) -> dict[str, Any] | None:
    """The summary of the data set in `folder`, or None if it is free. Refuses anything else."""
    if not (folder / MANIFEST).is_file():
        require(
            not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
            f"{folder} exists and is not a generated data set: choose a new or empty folder",
        )
        return None
    manifest = _read_manifest(folder)
    made_for = {name: manifest[name] for name in ("puzzle", "puzzle_options") if name in manifest}
    require_same({"puzzle": DEFAULT} | made_for, settings.puzzle.identity(), folder)
    require_same(manifest["settings"], settings.stored(), folder)
    require_fresh(folder, settings)
    return {"settings": settings.stored(), "splits": manifest["splits"]}


def require_fresh(folder: Path, settings: Settings) -> None:
    """Refuse a data set that has these settings, if its custom puzzle or teacher has changed.

    The digests see any edit to those modules. Making the first rows again sees most edits to
    what they import, and serves a data set that has no digests.
    """
    if not (code := settings.own_code()) or not (folder / MANIFEST).is_file():
        return
    manifest = _read_manifest(folder)
    if manifest["settings"] != settings.stored():
        return
    again = list(islice(training_records(settings), _RECHECKED_ROWS))
    require(
        manifest.get("code", code) == code
        and again == open_split(folder, "train").data.slice(0, len(again)).to_pylist(),
        f"{' or '.join(code)} has changed since {folder} was generated: "
        "delete that folder, or choose another",
    )


def _read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    foreign = f"{folder} is not a generated data set: its {MANIFEST} is of something else"
    require(isinstance(manifest, dict) and "format_version" in manifest, foreign)
    check_version("dataset", manifest["format_version"], folder)
    require({"settings", "splits"} <= manifest.keys(), foreign)
    return manifest


def _plan(settings: Settings, split: str) -> Iterator[_Chunk]:
    size = settings.source.chunk_rows
    if split == "train":
        for index, start in enumerate(range(0, settings.count, size)):
            yield _Chunk(split, index, min(size, settings.count - start))
        return
    problems = _draw(settings, split, 0, settings.held_out_count)
    for index, start in enumerate(range(0, len(problems), size)):
        part = problems[start : start + size]
        yield _Chunk(split, index, len(part), part)


def _draw(settings: Settings, split: str, index: int, count: int) -> list[Any]:
    puzzle, seed = settings.puzzle, settings.seed
    return settings.source.draw(puzzle, seed, split, index, count, settings.excluded)


def _make_records(settings: Settings, chunk: _Chunk) -> Iterator[dict[str, Any]]:
    problems = chunk.problems or _draw(settings, chunk.split, chunk.index, chunk.rows)
    record, rng = settings.recorder(), Random(f"{settings.seed}:{chunk.split}:{chunk.index}")
    return (record(problem, rng) for problem in problems)


def _make_batch(settings: Settings, schema: pa.Schema, chunk: _Chunk) -> pa.RecordBatch:
    collecting = gc.isenabled()
    gc.disable()  # Events come by the million and form no cycles. Looking for some slows a search.
    try:
        return pa.RecordBatch.from_pylist(list(_make_records(settings, chunk)), schema)
    finally:
        if collecting:
            gc.enable()


def _schema(puzzle: Puzzle) -> pa.Schema:
    solution = "" if isinstance(puzzle.spell_solution(()), str) else [""]
    trace = {"strategy": "", "search_path": "", "solved": True, "explored": 0}
    example = {**puzzle.row(puzzle.draw(Random(0))), "solution": solution, **trace}
    return pa.RecordBatch.from_pylist([example]).schema


def _stream(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], progress: tqdm
) -> dict[str, int]:
    """Write batches as they come, so that memory does not grow, and count what they hold."""
    counts = {"rows": 0, "solved": 0, "explored": 0}
    with path.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            counts["rows"] += len(batch)
            counts["solved"] += sum(batch["solved"].to_pylist())
            counts["explored"] += sum(batch["explored"].to_pylist())
            progress.update(len(batch))
    return counts


def _save(folder: Path, splits: Iterable[str], identity: str) -> None:
    """Turn the streamed files into what `datasets.load_from_disk` opens."""
    from datasets import Dataset, DatasetDict
    from datasets.table import MemoryMappedTable

    streams = {split: folder / f"{split}.arrow" for split in splits}
    parts = {
        split: Dataset(
            MemoryMappedTable.from_file(str(path)),
            split=split,
            fingerprint=digest(f"{identity}{split}".encode()),
        )
        for split, path in streams.items()
    }
    with redirect_stderr(StringIO()):  # its progress bars
        DatasetDict(parts).save_to_disk(str(folder), num_shards=dict.fromkeys(parts, 1))
    for path in streams.values():
        path.unlink()
