"""Rows of a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sos_lightning.errors import UserError
from sos_lightning.files import limits
from sos_lightning.files.columns import column_names


def parquet_rows(path: Path, used: set[str]) -> Iterator[dict[str, Any]]:
    check_size(path)
    with _naming_failures(path), pq.ParquetFile(path) as file:
        names = column_names(file.schema_arrow.names, used, str(path))
        for batch in file.iter_batches(1024):
            yield from batch.rename_columns(names).to_pylist()


def check_size(path: Path) -> None:
    """Refuse a file past the limits, without writing out the values that it repeats."""
    with _naming_failures(path):
        about = pq.read_metadata(path)
        groups, columns = range(about.num_row_groups), range(about.num_columns)
        chunks = [about.row_group(group).column(column) for group in groups for column in columns]
        sizes = (max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
        limits.require_size(path, sum(sizes), about.num_rows)
        # Those sizes count a repeated text once, however many rows hold it. Arrow can keep the
        # repeats as a dictionary, but for delta encodings, which are read a few rows at a time.
        delta = any(name.endswith("BYTE_ARRAY") for chunk in chunks for name in chunk.encodings)
        held, rows = 0, 16 if delta else limits.MAX_LINES
        with pq.ParquetFile(path, read_dictionary=None if delta else columns) as file:
            for group in groups:
                for batch in file.iter_batches(min(rows, about.num_rows + 1), row_groups=[group]):
                    limits.require_size(path, held := held + sum(map(_bytes, batch.columns)))


def _bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_bytes, array.flatten()))
    return _bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path} as Parquet: {error}") from error
