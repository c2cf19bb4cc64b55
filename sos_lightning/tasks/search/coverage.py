"""The range of problems that a model was trained on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import TYPE_CHECKING, Any

from sos_lightning.tasks.task import Row, Rows

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle

Ranges = dict[str, list[int]]
"""[least, most] under the name of each of a puzzle's measures."""


class Coverage:
    """Sizes up problems by `Puzzle.measures`."""

    def __init__(self, puzzle: Puzzle) -> None:
        self.puzzle = puzzle

    def ranges(self, rows: Rows) -> Ranges:
        seen: dict[str, set[int]] = {}
        for name, size, _ in self._measured(rows):
            seen.setdefault(name, set()).add(size)
        return {name: [min(sizes), max(sizes)] for name, sizes in seen.items()}

    def is_outside(self, row: Row, ranges: Ranges) -> bool:
        return bool(ranges) and widened(self.ranges([row]), ranges) != ranges

    def longest(self, rows: Rows) -> Rows:
        """Rows whose prompts fit a context only if all do: the largest by each measure."""
        largest: dict[str, tuple[int, Row]] = {}
        for name, size, row in self._measured(rows):
            if name not in largest or size > largest[name][0]:
                largest[name] = size, row
        return [row for _, row in largest.values()]

    def show(self, ranges: Ranges) -> str:
        return ", ".join(f"{span(ends)} {name}" for name, ends in ranges.items())

    def example(self, ranges: Ranges) -> list[str]:
        """The arguments of `solve` for a problem that suits a model trained on `ranges`."""
        return self.puzzle.spell_problem(self.puzzle.draw(Random(0))).splitlines()

    def describe(self, problems: Sequence[Any]) -> dict[str, Any]:
        """What an evaluation's summary says about its problems."""
        return {}

    def _measured(self, rows: Rows) -> Iterator[tuple[str, int, Row]]:
        if hasattr(rows, "data"):  # a data set: reading its table is far faster
            batches = rows.data.drop(["search_path", "solution"]).to_batches()
            listed = (row for batch in batches for row in batch.to_pylist())
        else:
            listed = (rows[index] for index in range(len(rows)))
        for row in listed:
            for name, size in self.puzzle.measures(self.puzzle.problem(row)).items():
                yield name, size, row


def widened(ranges: Ranges, other: Mapping[str, Any]) -> Ranges:
    both = {name: [*ranges.get(name, []), *other.get(name, [])] for name in {**other, **ranges}}
    return {name: [min(ends), max(ends)] for name, ends in both.items()}


def span(ends: Sequence[int]) -> str:
    least, most = ends
    return str(least) if least == most else f"{least} to {most}"
