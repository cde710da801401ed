"""Suggestions as JSON Lines, for programs."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from fedicd.filing.sheet import Change, Entry, Question
from fedicd.models.suggestion import Prediction, Predictions, Suggestion

# JSON allows these unescaped, but some readers end a line at them and terminals obey them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LONGEST_LINE = 1 << 26
_as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def _fields(record: Suggestion | Entry | Change | Question) -> dict[str, Any]:
    """`asdict` would take five times as long."""
    return vars(record) | {"evidence": [{"start": e.start, "end": e.end} for e in record.evidence]}


def _listed(suggestions: Iterable[Suggestion]) -> list[dict[str, Any]]:
    found = list(map(_fields, suggestions))
    for fields in found:
        if fields["parents"]:
            fields["parents"] = [vars(parent).copy() for parent in fields["parents"]]
        else:
            del fields["parents"]
    return found


def as_fields(prediction: Prediction) -> dict[str, object]:
    fields: dict[str, object] = {"codes": _listed(prediction.codes)}
    if sheet := prediction.sheet:
        fields["procedures"] = _listed(prediction.procedures)
        fields["sheet"] = vars(sheet) | {
            "changes": list(map(_fields, sheet.changes)),
            "questions": list(map(_fields, sheet.questions)),
            "entries": list(map(_fields, sheet.entries)),
        }
    return fields


def render(predictions: Predictions) -> Iterator[str]:
    for note, prediction in predictions:
        line = _as_json({"id": note.id, **as_fields(prediction)})
        if not line.isascii() or "\x7f" in line:
            line = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)
        yield line + "\n"


def recognises(file: IO[bytes]) -> bool:
    """Notes, and lists of their true codes, look much like suggestions."""
    try:
        while line := file.readline(_LONGEST_LINE):
            row = json.loads(line)
            if row.keys() not in ({"id", "codes"}, {"id", "codes", "procedures", "sheet"}):
                return False
            if row["codes"]:
                return all({"score", "suggested"} <= code.keys() for code in row["codes"])
    except (ValueError, AttributeError, TypeError, RecursionError):
        return False
    return True
