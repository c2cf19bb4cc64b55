"""The range of Countdown problems that a model was trained on."""

from collections.abc import Sequence
from typing import Any

from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.search.coverage import Coverage, Ranges, span
from sos_lightning.tasks.task import Rows

_EXAMPLES = {
    2: (4, 6),
    3: (2, 3, 4),
    4: (6, 7, 8, 9),
    5: (3, 11, 20, 35, 47),
    6: (3, 11, 20, 35, 47, 52),
    7: (3, 11, 20, 35, 47, 52, 68),
}


class CountdownCoverage(Coverage):
    def ranges(self, rows: Rows) -> Ranges:
        """[least, most] under `count` (numbers a problem), `numbers` and `targets`."""
        if len(rows) == 0:
            return {}
        if hasattr(rows, "data"):  # a data set: reading its columns is a thousand times faster
            from pyarrow import compute

            nums, targets = rows.data["nums"], rows.data["target"]
            columns = compute.list_value_length(nums), compute.list_flatten(nums), targets
            found = [list(compute.min_max(column).as_py().values()) for column in columns]
        else:
            listed = [rows[index] for index in range(len(rows))]
            counts, targets = (
                [len(row["nums"]) for row in listed],
                [row["target"] for row in listed],
            )
            numbers = [number for row in listed for number in row["nums"]]
            found = [[min(values), max(values)] for values in (counts, numbers, targets)]
        return dict(zip(("count", "numbers", "targets"), found, strict=True))

    def longest(self, rows: Rows) -> Rows:
        ranges = self.ranges(rows)
        nums = ranges["numbers"][1:] * ranges["count"][1]
        return [{"nums": nums, "target": ranges["targets"][1]}]

    def show(self, ranges: Ranges) -> str:
        spans = {name: span(ends) for name, ends in ranges.items()}
        return "{count} numbers from {numbers}, and targets from {targets}".format_map(spans)

    def example(self, ranges: Ranges) -> list[str]:
        return ["--target", "24", *map(str, _EXAMPLES[ranges.get("count", [4])[-1]])]

    def describe(self, problems: Sequence[Problem]) -> dict[str, Any]:
        return {"numbers": sorted({len(problem.nums) for problem in problems})}
