"""Choose the rows to evaluate, and find another model's outcomes on them."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from sos_lightning.errors import require
from sos_lightning.files.records import read_records
from sos_lightning.tasks import Row, Rows
from sos_lightning.tasks.search.problem_files import located

Key = Callable[[Row], str]
"""What makes two rows, or two lines, the same problem."""


class Rival:
    """The lines that another model's `evaluate`, or a `score`, wrote to `path`."""

    def __init__(self, path: Path, line_key: Key, row_key: Key) -> None:
        self.path, self.key = path, row_key
        self.lines: dict[str, list[Row]] = {}
        for record in read_records(path, ["solved"]):
            with located(record):
                line = record.values
                require(
                    isinstance(line.get("solved", ""), bool | None),
                    "expected a line that `evaluate` or `score` wrote",
                )
                if not line.get("sample"):
                    self.lines.setdefault(line_key(line), []).append(line)

    def take(self, row: Row) -> bool | None:
        """Its outcome on the row. A repeated problem is told by its other columns, then by turn."""
        lines = self.lines.get(key := self.key(row), [])
        require(lines, f"{self.path} has no line for {key}: a paired test needs each problem")
        alike = (line for line in lines if all(line.get(k, v) == v for k, v in row.items()))
        line = next(alike, lines[0])
        if len(lines) > 1:
            lines.remove(line)
        return line["solved"]


def choose_rows(rows: Rows, limit: int | None, seed: int, rival: Rival | None) -> list[Row]:
    """A sample of `limit` rows, in their own order, from among those that the `rival` answered."""
    if limit is None or limit >= len(rows):
        return [rows[place] for place in range(len(rows))]
    shuffled = map(int, np.random.default_rng(seed).permutation(len(rows)))
    held = (place for place in shuffled if not rival or rival.key(rows[place]) in rival.lines)
    places = sorted(islice(held, limit))
    if rival:
        require(
            len(places) == limit,
            f"{rival.path} holds {len(places):,} of these problems, fewer than --limit {limit}: "
            "a paired test needs each problem",
        )
    return [rows[place] for place in places]
