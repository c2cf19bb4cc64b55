"""Where prompts come from: a file, a folder of files, or a `datasets` data set."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from sos_lightning.errors import UserError, require
from sos_lightning.files.columns import column_names, missing_column
from sos_lightning.files.records import TEXT_SUFFIXES, Record, read_records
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
_FILE_ENDINGS = (*TEXT_SUFFIXES, ".parquet", ".gz")


def open_source(
    source: str,
    keys: Sequence[str],
    optional: Sequence[str],
    subset: str | None,
    encoding: str | None,
) -> dict[Split, Iterator[Record]]:
    """The splits that `source` comes with. Their rows are read only when asked for."""
    path = Path(source).expanduser()
    if path.is_dir():
        files = {} if subset else _files_by_split(path)
    elif path.exists() or source.lower().endswith(_FILE_ENDINGS) or not _HUB_NAME.fullmatch(source):
        require(subset is None, f"{source} is not a data set with subsets: leave subset unset")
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
    names = {_SPLITS[name]: name for name in splits if name in _SPLITS}
    if not names and len(splits) == 1:
        names = {"train": next(iter(splits))}
    require(names, f"{source} has no train, validation or test split, only {', '.join(splits)}")
    return {
        split: _records(splits[name], f"{source}, {name} split", keys, optional)
        for split, name in names.items()
    }


def _files_by_split(folder: Path) -> dict[Split, list[Path]]:
    """A folder's text files go through our reader, as `datasets` turns `007` into 7."""
    if _was_saved_by_datasets(folder):
        return {}
    found = [
        path.relative_to(folder)
        for path in sorted(folder.rglob("*"))
        if path.name.lower().endswith(_FILE_ENDINGS) and path.is_file()
    ]
    found = [path for path in found if not any(part.startswith(".") for part in path.parts)]
    named: dict[Split, list[Path]] = {}
    for path in found:
        words = re.findall(r"[a-z]+", str(path).lower())
        if split := next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None):
            named.setdefault(split, []).append(folder / path)
    files = named or {"train": [folder / path for path in found]}
    if all(path.suffix == ".parquet" for path in chain(*files.values())):
        return {}  # the Hub's own layout, whose data set card may define the splits
    for path in sorted({folder / path for path in found} - set(chain(*files.values()))):
        log.warning("%s: not read, as its name does not say train, validation or test", path)
    return files


def _was_saved_by_datasets(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def _load(source: str, subset: str | None) -> dict[str, Dataset]:
    import datasets

    try:
        if _was_saved_by_datasets(Path(source)):
            require(subset is None, "it has no subsets")
            loaded = datasets.load_from_disk(source)
        else:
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
    blank = 0
    for number, row in enumerate(dataset.with_format(None), 1):
        values = dict(zip(names, row.values(), strict=True))
        # A published data set cannot be mended as a file can, so its gaps are only counted.
        if values[key] is None or not str(values[key]).strip():
            blank += 1
        else:
            yield Record(f"{where}, row {number}", values)
    if blank:
        log.warning("%s: skipped %d rows with no %s", where, blank, key)
