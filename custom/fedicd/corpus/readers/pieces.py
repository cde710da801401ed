"""A note that its export divides over several numbered rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from fedicd.corpus.readers.cells import NO_TEXT, Cells, cell_at
from fedicd.corpus.readers.column_names import OF_THE_NOTE
from fedicd.corpus.readers.columns import Columns
from fedicd.tables.table import Row, as_text, is_blank

JOINED = "notes joined from several numbered rows"

# Names that number a note's codes as often as its lines.
_EITHER = ("seq", "seqnum", "sequence", "sequencenum", "secuencia", "orden", "order", "position")
# A database that cuts at a fixed width cuts within words.
_SHORTEST_CUT = 100


def detect_line(columns: Columns, id_columns: Sequence[int]) -> None:
    columns.detect("line")
    texts = defaultdict(set)
    for _, row in columns.table.sample:
        key = tuple(as_text(cell_at(row, column)) for column in id_columns)
        texts[key].add(as_text(cell_at(row, columns["text"][0])))
    if "line" not in columns.stated and "line" in columns.roles:
        numbers = (as_text(value).strip() for value in columns.table.values(columns["line"][0]))
        if not all(map(str.isdigit, numbers)):
            del columns.roles["line"]
    elif any(len(own) > 1 for own in texts.values()):
        columns.detect("line", _EITHER)


def whole_rows(cells: Cells, again: Iterator[Row], id_columns: Sequence[int]) -> Iterator[Row]:
    """Each row with its note's whole text. `again` are the same rows, to count each note's."""
    columns = cells.columns
    (line,), texts = columns["line"][:1], columns["text"]
    left: Counter[str | None] = Counter()
    widths: Counter[int] = Counter()
    for number, row in again:
        left[cells.identifier(number, row, id_columns)] += 1
        widths[len(as_text(cell_at(row, texts[0])))] += 1
    widest = max(widths, default=0)
    cut = widest if widest >= _SHORTEST_CUT and widths[widest] > 1 else -1
    held: dict[str | None, list[Row]] = defaultdict(list)
    for number, row in cells.rows():
        key = cells.identifier(number, row, id_columns)
        held[key].append((number, row + [None] * (columns.width - len(row))))
        if key is not None and len(held[key]) < left[key]:
            continue
        own = held.pop(key)
        if len(own) > 1:
            _join(cells, own, line, cut)
            _share(columns, [row for _, row in own])
        # The first stands for all that add nothing to it.
        distinct = {repr(row[:line] + row[line + 1 :]): (n, row) for n, row in reversed(own)}
        yield from sorted(distinct.values(), key=lambda numbered: numbered[0])
    for own in held.values():
        yield from own


def _join(cells: Cells, own: list[Row], line: int, cut: int) -> None:
    for column in cells.columns["text"]:
        pieces: dict[int, str] = {}
        for number, row in own:
            written, text = as_text(row[line]).strip(), as_text(row[column])
            text = "" if text.strip().lower() in NO_TEXT else text
            if not written.isdecimal() or pieces.setdefault(int(written[:9]), text) != text:
                raise cells.error(
                    number,
                    f"`{cells.columns.name(line)}` is no number, or another row of this note has "
                    "the same. Number each note's rows, or give each note its own id.",
                )
        # Rows that repeat one text are a note's codes, and not its lines.
        if len(set(pieces.values())) > 1:
            *first, last = (pieces[position] for position in sorted(pieces))
            ends = ("" if text[-1:].isspace() or len(text) == cut else "\n" for text in first)
            whole = "".join(text + end for text, end in zip(first, ends, strict=True)) + last
            cells.findings.notice(JOINED, cells.place(own[0][0]))
            for _, row in own:
                row[column] = whole


def _share(columns: Columns, rows: Sequence[list[Any]]) -> None:
    """What only one of a note's rows says of it holds for all."""
    for column in (c for role in OF_THE_NOTE for c in columns[role]):
        given = next((row[column] for row in rows if not is_blank(row[column])), None)
        for row in rows:
            row[column] = given if is_blank(row[column]) else row[column]
