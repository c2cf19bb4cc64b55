"""Digests of a run's rows, by which it notices that its data has changed."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from sos_lightning.errors import require
from sos_lightning.tasks import Row, Rows, Split

CHUNK = 4096
_BY_COLUMNS = "columns:"


def take(rows: Rows, indices: list[int]) -> list[Row]:
    if indices and hasattr(rows, "__getitems__"):  # a data set reads many rows much faster
        return rows.__getitems__(indices)
    return [rows[index] for index in indices]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def fingerprint(rows: Rows) -> str:
    """A data set is read by its columns, which is several times faster."""
    if not hasattr(rows, "with_format") or cast(Any, rows).format["type"] is not None:
        return _by_rows(rows)
    tables = rows.with_format("arrow").iter(8 * CHUNK)
    chunks = [digest({name: _values(one[name]) for name in one.column_names}) for one in tables]
    return _BY_COLUMNS + digest(chunks)


def _values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_list(column.type):
        return [_values(pc.list_value_length(column)), _values(pc.list_flatten(column))]
    is_plain = not (column.null_count or pa.types.is_nested(column.type))
    return column.to_numpy().tolist() if is_plain else column.to_pylist()


def _by_rows(rows: Rows) -> str:
    starts, count = range(0, len(rows), CHUNK), len(rows)
    return digest([digest(take(rows, list(range(at, min(at + CHUNK, count))))) for at in starts])


def require_same_rows(rows: Mapping[Split, Rows], stored: Mapping[str, Any], where: str) -> None:
    """`stored` is a DataModule's state in a checkpoint."""
    for split, name in (("train", "training"), ("validation", "validation")):
        own = rows[split]  # type: ignore[index]
        if "fingerprints" in stored:
            known = stored["fingerprints"][split]
            same = known == (fingerprint(own) if known.startswith(_BY_COLUMNS) else _by_rows(own))
        else:  # the first release kept one, of up to 1,000 training rows
            some = take(own, list(range(0, len(own), len(own) // 1000 + 1)))
            same = split != "train" or stored["fingerprint"] == digest([len(own), some])
        require(
            same,
            f"the {name} rows in {where} differ from those of the checkpoint: put them back, "
            "or start a new run in another folder",
        )
