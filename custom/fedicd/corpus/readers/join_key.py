"""Which columns join a table of notes to a file of codes. They must surely mean the same."""

import re
import shlex
from collections.abc import Sequence

from fedicd.corpus.readers.column_names import ADMISSION_DATES, KNOWN, OWN_NUMBERING
from fedicd.corpus.readers.columns import Columns
from fedicd.errors import InputError
from fedicd.tables.table import as_text

# An episode's number may repeat between hospitals, or start again each year or for each patient.
CONTEXT = ("centre", "year", "patient")
KEY_FLAG = "--column key=NAME, or key=NAME_IN_NOTES:NAME_IN_CODES, once for each part of the key"

_OF_A_VISIT = re.compile(
    r"(?!.*(date|fec|datum|time|typ|tipo|concept|reason|motivo|serv|dia))"
    r".*(enc(?!ia)|csn|visit|episod|fall(?!ec)|sejour|aufenthalt|cita|atenci|account|ricovero).*"
)
_OF_NO_VISIT = re.compile(r"provid|medico|doctor|serv|postal|zip|sex|gender|age$|edad|birth|nacim")
_BARE_IDS = ("id", "uid", "uuid", "identifier", "identificador")
_KEY_NAME = re.compile(r"(id|num|cod)\w+|\w+(id|num|nummer|key)")
_ROW_NAME = re.compile(r"(id|num)?(row|fila|line|linea|seq|index|unnamed0)(id|num)?|")

Pair = tuple[int, int]
"""A column of the notes, and one of the codes."""


def key_columns(
    notes: Columns | None, codes: Columns, stated: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Of `notes`, which is None for a folder, and of `codes`."""
    if stated:
        own = codes.named("key", [name.rpartition(":")[2] for name in stated])
        return notes.named("key", [name.partition(":")[0] for name in stated]) if notes else [], own
    # Beside an episode, a bare `id` numbers the rows.
    own_id = [] if codes["stay"] and _is_bare(codes, codes["id"]) else codes["id"]
    if notes is None:
        return [], own_id or codes["stay"] or codes["patient"] or [0]
    context = [
        pair
        for role in CONTEXT
        for pair in _namesakes(notes, codes, role)[:1] or _single(notes[role], codes[role])
    ]
    pairs = context + _naming_a_note(notes, codes, own_id)
    return [theirs for theirs, _ in pairs], [own for _, own in pairs]


def _naming_a_note(notes: Columns, codes: Columns, own_id: list[int]) -> list[Pair]:
    """Empty if the patient does."""
    ids, bare = _single(notes["id"], own_id), _is_bare(codes, own_id)
    if ids and not bare:
        return ids
    shared = [
        p for p in _namesakes(notes, codes, None) if not _OF_NO_VISIT.search(notes.plain(p[0]))
    ]
    visits = [pair for pair in shared if _OF_A_VISIT.fullmatch(notes.plain(pair[0]))]
    if same := _namesakes(notes, codes, "stay") or visits:
        return same[:1]
    stays = _single(notes["stay"], codes["stay"])
    if stays and all(_has_one_stay(table) for table in (notes, codes)):
        return stays
    keys = [pair for pair in shared if _KEY_NAME.fullmatch(notes.plain(pair[0]))]
    if ids and not (keys or _is_counter_with_a_rival(notes, codes, own_id[0])):
        return ids
    named, patients = notes["id"] or notes["stay"], _single(notes["patient"], codes["patient"])
    if patients and not (ids or stays):
        if dates := _single(notes["date"], _same_date(notes, codes)):
            return dates
        if not (named or shared):
            return []
    unlike = _single(named or notes["patient"], own_id or codes["stay"])
    # A file without a header says nothing else of its ids. Two counters can agree by chance, and
    # two ids such as E24-0012 cannot.
    if (
        unlike
        and not (ids or shared)
        and not (codes.table.header and _numbers(codes, unlike[0][1]))
    ):
        return unlike
    raise _unsure(notes, codes, [*keys, *stays, *unlike, *ids, *shared, *patients])


def _single(theirs: Sequence[int], own: Sequence[int]) -> list[Pair]:
    return [(theirs[0], own[0])] if len(theirs) == len(own) == 1 else []


def _is_bare(columns: Columns, id_columns: Sequence[int]) -> bool:
    return len(id_columns) == 1 and columns.plain(id_columns[0]) in _BARE_IDS


def _namesakes(notes: Columns, codes: Columns, role: str | None) -> list[Pair]:
    """The columns of one name in both, which is one of the role's or, for None, of no role."""
    theirs, own = (
        {table.plain(c): c for c in [*table[role or ""], *table.unused()]}
        for table in (notes, codes)
    )
    return [
        (column, own[name])
        for name, column in theirs.items()
        if name in own and KNOWN.get(name) == role and not _ROW_NAME.fullmatch(name)
    ]


def _has_one_stay(table: Columns) -> bool:
    """MIMIC-IV numbers a stay in hospital and a stay in intensive care apart."""
    names = [name for name in map(table.plain, range(table.width)) if KNOWN.get(name) == "stay"]
    return len(names) <= 1 and not {*names} & OWN_NUMBERING


def _values(columns: Columns, column: int) -> list[str]:
    return [as_text(value).strip() for value in columns.table.values(column)]


def _numbers(columns: Columns, column: int) -> bool:
    return any(re.fullmatch(r"\d+(\.0)?", value) for value in _values(columns, column))


def _same_date(notes: Columns, codes: Columns) -> list[int]:
    """One stay may end on the day that the next begins."""
    admitted = [n for n in range(codes.width) if codes.plain(n) in ADMISSION_DATES]
    if any(notes.plain(column) in ADMISSION_DATES for column in notes["date"]):
        codes.roles["date"] = admitted[:1] or codes["date"]
        return admitted[:1]
    return [column for column in codes["date"] if column not in admitted]


def _overlap(notes: Columns, codes: Columns, pair: Pair) -> float:
    """The share of the first distinct values of the codes' column that the notes' column has."""
    own = set(_values(codes, pair[1]))
    return len(own & set(_values(notes, pair[0]))) / len(own) if len(own) > 1 else 0


def _is_counter_with_a_rival(notes: Columns, codes: Columns, own_id: int) -> bool:
    """An id that just counts the rows is the table's own, if another column holds the notes'."""
    own = _values(codes, own_id)
    return any(own == [str(n + first) for n in range(len(own))] for first in (0, 1)) and any(
        _values(codes, column) != own and _overlap(notes, codes, (theirs, column)) > 0.5
        for column in codes.unused()
        for theirs in (*notes["id"], *notes["stay"])
    )


def _unsure(notes: Columns, codes: Columns, by_name: list[Pair]) -> InputError:
    alike = [
        (theirs, own)
        for own in (*codes["stay"], *codes.unused())
        for theirs in (*notes["stay"], *notes.unused(), *notes["id"])
        if _overlap(notes, codes, (theirs, own)) > 0.5
    ]
    keys = (":".join(dict.fromkeys([notes.name(a), codes.name(b)])) for a, b in alike + by_name)
    flags = [f"--column {shlex.quote(f'key={key}')}" for key in dict.fromkeys(keys)][:3]
    return InputError(
        f"{notes.table.path} ({notes.listing()}) and {codes.table.path} ({codes.listing()}) share "
        "no column that surely names a note or its episode. "
        + (f"If one does, give {' or '.join(flags)}." if flags else f"Give {KEY_FLAG}.")
    )
