"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from fedicd.errors import InputError
from fedicd.tables import limits
from fedicd.tables.table import Row, Table, filled

_BATCH_ROWS = 64


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        raise InputError(
            f"{path} is damaged or cut short, or holds text that is not UTF-8. Export it again."
        ) from None


def read_parquet(path: Path) -> Table:
    with _reading(path):
        file = pyarrow.parquet.ParquetFile(path.open("rb"), buffer_size=1 << 20, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        sizes = [group.total_byte_size for group in groups]
    limits.require_modest_expansion(path, path.stat().st_size, sum(sizes))
    if max(sizes, default=0) > limits.WHOLE_BYTES:
        raise InputError(
            f"{path} has a row group past the limit of {limits.WHOLE_BYTES / 1e9:g} GB. "
            "Write it with a smaller row group size."
        )
    return Table(path, "Parquet", list(file.schema_arrow.names), filled(_rows(path, file)))


def _rows(path: Path, file: Any) -> Iterator[Row]:
    number = 0
    with _reading(path):
        try:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                for cells in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield number, list(cells)
        finally:
            file.close(force=True)


def _values(column: Any) -> list[Any]:
    if pyarrow.types.is_timestamp(column.type):
        # Python's own type has no nanoseconds, and needs a database of time zones.
        column = column.cast(pyarrow.timestamp("us"), safe=False)
    if pyarrow.types.is_duration(column.type) or pyarrow.types.is_time64(column.type):
        column = column.cast(pyarrow.int64())
    # Some databases export text as bytes.
    return [
        c.decode(errors="surrogateescape") if isinstance(c, bytes) else c
        for c in column.to_pylist()
    ]
