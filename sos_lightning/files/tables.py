"""Rows of a CSV or TSV file: find the header and the separator, and trust no stray quote."""

import csv
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from sos_lightning.errors import UserError, require
from sos_lightning.files.columns import column_name
from sos_lightning.files.decoding import MAX_RECORD_CHARACTERS, numbered_lines

log = logging.getLogger(__name__)

MAX_TITLE_LINES = 50
_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\0"  # a table of one column, where a comma is part of the text


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    cells: list[str]
    titles: int
    """How many lines of text stand above it."""
    certain: bool
    """It has several names, and the next row is as wide."""


def find_header(text: TextIO, path: Path, keys: Collection[str]) -> Header | None:
    """The line that names one of `keys`. A title may do so too, so a wider table is preferred."""
    top = islice(numbered_lines(text, path), MAX_TITLE_LINES + 2)
    lines = [(number, line[:100_000]) for number, line in top if line.strip(' \n"' + _SEPARATORS)]
    separators = _SEPARATORS
    if lines and (hint := re.fullmatch(r'"?sep=([^"\n])"?\s*', lines[0][1])):  # Excel's own
        separators, lines = hint[1], lines[1:]
    found = []
    for index, (number, line) in enumerate(lines):
        splits = [(_split([line], separator), separator) for separator in separators]
        splits = [split for split in splits if any(column_name(c) in keys for c in split[0])]
        if not splits:
            continue
        cells, separator = max(splits, key=lambda split: len(split[0]))
        if len(cells) == 1:
            separator = _NO_SEPARATOR
        below = _split([line for _, line in lines[index + 1 :]], separator)
        cells = _trimmed(cells)
        certain = sum(map(bool, cells)) > 1 and len(_trimmed(below)) <= len(cells) <= len(below)
        found.append(Header(number, separator, cells, index, certain))
    return max(found, key=lambda header: header.certain, default=None)


def table_rows(
    text: TextIO, path: Path, header: Header, multiline: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, with its first line's number, and as many cells as the header."""
    if header.titles:
        log.warning("%s: took the text above line %d as a title", path, header.line)
    width = len(header.cells)
    warned = multiline
    for number, cells in _parse(text, path, header):
        where = f"{path}, line {number}"
        filled = len(_trimmed(cells))
        if not filled:
            continue
        if len(cells) < width or filled > width:
            advice = "; put quotes around a cell that holds the separator" if filled > width else ""
            raise UserError(
                f"{where}: the header has {width} cells, and this row has {len(cells)}{advice}"
            )
        cells = cells[:width]
        if width > 1 and cells == header.cells:
            log.warning("%s: skipped a repeat of the header", where)
            continue
        if _holds_rows(cells, header.separator):
            doubt = f"{where}: a quoted cell runs over lines that look like rows of their own"
            # Such a cell is ordinary with commas, but text seldom holds tabs.
            require(header.separator != "\t", f"{doubt}: remove the stray quote, or double it")
            if not warned:
                log.warning("%s. It was read as one cell: check it for a stray quote", doubt)
                warned = True
        yield number, cells


def _parse(text: TextIO, path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    lines = islice(numbered_lines(text, path), header.line, None)
    taken: list[tuple[int, str]] = []  # the lines of the row being read
    returned: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while numbered := returned.pop() if returned else next(lines, None):
            taken.append(numbered)
            yield numbered[1]

    warned = False
    while True:
        taken.clear()
        rows = csv.reader(feed(), delimiter=header.separator, skipinitialspace=True, strict=True)
        try:
            cells = next(rows, None)
        except csv.Error as error:
            number, line = taken[0]
            cells = line.removesuffix("\n").split(header.separator)
            require("limit" not in str(error), f"{path}, line {number}: {error}")
            # Many programs write tab-separated text with no quoting at all.
            if header.separator not in ("\t", _NO_SEPARATOR) or len(cells) != len(header.cells):
                raise UserError(
                    f"{path}, line {number}: a quote opens a cell and does not close at its end. "
                    'Put the whole cell in quotes, and write each quote inside it as ""'
                ) from error
            if not warned:
                log.warning("%s, line %d: kept a stray quote as part of the text", path, number)
                warned = True
            returned.extend(reversed(taken[1:]))
        if cells is None:
            return
        yield taken[0][0], [cell.strip(" ") for cell in cells]


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Whether, without its quotes, a cell would fall into whole rows."""
    last = len(cells) - 1
    for position, cell in enumerate(cells):
        if "\n" in cell:
            first, *middle, final = cell.split("\n")
            if (first.count(separator), final.count(separator)) == (last - position, position):
                return all(line.count(separator) == last for line in middle if line.strip())
    return False


def _split(lines: list[str], separator: str) -> list[str]:
    """The first row in `lines`, read leniently."""
    try:
        cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
