"""One JSON object a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedicd.errors import InputError
from fedicd.tables.table import Dialect, Row, Table
from fedicd.tables.text import TextFile

# Each row is laid out against all the keys seen so far.
_MOST_KEYS = 2_000


def json_objects(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file, 1):
        if line.isspace() or not line:
            continue
        try:
            content = json.loads(line, object_pairs_hook=_fields, strict=False)
        except InputError as error:
            raise InputError(f"{file.path}, line {number}: {error}") from None
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            raise InputError(f"{file.path}, line {number}: {_explain(line, number)}")
        yield number, content


def _explain(line: str, number: int) -> str:
    if number == 1 and line.lstrip().startswith("["):
        return "this is one JSON array. Write one object a line, as `jq -c '.[]'` does."
    return 'this is not a JSON object. Write each on one line: {"id": "n1", "text": "..."}.'


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise InputError("a field appears twice in one object. Keep one.")
    return fields


def read_json_lines(path: Path, dialect: Dialect) -> Table:
    file = TextFile(path, dialect.encoding)
    header: list[str] = []
    positions: dict[str, int] = {}

    def rows() -> Iterator[Row]:
        for number, content in json_objects(file):
            cells = {key.strip().lower(): value for key, value in content.items()}
            if len(cells) < len(content):
                raise InputError(f"{path}, line {number}: a field appears twice. Keep one.")
            for key in cells:
                if positions.setdefault(key, len(header)) == len(header):
                    header.append(key)
            if len(header) > _MOST_KEYS:
                raise InputError(
                    f"{path}, line {number}: the objects have over {_MOST_KEYS:,} different "
                    "fields. Give every line the same ones."
                )
            yield number, [cells.get(key) for key in header]

    return Table(path, "JSON Lines", header, rows(), file, is_json=True)
