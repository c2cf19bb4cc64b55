"""The range of problems that a model was trained on."""

from sos_lightning.tasks.search.coverage import Ranges
from sos_lightning.tasks.task import Row, Rows


def ranges_of(rows: Rows) -> Ranges:
    """[least, most] under `count` (numbers a problem), `numbers` and `targets`."""
    if len(rows) == 0:
        return {}
    if hasattr(rows, "data"):  # a data set: reading its columns is a thousand times faster
        from pyarrow import compute

        nums, targets = rows.data["nums"], rows.data["target"]
        columns = compute.list_value_length(nums), compute.list_flatten(nums), targets
        found = [list(compute.min_max(column).as_py().values()) for column in columns]
    else:
        each = [_ranges(rows[index]) for index in range(len(rows))]
        found = [
            [min(least for least, _ in kind), max(most for _, most in kind)]
            for kind in zip(*each, strict=True)
        ]
    return dict(zip(("count", "numbers", "targets"), found, strict=True))


def _ranges(row: Row) -> list[tuple[int, int]]:
    nums, target = row["nums"], row["target"]
    return [(len(nums), len(nums)), (min(nums), max(nums)), (target, target)]
