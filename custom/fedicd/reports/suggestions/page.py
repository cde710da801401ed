"""Suggestions as one page that needs no other file and no network."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from importlib.resources import files
from typing import IO, Any

from fedicd.models.suggestion import Predictions, displaced
from fedicd.reports import any_language, note_view
from fedicd.reports.rendering import render_pieces, source_hash
from fedicd.reports.suggestions.rows import Row, rows_of
from fedicd.reports.translation import LANGUAGES, script_messages, translatable, translations

_PACKAGE = "fedicd.reports.suggestions"
_SIGNATURE = b'<meta name="generator" content="fedicd predict">'
_NO_SCRIPT = translatable(
    "This page needs JavaScript. Allow it, or ask for the suggestions as CSV."
)


def _asset(name: str) -> str:
    return (files(_PACKAGE) / "templates" / name).read_text("utf-8")


def _entry(row: Row, has_sheet: bool, instead: Mapping[str, str]) -> dict[str, Any]:
    """With no remark, since the page words that in its reader's language."""
    entry: dict[str, Any] = {
        "role": row.role,
        "code": row.code,
        "description": row.description,
        "evidence": list(map(asdict, row.evidence)),
        "score": row.ranked.score if row.ranked else None,
        "suggested": bool(row.ranked and row.ranked.suggested),
        "billable": row.ranked.billable if row.ranked and has_sheet else None,
    }
    if row.question:
        entry["asked"] = {"question": row.question.question, "options": row.question.options}
    elif row.code in instead and not entry["suggested"]:
        entry["instead"] = instead[row.code]
    return entry


def _records(predictions: Predictions) -> Iterator[dict[str, Any]]:
    for note, prediction in predictions:
        sheet, instead = prediction.sheet, displaced(prediction.codes)
        yield {
            "id": note.id,
            "text": note.text,
            "codes": [_entry(row, bool(sheet), instead) for row in rows_of(prediction)],
            "sheet": bool(sheet),
            "changes": [
                {"code": own.code, "action": own.action, "by": own.by, "reason": own.reason}
                for own in (sheet.changes if sheet else ())
            ],
        }


def render(predictions: Predictions, *, threshold: float | None) -> Iterator[str]:
    """Notes travel as JSON, because parsing HTML drops NUL and CR, which would shift offsets."""
    return render_pieces(
        _PACKAGE,
        "page.html",
        versions=any_language.versions_of(_PACKAGE, "body.html", threshold=threshold),
        messages={language: script_messages(language, "notes") for language in LANGUAGES},
        no_script={language: translations(language).gettext(_NO_SCRIPT) for language in LANGUAGES},
        style=note_view.STYLE + _asset("page.css"),
        script=note_view.SCRIPT + any_language.SCRIPT + _asset("search.js") + _asset("page.js"),
        hash=source_hash,
        records=_records(predictions),
    )


def recognises(file: IO[bytes]) -> bool:
    return _SIGNATURE in file.read(256)
