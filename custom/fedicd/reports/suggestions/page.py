"""Suggestions as one page that needs no other file and no network."""

from collections.abc import Iterator
from dataclasses import asdict
from importlib.resources import files
from typing import IO, Any

from fedicd.models.suggestion import Predictions
from fedicd.reports.rendering import render_pieces, source_hash
from fedicd.reports.suggestions.rows import rows_of

_PACKAGE = "fedicd.reports.suggestions"
_SIGNATURE = b'<meta name="generator" content="fedicd predict">'


def _asset(name: str) -> str:
    return (files(_PACKAGE) / "templates" / name).read_text("utf-8")


def _records(predictions: Predictions) -> Iterator[dict[str, Any]]:
    for note, prediction in predictions:
        codes = [
            {
                "role": row.role,
                "code": row.code,
                "description": row.description,
                "evidence": list(map(asdict, row.evidence)),
                "remark": row.remark,
                "score": row.ranked.score if row.ranked else None,
                "suggested": bool(row.ranked and row.ranked.suggested),
                "billable": row.ranked.billable if row.ranked and prediction.sheet else None,
            }
            for row in rows_of(prediction)
        ]
        yield {"id": note.id, "text": note.text, "codes": codes, "sheet": bool(prediction.sheet)}


def render(predictions: Predictions, *, threshold: float | None) -> Iterator[str]:
    """Notes travel as JSON, because parsing HTML drops NUL and CR, which would shift offsets."""
    return render_pieces(
        _PACKAGE,
        "page.html",
        style=_asset("page.css"),
        script=_asset("page.js"),
        hash=source_hash,
        threshold=threshold,
        records=_records(predictions),
    )


def recognises(file: IO[bytes]) -> bool:
    return _SIGNATURE in file.read(256)
