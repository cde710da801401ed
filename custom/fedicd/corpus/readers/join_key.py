"""Which columns join a table of notes to a file of codes."""

from collections.abc import Sequence

from fedicd.corpus.readers.column_names import ADMISSION_DATES
from fedicd.corpus.readers.columns import Columns
from fedicd.errors import InputError
from fedicd.tables.table import as_text

# An episode's number may repeat between hospitals, or start again each year or for each patient.
CONTEXT = ("centre", "year", "patient")
KEY_FLAG = "--column key=NAME, or key=NAME_IN_NOTES:NAME_IN_CODES, once for each part of the key"


def key_columns(
    notes: Columns | None, codes: Columns, stated: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Of `notes`, which is None for a folder, and of `codes`."""
    if stated:
        own = codes.named("key", [name.rpartition(":")[2] for name in stated])
        return notes.named("key", [name.partition(":")[0] for name in stated]) if notes else [], own
    # Beside an episode, a bare `id` numbers the rows.
    numbered = codes["stay"] and codes.listing(codes["id"]).lower() == "id"
    own_id = [] if numbered else codes["id"]
    if notes is None:
        return [], own_id or codes["stay"] or codes["patient"] or [0]
    named = notes["id"] or notes["stay"]
    _require_no_rival(notes, named, codes, own_id)
    within = [role for role in CONTEXT if notes[role] and codes[role]]
    context = [notes[role][0] for role in within], [codes[role][0] for role in within]
    for theirs, own in (
        (notes["stay"], codes["stay"]),
        (notes["id"], own_id),
        (notes["date"], _same_date(notes, codes) if "patient" in within else []),
        (named, own_id or codes["stay"]),
    ):
        if len(theirs) == len(own) == 1:
            return context[0] + theirs, context[1] + own
    if not named and "patient" in within:
        return context
    if not named and len(notes["patient"]) == len(own_id) == 1:
        return notes["patient"], own_id
    raise InputError(
        f"{notes.table.path} ({notes.listing()}) and {codes.table.path} ({codes.listing()}) share "
        f"no column that names a note. Give {KEY_FLAG}."
    )


def _same_date(notes: Columns, codes: Columns) -> list[int]:
    """One stay may end on the day that the next begins."""
    admitted = [n for n in range(codes.width) if codes.plain(n) in ADMISSION_DATES]
    if any(notes.plain(column) in ADMISSION_DATES for column in notes["date"]):
        codes.roles["date"] = admitted[:1] or codes["date"]
        return admitted[:1]
    return [column for column in codes["date"] if column not in admitted]


def _require_no_rival(notes: Columns, named: list[int], codes: Columns, own_id: list[int]) -> None:
    """An id that just counts the rows is the table's own, if another column holds the notes'."""

    def values(columns: Columns, column: int) -> list[str]:
        return [as_text(value).strip() for value in columns.table.values(column)]

    if len(named) != 1 or not own_id or codes.plain(own_id[0]) not in ("id", ""):
        return
    own = values(codes, own_id[0])
    ids = {value for column in (*named, *notes["stay"]) for value in values(notes, column)}
    if not any(own == [str(n + first) for n in range(len(own))] for first in (0, 1)):
        return
    for column in codes.unused():
        other = values(codes, column)
        if len(set(other)) > 1 and other != own and 2 * sum(v in ids for v in other) > len(other):
            raise InputError(
                f"{codes.table.path}: the column {codes.name(own_id[0])} counts its rows, and the "
                f"column {codes.name(column)} also holds ids of notes. Choose with {KEY_FLAG}."
            )
