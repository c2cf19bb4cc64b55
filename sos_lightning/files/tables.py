"""Rows of a CSV or TSV file: the header is the first line that names a column of ours."""

import csv
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sos_lightning.errors import UserError, require
from sos_lightning.files import limits
from sos_lightning.files.columns import column_name, missing_column
from sos_lightning.files.decoding import numbered_lines

log = logging.getLogger(__name__)

MAX_TITLE_LINES = 50
_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\0"  # a table of one column, where a comma is part of the text
_QUOTING = 'Put the whole cell in quotes, and write each quote inside it as ""'


@dataclass(frozen=True)
class Header:
    """A line that names a column of ours, and the separator by which it does."""

    number: int
    line: str
    separator: str
    names: list[str]

    @property
    def may_be_a_sentence(self) -> bool:
        """As `Describe images, text, and audio` may."""
        return f"{self.separator} " in self.line and any(" " in name for name in self.names)


def possible_headers(text: str, keys: Collection[str]) -> Iterator[Header]:
    separators = _SEPARATORS
    for number, line in _top(text).items():
        if number == 1 and (stated := re.fullmatch(r'"?sep=([^"])"?', line)):  # as Excel reads it
            separators = stated[1]
        readings = {separator: _cells(line, separator) for separator in separators}
        for separator, cells in sorted(readings.items(), key=lambda pair: -len(pair[1])):
            if any(column_name(cell) in keys for cell in cells):
                separator = separator if len(cells) > 1 else _NO_SEPARATOR
                yield Header(number, line, separator, _trimmed([cell.strip() for cell in cells]))
                break


def find_header(text: str, path: Path, keys: Collection[str]) -> Header:
    """Refuses a file in which the header could also be a row, or a row the header."""
    top = {n: line for n, line in _top(text).items() if line.strip(' "' + _SEPARATORS)}
    found = list(possible_headers(text, keys))
    if not found:
        require(top, f"{path} has no rows")
        first = min(top)
        raise missing_column(f"{path}, line {first}", keys, re.split(r"[,\t;|]", top[first]))
    header, *others = found
    for other in others:
        lone = len(header.names) == 1
        follows = not top.keys() & range(header.number + 1, other.number)
        if other.may_be_a_sentence or other.line == header.line:
            continue
        if lone or (follows and header.may_be_a_sentence):  # it may be a title, such as "Prompts"
            if follows and other.number > header.number + 1:
                header = other
                continue
            require(
                lone and other.line.startswith('"'),
                f"{path}, line {other.number}: this may be the header, or a row under line "
                f"{header.number}. Delete the lines above a header, or put a row in quotes",
            )
    titles = [line for n, line in top.items() if n < header.number and "sep=" not in line[:5]]
    if titles:
        above = top.get(header.number - 1, "#")
        as_wide = sum(map(bool, _cells(above, header.separator))) == len(header.names)
        like_rows = as_wide and not above.startswith("#") and len(titles) * len(header.names) > 1
        like_a_list = not above.startswith("#") and f"{header.separator} " in header.line
        require(
            not (like_rows or like_a_list or header.may_be_a_sentence),
            f"{path}, line {header.number}: this may be the header, or a row of a table that has "
            "none. Make a header the first line",
        )
        log.warning("%s: took the text above line %d as a title", path, header.number)
    return header


def table_rows(
    text: str, path: Path, header: Header, multiline: bool
) -> Iterator[tuple[str, list[str]]]:
    """Each row below the header, with its place, and as many cells as the header."""
    width = len(header.names)
    tall: dict[str, bool] = {}  # the rows of several lines, and whether each may be several rows
    for where, lines, cells in _parse(text, path, header):
        filled = len(_trimmed(cells))
        if not filled:
            continue
        if len(cells) < width or filled > width:
            advice = "; put quotes around a cell that holds the separator" if filled > width else ""
            raise UserError(
                f"{where}: the header has {width} cells, and this row has {len(cells)}{advice}"
            )
        if len(lines) > 1:
            tall[where] = _are_rows(lines, header.separator, len(cells))
        if cells[:width] == header.names:
            log.warning("%s: skipped a repeat of the header", where)
        else:
            yield where, cells[:width]
    # A quoted header, or another cell of several lines, shows that the quotes are meant. But
    # text seldom holds tabs.
    meant = header.line.startswith('"') or (width == 1 and (multiline or len(tall) > 1))
    doubtful = [where for where in tall if tall[where]]
    if doubtful and not meant and (len(doubtful) == len(tall) or header.separator == "\t"):
        raise UserError(
            f"{doubtful[0]}: a quote opens a cell that runs over lines which could be rows. "
            f"{_QUOTING}. If it is one cell already, put the header's names in quotes too"
        )


def _parse(text: str, path: Path, header: Header) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each row's place, the lines that it takes up, and its cells."""
    csv.field_size_limit(limits.MAX_LINE_BYTES)
    lines = [line for _, line in numbered_lines(text)][header.number :]
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while (start := rows.line_num) < len(lines):
        where = f"{path}, line {header.number + start + 1}"
        try:
            cells = next(rows)
        except csv.Error as error:
            too_long = f"a cell of over {limits.MAX_LINE_BYTES:,} characters"
            require("field limit" not in str(error), f"{where}: {too_long}")
            # Tabs and single columns are often written with no quoting: `"Emma" is by whom?`
            cells = [cell.strip() for cell in lines[start].split(header.separator)]
            if header.separator not in ("\t", _NO_SEPARATOR) or any(map(_is_quoted, cells)):
                raise UserError(
                    f"{where}: a quote opens a cell and does not close at its end. {_QUOTING}"
                ) from None
        yield where, lines[start : rows.line_num], [cell.strip(" ") for cell in cells]


def _is_quoted(cell: str) -> bool:
    return cell.startswith('"') and (cell.endswith('"') or cell.count('"') % 2 == 1)


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether each line would be a whole row, but for a stray quote in the first and the last."""
    counts = [line.count(separator) + 1 for line in lines if line.strip()]
    escaped = any('""' in line for line in lines)
    return counts[0] >= width and set(counts[1:]) == {width} and not escaped


def _top(text: str) -> dict[int, str]:
    lines = islice(numbered_lines(text), MAX_TITLE_LINES + 1)
    return {number: line[:100_000].rstrip("\n ") for number, line in lines}


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
