"""What `fedicd predict` wrote, read as codes. It also lists the codes that the model rejected."""

import re
from collections.abc import Sequence
from typing import Any

from fedicd.errors import InputError
from fedicd.tables.names import plain_name
from fedicd.tables.table import as_text

FIELD = "suggested"
REJECTED = "codes that `suggested` marks as false"

# A spreadsheet saves true and false in its own language, and a person may type over them.
_WORDS = {
    **dict.fromkeys(("true", "verdadero", "cert", "wahr", "vrai", "vero", "verdadeiro"), True),
    **dict.fromkeys(("false", "falso", "fals", "falsch", "faux"), False),
    **dict.fromkeys(("yes", "sí", "si", "ja", "oui", "y", "s", "j", "t", "1", "1.0"), True),
    **dict.fromkeys(("no", "nein", "non", "n", "f", "0", "0.0"), False),
}
_FLATTENED = re.compile(rf"""["']{FIELD}["']\s*:""")


def verdict_of(cell: Any) -> bool | None:
    return _WORDS.get(as_text(cell).strip(" \t\xa0'").casefold())


def holds_verdicts(values: Sequence[Any]) -> bool:
    """Another table's `suggested` may hold anything, such as a code."""
    return any(verdict_of(value) is not None for value in values)


def is_verdict_name(name: str) -> bool:
    return plain_name(name) in (FIELD, f"codes{FIELD}")


def is_accepted(cell: Any) -> bool:
    if (verdict := verdict_of(cell)) is None:
        raise InputError(
            f"`{FIELD}` is neither true nor false. Write true if the note has this code, and "
            "false if not."
        )
    return verdict


def verdict_on(item: Any) -> bool | None:
    """Of an item in a list of codes. None for one that is no suggestion."""
    if isinstance(item, dict) and FIELD in item:
        return is_accepted(item[FIELD])
    if isinstance(item, str) and _FLATTENED.search(item):
        raise InputError(
            "this cell holds a list of suggestions as text, with the rejected codes among them. "
            "Give the file as `fedicd predict` wrote it."
        )
    return None


def unreviewed(name: str) -> str:
    return (
        f"{name} holds a model's suggestions, and only those marked true were read. Unless a "
        "coder has checked them, they are no true codes to train or score on."
    )
