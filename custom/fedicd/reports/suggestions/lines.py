"""Suggestions as JSON Lines, for programs."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import IO, Any

from fedicd.models.suggestion import Prediction, Predictions, Suggestion

# JSON allows these unescaped, but some readers end a line at them and terminals obey them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LONGEST_LINE = 1 << 26


def _listed(suggestions: Iterable[Suggestion]) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in asdict(each).items() if value or name != "parents"}
        for each in suggestions
    ]


def as_fields(prediction: Prediction) -> dict[str, object]:
    fields: dict[str, object] = {"codes": _listed(prediction.codes)}
    if prediction.sheet:
        fields |= {"procedures": _listed(prediction.procedures), "sheet": asdict(prediction.sheet)}
    return fields


def render(predictions: Predictions) -> Iterator[str]:
    for note, prediction in predictions:
        line = json.dumps({"id": note.id, **as_fields(prediction)}, ensure_ascii=False)
        yield _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line) + "\n"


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
