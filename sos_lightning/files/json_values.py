"""The records of a JSON or JSON Lines file. People give either one either suffix."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sos_lightning.errors import UserError

_NEXT_VALUE = re.compile(r"[^\s,\ufeff]")


def json_values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Each top-level value and its place. An array stands for its items, but for one of numbers."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        where, start = f"{path}, line {line}", found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            seen = text[error.pos : error.pos + 20]
            cause = f"{error.msg.removesuffix(' at')} at {seen!r}" if seen else "it is cut off"
            if error.lineno > line:
                cause += f", in the value that starts on line {line}"
            raise UserError(f"{path}, line {error.lineno}: broken JSON: {cause}") from error
        except (ValueError, RecursionError) as error:
            raise UserError(f"{where}: broken JSON: {error}") from error
        if isinstance(value, list) and not (value and type(value[0]) in (int, float)):
            yield from ((f"{where}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield where, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:60]!r} appears twice")
    return value
