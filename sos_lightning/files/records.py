"""The one reader behind problems, traces and prompts."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import IO, Any, TextIO

from sos_lightning.errors import UserError, require
from sos_lightning.files.columns import column_names, missing_column
from sos_lightning.files.decoding import as_text, numbered_lines, open_binary, peek
from sos_lightning.files.json_values import json_values
from sos_lightning.files.tables import find_header, table_rows

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
TEXT_SUFFIXES = (*_JSON_SUFFIXES, *_TABLE_SUFFIXES, ".txt")

BARE = ""
"""The column of a value that came with no name: a line of plain text, or a string in a list."""

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*(\[|"[^"\n]*"\s*[,\]])')
_WRAPPERS = ("trajectories", "traces", "problems", "prompts", "data", "rows", "records", "items")


@dataclass(frozen=True, slots=True)
class Record:
    where: str
    """The file and the line, to begin an error message with."""
    values: dict[str, Any]
    """By `column_name`. The cells of a table stay text."""


def read_records(
    path: str | Path,
    keys: Sequence[str],
    *,
    optional: Collection[str] = (),
    multiline: bool = False,
    encoding: str | None = None,
) -> Iterator[Record]:
    """Every record in a file, in order. Each has a column from `keys`, or `BARE` alone.

    Args:
        path: JSON Lines, JSON, a table, Parquet or plain text.
        keys: The names that the main column may have. They tell a header from a title.
        optional: Other columns that will be used, and so must not appear twice.
        multiline: Values span lines, so in plain text a blank line parts one from the next.
        encoding: For a file with no byte-order mark. By default, UTF-8 or a Windows code page.
    """
    path, used = Path(path), {*keys, *optional}
    empty = True
    with open_binary(path) as handle:
        if peek(handle, 4) == b"PAR1" or _suffix(path) == ".parquet":
            records = _parquet(handle, path, used)
        else:
            text = as_text(handle, path, encoding)
            if _suffix(path) in _JSON_SUFFIXES or _JSON_START.match(peek(text, 4096)):
                records = _json(text, path, keys, used)
            else:
                records = _table_or_text(text, path, keys, used, multiline)
        for record in records:
            if record.values.keys().isdisjoint((*keys, BARE)):
                raise missing_column(record.where, keys, record.values)
            empty = False
            yield record
    require(not empty, f"{path} has no rows")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _json(text: TextIO, path: Path, keys: Sequence[str], used: set[str]) -> Iterator[Record]:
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


def _table_or_text(
    text: TextIO, path: Path, keys: Sequence[str], used: set[str], multiline: bool
) -> Iterator[Record]:
    header = find_header(text, path, keys)
    is_table = _suffix(path) in _TABLE_SUFFIXES or (header and header.certain)
    if not is_table and not _has_tabbed_columns(text, path):
        yield from _plain_text(text, path, multiline)
    elif header:
        names = column_names(header.cells, used, f"{path}, line {header.line}")
        for number, cells in table_rows(text, path, header, multiline):
            yield Record(f"{path}, line {number}", dict(zip(names, cells, strict=True)))
    elif first := next(_plain_text(text, path, multiline=False), None):
        raise missing_column(first.where, keys, re.split(r"[,\t;|]", first.values[BARE][:2000]))


def _has_tabbed_columns(text: TextIO, path: Path) -> bool:
    """Spreadsheets save tab-separated tables as `.txt`."""
    top = [record.values[BARE] for record in islice(_plain_text(text, path, multiline=False), 5)]
    named = len(top) > 1 and re.search(r"[^\W\d].*\t", top[0][:1000])
    return bool(named) and len({line.count("\t") for line in top}) == 1


def _plain_text(text: TextIO, path: Path, multiline: bool) -> Iterator[Record]:
    for blank, lines in groupby(numbered_lines(text, path), lambda pair: not pair[1].strip()):
        if blank:
            continue
        if multiline:
            numbers, parts = zip(*lines, strict=True)
            paragraph = "".join(f"{part.rstrip()}\n" for part in parts)
            yield Record(f"{path}, line {numbers[0]}", {BARE: paragraph})
        else:
            for number, line in lines:
                yield Record(f"{path}, line {number}", {BARE: line.strip()})


def _parquet(handle: IO[bytes], path: Path, used: set[str]) -> Iterator[Record]:
    # Imported here, as most commands never need it and it is slow to load.
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(handle)
        names = column_names(table.schema_arrow.names, used, str(path))
        batches = (batch.rename_columns(names) for batch in table.iter_batches(1024))
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield Record(f"{path}, row {number}", row)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise UserError(f"{path} is cut off or is not Parquet: {error}") from error
