"""Which kind of table a file is. Its content decides, since exports are often misnamed."""

import re
from collections.abc import Iterator
from pathlib import Path

from fedicd.decoding import marked_encoding
from fedicd.errors import InputError
from fedicd.tables.delimited import read_delimited
from fedicd.tables.json_lines import read_json_lines
from fedicd.tables.limits import ALWAYS_UNPACKED_BYTES
from fedicd.tables.table import Dialect, Merit, Table
from fedicd.tables.text import GZIP, TextFile, open_bytes

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET = b"PAR1"
_DOCUMENTS = {b"%PDF": "a PDF document", b"{\\rtf": "an RTF document"}
_OTHERS = {
    **_DOCUMENTS,
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"SQLite format": "a database",
    GZIP: "gzipped twice",
}
_HIDDEN = (".", "__MACOSX", "~$")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_JSON = re.compile(r"\{|\[\s*(\{|$)")
_MARKUP = re.compile(r"<(\?xml|!doctype|html|table|meta)", re.I)


def open_tables(path: Path, dialect: Dialect, merit: Merit) -> Iterator[Table]:
    """The file's one table, a workbook's sheets, or the table of a folder of Parquet parts."""
    if path.is_dir() and (parts := parquet_parts(path)):
        from fedicd.tables.parquet import read_parquet

        yield read_parquet(path, parts)
        return
    with open_bytes(path) as file:
        head = file.read(512)
        # Unpacking is far quicker than parsing, so a file that is all repeats is refused at once.
        # From Python 3.12 gzip reads 128 kB ahead, which hides the first 130 MB of repeats.
        for _ in range(10 if path.stat().st_size < ALWAYS_UNPACKED_BYTES else 0):
            file.read(ALWAYS_UNPACKED_BYTES)
    other = next((name for mark, name in _OTHERS.items() if head.startswith(mark)), None)
    if head.startswith((*_WORKBOOKS, _PARQUET)):
        with path.open("rb") as raw:
            if raw.read(2) == GZIP:
                raise InputError(f"{path} is a gzipped workbook or Parquet file. Unpack it.")
    # Each library takes a moment to import, and most files need neither.
    if head.startswith(_WORKBOOKS):
        from fedicd.tables.workbook import read_sheets

        yield from read_sheets(path, dialect.sheet, merit)
    elif dialect.sheet:
        raise InputError(f"{path} is not a workbook, and has no sheets. Leave the sheet out.")
    elif head.startswith(_PARQUET):
        from fedicd.tables.parquet import read_parquet

        yield read_parquet(path, [path])
    elif other or head[257:262] == b"ustar" or _is_binary(head, dialect.encoding):
        raise _unreadable(path, other or "not text")
    else:
        opening = _first_line(path, dialect.encoding)
        if _MARKUP.match(opening):
            raise _unreadable(path, "HTML or XML")
        if _JSON.match(opening) or {".jsonl", ".ndjson"} & {s.lower() for s in path.suffixes}:
            yield read_json_lines(path, dialect)
        else:
            yield read_delimited(path, dialect, merit)


def parquet_parts(folder: Path) -> list[Path]:
    """None unless it holds just these. Spark's own files start with an underscore."""
    parts = []
    for path in visible_files(folder):
        if not any(name.startswith("_") for name in path.relative_to(folder).parts):
            with open_bytes(path) as file:
                if file.read(len(_PARQUET)) != _PARQUET:
                    return []
            parts.append(path)
    return parts


def visible_files(folder: Path) -> list[Path]:
    """Without what macOS, Windows and Word leave in folders."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        path
        for path in found
        if not any(part.startswith(_HIDDEN) for part in path.relative_to(folder).parts)
        and path.name.lower() not in ("thumbs.db", "desktop.ini")
    )


def is_plain_text(path: Path, encoding: str | None) -> bool:
    """Prose or a delimited table, and none of the other kinds of file."""
    with open_bytes(path) as file:
        head = file.read(512)
    if head.startswith((*_WORKBOOKS, _PARQUET, *_OTHERS)) or _is_binary(head, encoding):
        return False
    opening = _first_line(path, encoding)
    return bool(opening) and not (_MARKUP.match(opening) or _JSON.match(opening))


def _first_line(path: Path, encoding: str | None) -> str:
    return next(filter(None, map(str.strip, TextFile(path, encoding))), "")


def _is_binary(head: bytes, encoding: str | None) -> bool:
    # A note may have stray ones, but a header has none. In UTF-16 any byte can be half a letter.
    controls = _CONTROL.findall(head.partition(b"\n")[0].partition(b'"')[0])
    return len(controls) > 8 and not (encoding or marked_encoding(head))


def _unreadable(path: Path, what: str) -> InputError:
    if what in _DOCUMENTS.values():
        return InputError(f"{path} is {what}, and not a table. If it is a note, give its folder.")
    return InputError(
        f"{path} is {what}. Unpack it, or export it as CSV, Excel, Parquet or JSON Lines."
    )
