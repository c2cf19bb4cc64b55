"""The one reader behind problems, traces and prompts. A file's suffix says how it is read."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from sos_lightning.errors import require
from sos_lightning.files import decoding
from sos_lightning.files.columns import column_names, missing_column
from sos_lightning.files.json_values import json_values
from sos_lightning.files.tables import find_header, possible_headers, table_rows

_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", ".tab", ".psv")
SUFFIXES = (*_JSON, *_TABLES, ".txt", ".parquet")
REFUSED = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is a workbook: save its sheet as CSV"),
    **dict.fromkeys(
        (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".7z", ".rar"),
        "is packed in a way that is not read: unpack it first",
    ),
}

BARE = ""
"""The column of a value that came with no name: a line of plain text, or a string in a list."""

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*(\[|"[^"\n]*"\s*[,\]])')
_TABS_START = re.compile(r"[^\W\d][\w ]*\t.*\n.*\t")
_WRAPPERS = ("trajectories", "traces", "problems", "prompts", "data", "rows", "records", "items")


@dataclass(frozen=True, slots=True)
class Record:
    where: str
    """The file and the line, to begin an error message with."""
    values: dict[str, Any]
    """By `column_name`. The cells of a table stay text."""
    columnar: bool = False
    """It comes from Arrow, which pads a nested object with its siblings' fields, as None."""


def read_records(
    path: str | Path,
    keys: Sequence[str],
    *,
    optional: Collection[str] = (),
    multiline: bool = False,
    encoding: str | None = None,
    skip_headers: bool = False,
) -> Iterator[Record]:
    """Every record in a file, in order. Each has a column from `keys`, or `BARE` alone.

    Args:
        path: JSON Lines, JSON, a table, Parquet or plain text.
        keys: The names that the main column may have. They tell a header from a title.
        optional: Other columns that will be used, and so must not appear twice.
        multiline: Values span lines, so in plain text a blank line parts one from the next.
        encoding: For a file with no byte-order mark. By default UTF-8.
        skip_headers: Pass over the first items of a JSON array, such as a run's settings, if they
            share no column with the rows.
    """
    path, used = Path(path), {*keys, *optional}
    suffix = _known_suffix(path)
    if suffix == ".parquet":
        records = _parquet(path, used)
    else:
        text = decoding.read_text(path, encoding)
        require(not text.startswith("```"), f"{path}, line 1: remove the Markdown code fence")
        if suffix in _JSON or (not suffix and _JSON_START.match(text)):  # a pipe has no suffix
            records = _json(text, path, keys, used)
        elif suffix in _TABLES:
            records = _table(text, path, keys, used, multiline)
        else:
            records = _plain_text(text, path, keys, multiline)
    empty, skipped = True, []
    for record in records:
        if record.values.keys().isdisjoint((*keys, BARE)):
            if not (skip_headers and empty and re.search(r"item \d+$", record.where)):
                raise missing_column(record.where, keys, record.values)
            skipped.append(record)
            continue
        if empty:
            skipped = [above for above in skipped if above.values.keys() & record.values.keys()]
        if skipped:
            break
        empty = False
        yield record
    if skipped:
        raise missing_column(skipped[0].where, keys, skipped[0].values)
    require(not empty, f"{path} has no rows")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_size(path: Path) -> None:
    """Hold a file that another library will read to our limits."""
    if _known_suffix(path) == ".parquet":
        from sos_lightning.files import parquet

        parquet.check_size(path)
    else:
        decoding.check_size(path)


def _known_suffix(path: Path) -> str:
    suffix = suffix_of(path)
    require(suffix not in REFUSED, f"{path} {REFUSED.get(suffix)}")
    require(suffix != ".parquet" or not decoding.is_gzip(path), f"{path} {REFUSED['.zip']}")
    return suffix


def _json(text: str, path: Path, keys: Sequence[str], used: set[str]) -> Iterator[Record]:
    def record(where: str, value: Any) -> Record:
        if not isinstance(value, dict):
            return Record(where, {BARE: value})
        names = column_names(value, used, where)
        return Record(where, dict(zip(names, value.values(), strict=True)))

    for where, value in json_values(text, path):
        outer = record(where, value)
        lists = [name for name in _WRAPPERS if isinstance(outer.values.get(name), list)]
        if len(lists) == 1 and outer.values.keys().isdisjoint(set(keys) - set(lists)):
            for number, item in enumerate(outer.values[lists[0]], 1):
                yield record(f"{where}, item {number} of {lists[0]}", item)
        else:
            yield outer


def _table(
    text: str, path: Path, keys: Sequence[str], used: set[str], multiline: bool
) -> Iterator[Record]:
    header = find_header(text, path, keys)
    names = column_names(header.names, used, f"{path}, line {header.number}")
    for where, cells in table_rows(text, path, header, multiline):
        yield Record(where, dict(zip(names, cells, strict=True)))


def _plain_text(text: str, path: Path, keys: Sequence[str], multiline: bool) -> Iterator[Record]:
    _require_plain(text, path, keys)
    for blank, lines in groupby(decoding.numbered_lines(text), lambda pair: not pair[1].strip()):
        if blank:
            continue
        if multiline:
            numbers, parts = zip(*lines, strict=True)
            values = [(numbers[0], "".join(f"{part.rstrip()}\n" for part in parts))]
        else:
            values = [(number, line.strip()) for number, line in lines]
        for number, value in values:
            yield Record(f"{path}, line {number}", {BARE: value})


def _require_plain(text: str, path: Path, keys: Sequence[str]) -> None:
    """Refuse JSON or a table under another suffix, whose lines would pass for prompts."""
    advice = "but its name makes it plain text. Give the file the suffix"
    require(not _JSON_START.match(text), f"{path}, line 1: it starts as JSON, {advice} .jsonl")
    require(not _TABS_START.match(text), f"{path}, line 1: it starts as a table, {advice} .tsv")
    for header in possible_headers(text, keys):
        unspaced = len(header.names) > 1 and f"{header.separator} " not in header.line
        require(
            header.may_be_a_sentence or not (unspaced or header.number == 1),
            f"{path}, line {header.number}: it has a table's header, {advice} .csv",
        )


def _parquet(path: Path, used: set[str]) -> Iterator[Record]:
    # Imported here, as most commands never need pyarrow and it is slow to load.
    from sos_lightning.files.parquet import parquet_rows

    for number, row in enumerate(parquet_rows(path, used), 1):
        yield Record(f"{path}, row {number}", row, columnar=True)
