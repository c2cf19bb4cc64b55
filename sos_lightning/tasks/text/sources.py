"""Where prompts come from: a file, a folder of files, or a `datasets` data set."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from sos_lightning.errors import UserError, require
from sos_lightning.files import limits
from sos_lightning.files.columns import column_names, missing_column
from sos_lightning.files.records import (
    REFUSED,
    SUFFIXES,
    Record,
    check_size,
    read_records,
    suffix_of,
)
from sos_lightning.tasks.task import Split

if TYPE_CHECKING:
    from datasets import Dataset

log = logging.getLogger(__name__)

_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
}
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|requirements)\b.*(?<=\.txt)"
    r"|dataset_infos?\.json",
    re.I,
)
_SHARD = re.compile(r"data/[\w.]+-\d{5}-of-\d{5}[^/]*")
_FILE_ENDINGS = (*SUFFIXES, *REFUSED, ".gz")


def open_source(
    source: str,
    keys: Sequence[str],
    optional: Sequence[str],
    subset: str | None,
    encoding: str | None,
    chosen: Mapping[Split, str] | None = None,
) -> dict[Split, Iterator[Record]]:
    """The splits that `source` comes with. Their rows are read only when asked for.

    `chosen` gives the source's own name for a split, where that is not the usual one.
    """
    path, chosen = Path(source).expanduser(), chosen or {}
    if path.is_dir():
        files = {} if subset else _files_by_split(path, chosen)
    elif path.exists() or source.lower().endswith(_FILE_ENDINGS) or not _HUB_NAME.fullmatch(source):
        require(subset is None, f"{source} is not a data set with subsets: leave subset unset")
        require(not chosen, f"{source} is one file, with no named splits: leave splits unset")
        files = {"train": [path]}
    else:
        files = {}
    if files:
        return {
            split: chain.from_iterable(
                read_records(file, keys, optional=optional, encoding=encoding) for file in paths
            )
            for split, paths in files.items()
        }
    splits = _load(str(path) if path.is_dir() else source, subset)
    for name in chosen.values():
        require(name in splits, f"{source} has no split {name!r}, only {', '.join(splits)}")
    usual = [name for name in splits if name in _SPLITS and name not in chosen.values()]
    usual.sort(key=lambda name: name == _SPLITS[name])  # `validation` outranks `dev`
    names = {_SPLITS[name]: name for name in usual} | dict(chosen)
    if not names and len(splits) == 1:
        names = {"train": next(iter(splits))}
    require(
        names,
        f"{source} has no train, validation or test split, only {', '.join(splits)}: "
        f"name them in the task's splits, as in {{train: {next(iter(splits), '')}}}",
    )
    return {
        split: _records(splits[name], f"{source}, {name} split", keys, optional)
        for split, name in names.items()
    }


def _files_by_split(folder: Path, chosen: Mapping[Split, str]) -> dict[Split, list[Path]]:
    """Empty for a folder that `datasets` reads. It gets no other, as it turns `007` into 7."""
    found = [] if _was_saved_by_datasets(folder) else _data_files(folder)
    if not found or _has_the_hubs_layout(folder, found):
        return {}
    splits = {path: _split_of(path, chosen) for path in found}
    if not chosen and not any(splits.values()):
        return {"train": [folder / path for path in found]}
    for split, name in chosen.items():
        require(split in splits.values(), f"no file in {folder} has {name!r} in its path")
    files: dict[Split, list[Path]] = {}
    for path, own in splits.items():
        if own:
            files.setdefault(own, []).append(folder / path)
        else:
            require(
                "train" in chosen or _usual_split(path),
                f"{folder}: {next(filter(splits.get, splits))} has a split's name in its path, and "
                f"{path} has none. Move each file into a subfolder train, validation or test, or "
                "name the files to read in the task's splits",
            )
    return files


def _data_files(folder: Path) -> list[Path]:
    """A workbook or an archive counts, to be refused, unless what it holds lies beside it."""
    paths = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]
    paths = [
        path
        for path in paths
        if not any(part.startswith(".") for part in path.parts)
        if not _ABOUT_THE_DATA.fullmatch(path.name)
    ]
    read = [path for path in paths if (suffix_of(path) or path.suffix) in (*SUFFIXES, ".gz")]
    stems = {_stem(part) for path in read for part in path.parts}
    return read + [p for p in paths if suffix_of(p) in REFUSED and _stem(p.name) not in stems]


def _has_the_hubs_layout(folder: Path, files: list[Path]) -> bool:
    """Parquet files whose splits a data set card states, or the names of their shards."""
    card = folder / "README.md"
    stated = card.is_file() and re.search(rb"(?m)^configs:", card.read_bytes())
    return all(
        path.suffix == ".parquet" and (stated or _SHARD.fullmatch(path.as_posix()))
        for path in files
    )


def _split_of(path: Path, chosen: Mapping[Split, str]) -> Split | None:
    text = path.as_posix().lower()
    for split, name in chosen.items():
        if re.search(rf"(?<![a-z]){re.escape(name.lower())}(?![a-z])", text):
            return split
    usual = _usual_split(path)
    return None if usual in chosen else usual


def _usual_split(path: Path) -> Split | None:
    """A subfolder or a file that is named just `train` outranks a word in a longer name."""
    words = re.findall(r"[a-z]+", path.as_posix().lower())
    for names in (map(_stem, path.parts), words):
        if splits := sorted({_SPLITS[name] for name in names if name in _SPLITS}):
            require(
                len(splits) == 1,
                f"{path} may be the {' or the '.join(splits)} split: rename it, or name the "
                "files to read in the task's splits",
            )
            return splits[0]
    return None


def _stem(name: str) -> str:
    return name.lower().partition(".")[0]


def _was_saved_by_datasets(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def _load(source: str, subset: str | None) -> dict[str, Dataset]:
    import datasets

    try:
        if _was_saved_by_datasets(Path(source)):
            require(subset is None, "it has no subsets")
            loaded = datasets.load_from_disk(source)
        else:
            if Path(source).is_dir():
                files = datasets.load_dataset_builder(source, subset).config.data_files
                for file in chain(*files.values()):
                    check_size(Path(file))
            loaded = datasets.load_dataset(source, subset)
    except Exception as error:  # the Hub client and the builders share no base class
        kind = "the folder" if Path(source).is_dir() else "the Hub data set (no such file exists)"
        raise UserError(f"cannot load {kind} {source}: {error}") from error
    return {"train": loaded} if isinstance(loaded, datasets.Dataset) else dict(loaded)


def _records(
    dataset: Dataset, where: str, keys: Sequence[str], optional: Sequence[str]
) -> Iterator[Record]:
    names = column_names(dataset.column_names, (*keys, *optional), where)
    key = next((key for key in keys if key in names), None)
    if key is None:
        raise missing_column(where, keys, names)
    most = limits.MAX_BYTES
    require(dataset.data.nbytes <= most, f"{where} holds over {most:,} bytes: use a part of it")
    blank = 0
    for number, row in enumerate(dataset.with_format(None), 1):
        values = dict(zip(names, row.values(), strict=True))
        # A published data set cannot be mended as a file can, so its gaps are only counted.
        if values[key] is None or not str(values[key]).strip():
            blank += 1
        else:
            yield Record(f"{where}, row {number}", values, columnar=True)
    if blank:
        log.warning("%s: skipped %d rows with no %s", where, blank, key)
