"""The text in a file, a pipe or a gzip file."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import webencodings

from sos_lightning.errors import UserError, require
from sos_lightning.files import limits


def read_text(path: Path, encoding: str | None = None) -> str:
    """With every line end as `\\n`. A byte-order mark outranks `encoding`, by default UTF-8."""
    name = encoding or "utf-8"
    unmarked = webencodings.Encoding(name, codecs.lookup(name))
    try:
        text = webencodings.decode(_read_bytes(path), unmarked, errors="strict")[0]
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "ignore")
        raise UserError(
            f"{_place(path, _unix_lines(before))}: the byte {error.object[error.start]:#04x} is "
            f"not {name if error.encoding == 'charmap' else error.encoding} text. Retype that "
            "character, or save the file as UTF-8. A text task's `encoding` can name another "
            "for a whole file, such as cp1252"
        ) from None
    text = _unix_lines(text)
    if "\0" in text:
        where = _place(path, text[: text.index("\0")])
        raise UserError(f"{where}: a NUL character, which is not text: save the file as UTF-8")
    return text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line, with its number and its line end."""
    for number, line in enumerate(re.finditer(r".+\n?|\n", text), 1):
        # Files joined end to end keep their byte-order marks.
        yield number, line[0].removeprefix("\ufeff")


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_size(path: Path) -> None:
    """Refuse a file past the limits, in little memory."""
    limits.require_size(path, path.stat().st_size)
    for _ in _blocks(path):
        pass


def _read_bytes(path: Path) -> bytes:
    if path.is_file():  # a pipe can be read only once
        check_size(path)
    return b"".join(_blocks(path))


def _blocks(path: Path) -> Iterator[bytes]:
    held = lines = in_line = 0
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rb") as handle:
            while block := handle.read(2**16):
                held += len(block)
                lines += block.count(b"\n")
                in_line = 0 if b"\n" in block or b"\r" in block else in_line + len(block)
                limits.require_size(path, held, lines)
                require(
                    in_line <= limits.MAX_LINE_BYTES or ".json" in path.suffixes,  # one array
                    f"{path}, line {lines + 1}: a line of over {limits.MAX_LINE_BYTES:,} bytes",
                )
                yield block
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {path}: {cause}") from error


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _place(path: Path, before: str) -> str:
    line = before.count("\n") + 1
    return f"{path}, line {line}"
