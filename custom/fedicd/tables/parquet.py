"""Parquet files, a batch of rows at a time."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow
import pyarrow.parquet

from fedicd.errors import InputError
from fedicd.tables import limits
from fedicd.tables.table import Table, filled

_BATCH_ROWS = 64
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        raise InputError(
            f"{path} is damaged or cut short, or holds text that is not UTF-8. Export it again."
        ) from None


def read_parquet(path: Path, parts: Sequence[Path]) -> Table:
    """`path` is the one part, or their folder."""
    headers = [[*_names(part), *_partition(path, part)] for part in parts]
    for part, header in zip(parts, headers, strict=True):
        if sorted(header) != sorted(headers[0]):
            raise InputError(
                f"{parts[0]} and {part} have different columns, so they are not parts of one "
                "table. Give the file or folder of the notes, and that of the codes with --codes."
            )
    rows = itertools.chain.from_iterable(
        _rows(part, [*_partition(path, part).values()], _order(header, headers[0]))
        for part, header in zip(parts, headers, strict=True)
    )
    kind = "Parquet" + f" in {len(parts):,} parts" * (len(parts) > 1)
    return Table(path, kind, headers[0], filled(enumerate(rows, 1)))


def _order(header: list[str], wanted: list[str]) -> Sequence[int]:
    return range(len(header)) if header == wanted else [header.index(name) for name in wanted]


def _partition(folder: Path, part: Path) -> dict[str, str | None]:
    """Hive's layout keeps a column in the names of folders, such as `split=train`."""
    pairs = (name.split("=", 1) for name in part.relative_to(folder).parts[:-1] if "=" in name)
    own = _names(part)
    return {k: None if v == _HIVE_NULL else unquote(v) for k, v in pairs if k not in own}


def _names(path: Path) -> list[str]:
    with _reading(path), path.open("rb") as raw:
        file = pyarrow.parquet.ParquetFile(raw)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        sizes, names = [group.total_byte_size for group in groups], file.schema_arrow.names
    limits.require_modest_expansion(path, path.stat().st_size, sum(sizes))
    if max(sizes, default=0) > limits.WHOLE_BYTES:
        raise InputError(
            f"{path} has a row group past the limit of {limits.WHOLE_BYTES / 1e9:g} GB. "
            "Write it with a smaller row group size."
        )
    return list(names)


def _rows(path: Path, constants: list[str | None], order: Sequence[int]) -> Iterator[list[Any]]:
    with _reading(path), path.open("rb") as raw:
        file = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            columns = [*map(_values, batch.columns), *([c] * len(batch) for c in constants)]
            yield from map(list, zip(*(columns[n] for n in order), strict=True))


def _values(column: Any) -> list[Any]:
    if pyarrow.types.is_timestamp(column.type):
        # Python's own type has no nanoseconds.
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    if pyarrow.types.is_duration(column.type) or pyarrow.types.is_time64(column.type):
        column = column.cast(pyarrow.int64())
    # Some databases export text as bytes.
    return [
        c.decode(errors="surrogateescape") if isinstance(c, bytes) else c
        for c in column.to_pylist()
    ]
