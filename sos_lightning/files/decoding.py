"""Open people's files as text, whatever wrote them."""

import codecs
import gzip
import io
import logging
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, TextIO

import charset_normalizer

from sos_lightning.errors import UserError

log = logging.getLogger(__name__)

MAX_RECORD_CHARACTERS = 200_000_000
"""The longest line, table cell or JSON record. A file may be of any size."""

_BLOCK = 1 << 20
# UTF-32 comes first, as its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949, 950)] + ["gb18030"]
# What other languages look like when read as Windows-1252.
_SYMBOL_IN_WORD = re.compile(r"[a-zÀ-ÿ][£¥¯³¹¼¾¿][a-zÀ-ÿ]")
_RUN_OF_ACCENTS = re.compile(r"[À-ÿ]{3}|[^\x00-\x7f]{4}")


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """A seekable handle on the contents of a file, a pipe or a gzip file."""
    try:
        with ExitStack() as stack:
            handle: Any = stack.enter_context(path.open("rb"))
            if not handle.seekable():
                pipe, handle = handle, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, handle)
            if peek(handle, 2) == b"\x1f\x8b":
                handle = stack.enter_context(gzip.GzipFile(fileobj=handle, mode="rb"))
            yield handle
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {path}: {cause}") from error


def peek(handle: IO[Any], size: int) -> Any:
    """The start of a file, leaving it there."""
    handle.seek(0)
    start = handle.read(size)
    handle.seek(0)
    return start


def as_text(handle: IO[bytes], path: Path, encoding: str | None) -> TextIO:
    """The text in `handle`, with every line end as `\\n`. No byte is ever replaced or skipped."""
    start = peek(handle, 4096)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a workbook or an archive: save the table in it as CSV")
    encoding = _marked_encoding(start) or encoding
    line = _first_bad_line(handle, encoding or "utf-8")
    if line and not encoding and (encoding := _guess_code_page(handle, path)):
        line = _first_bad_line(handle, encoding)
    if line:
        raise UserError(
            f"{path}, line {line}: not {encoding or 'utf-8'} text. The file is cut off, mixes "
            "encodings or is not text: save it again as UTF-8"
        )
    text = io.TextIOWrapper(handle, encoding or "utf-8")
    if re.match(r"```\w*\n", peek(text, 100)):
        raise UserError(f"{path}, line 1: remove the Markdown code fence around the data")
    return text


def numbered_lines(text: TextIO, path: Path) -> Iterator[tuple[int, str]]:
    """Each line from the start of the file, with its number and its line end."""
    text.seek(0)
    for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_RECORD_CHARACTERS:
            raise UserError(f"{path}, line {number}: over {MAX_RECORD_CHARACTERS:,} characters")
        if "\0" in line:
            raise UserError(f"{path}, line {number}: a NUL character, which text does not hold")
        # Files joined end to end keep their byte-order marks.
        yield number, line.removeprefix("\ufeff")


def _marked_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # UTF-16 without a mark: the high byte of every ASCII character is zero.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 16, 4 * min(even, odd), 1):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _first_bad_line(handle: IO[bytes], encoding: str) -> int | None:
    handle.seek(0)
    try:
        for _ in codecs.iterdecode(iter(partial(handle.read, _BLOCK), b""), encoding):
            pass
    except UnicodeError as error:
        # The error holds the last block read. Lines are counted only now, as it is slow.
        offset = handle.tell() - len(getattr(error, "object", b"")) + getattr(error, "start", 0)
        handle.seek(0)
        blocks = (handle.read(min(_BLOCK, offset - at)) for at in range(0, offset, _BLOCK))
        return 1 + sum(part.count("\n") for part in codecs.iterdecode(blocks, encoding, "replace"))
    return None


def _guess_code_page(handle: IO[bytes], path: Path) -> str | None:
    """Nothing in a file names its code page, so the guess is announced with a sample to check."""
    handle.seek(0)
    lines: list[bytes] = []
    for line in iter(partial(handle.readline, _BLOCK), b""):
        if not line.isascii():
            lines.append(line)
        if len(lines) == 200:
            break
    sample = b"".join(lines)
    as_utf8 = sample.decode(errors="replace")
    bad = as_utf8.count("\ufffd")
    good = len(re.findall(r"[^\x00-\x7f]", as_utf8)) - bad
    if b"\0" in sample or good >= bad:  # not text, or UTF-8 with some damage
        return None
    # Statistics do poorly on English with a few accents, so that common case is tried first.
    western = sample.decode("cp1252", errors="replace")
    if not (
        "\ufffd" in western or _SYMBOL_IN_WORD.search(western) or _RUN_OF_ACCENTS.search(western)
    ):
        encoding = "cp1252"
    elif ranked := charset_normalizer.from_bytes(sample, cp_isolation=_CODE_PAGES):
        encoding = min(ranked, key=lambda match: bool(_SYMBOL_IN_WORD.search(str(match)))).encoding
    else:
        return None
    shown = re.search(r".{0,20}[^\x00-\x7f].{0,40}", lines[0].decode(encoding, errors="replace"))
    log.warning(
        "%s is not UTF-8, and was read as %s. If %r looks wrong, save it again as UTF-8",
        path,
        encoding,
        shown[0].strip() if shown else "",
    )
    return encoding
