"""The records of a JSON or JSON Lines file, one at a time, each with its line.

`json.load` would hold a file of gigabytes twice over, and streaming parsers forget line numbers.
So the standard decoder reads each record, and only the commas between records are read here.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from sos_lightning.errors import UserError
from sos_lightning.files.decoding import MAX_RECORD_CHARACTERS

_BLOCK = 1 << 20
_MARGIN = 32  # so near the end of the buffer, a token may have been cut in two
_CONTENT = re.compile(r"[^\s\ufeff]")


def json_values(text: TextIO, path: Path) -> Iterator[tuple[str, Any]]:
    """Each top-level value and its place. A top-level array stands for its items."""
    cursor = _Cursor(text, path)
    while cursor.peek():
        if not cursor.at_records():
            yield f"{path}, line {cursor.line}", cursor.value()
            cursor.skip(",")
            continue
        cursor.skip("[")
        item = 0
        while not cursor.skip("]"):
            item += 1
            yield f"{path}, line {cursor.line}, item {item}", cursor.value()
            if not cursor.skip(",") and cursor.peek() != "]":
                raise cursor.error("expected , or ]" if cursor.peek() else "the file is cut off")


class _Cursor:
    def __init__(self, text: TextIO, path: Path) -> None:
        self.text, self.path = text, path
        self.buffer, self.position, self.line = "", 0, 1
        self.decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
        text.seek(0)

    def peek(self) -> str:
        """Move to the next character that is not blank, and return it; "" at the end."""
        while not (match := _CONTENT.search(self.buffer, self.position)):
            self._advance(len(self.buffer))
            if not self._fill():
                return ""
        self._advance(match.start())
        return match[0]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self.position += found
        return found

    def at_records(self) -> bool:
        """At an array of records. An array of numbers is itself one record."""
        if self.peek() != "[":
            return False
        while not (first := _CONTENT.search(self.buffer, self.position + 1)) and self._fill():
            pass
        return not (first and first[0].isdigit())

    def value(self) -> Any:
        if not self.peek():
            raise self.error("the file is cut off")
        while True:
            try:
                value, end = self.decoder.raw_decode(self.buffer, self.position)
            except json.JSONDecodeError as error:
                open_ended = error.msg.startswith("Unterminated") or self._near_end(error.pos)
                if open_ended and self._fill():
                    continue
                first = self.line
                self._advance(error.pos)
                record = f", in the record that starts on line {first}" * (first != self.line)
                found = self.buffer[error.pos : error.pos + 20]
                cause = f"{error.msg.removesuffix(' at')} at {found!r}"
                raise self.error((cause if found else "the file is cut off") + record) from error
            except RecursionError as error:
                raise self.error("nested too deeply") from error
            except UserError as error:
                raise self.error(str(error)) from error
            except ValueError as error:
                raise self.error("a number has thousands of digits") from error
            if not (self._near_end(end) and self._fill()):
                self._advance(end)
                return value

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.path}, line {self.line}: broken JSON: {cause}")

    def _near_end(self, position: int) -> bool:
        return position > len(self.buffer) - _MARGIN

    def _advance(self, position: int) -> None:
        self.line += self.buffer.count("\n", self.position, position)
        self.position = position

    def _fill(self) -> bool:
        """Read on. Doubling keeps the attempts at one long record linear in all."""
        held = len(self.buffer) - self.position
        room = MAX_RECORD_CHARACTERS + _MARGIN - held
        if room <= 0:
            raise UserError(
                f"{self.path}, line {self.line}: "
                f"a record of over {MAX_RECORD_CHARACTERS:,} characters"
            )
        more = self.text.read(min(max(_BLOCK, held), room))
        if more:
            self.buffer, self.position = self.buffer[self.position :] + more, 0
        return bool(more)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise UserError(f"the key {key[:60]!r} appears twice")
    return value
