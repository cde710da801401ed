"""A note's page, and what its script asks for."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from fedicd.reports.translation import script_messages
from fedicd.review.checks import spelt
from fedicd.review.codebook import Found, Kind
from fedicd.review.sheet import MOST_SPANS, Strict, Worksheet
from fedicd.review.store.sheets import Action, Stored, held_by_another
from fedicd.review.store.worklist import LAST_NUMBER
from fedicd.review.web.answers import page
from fedicd.review.web.visit import Visit, Visiting
from fedicd.review.web.worklist import Filtering, query_of

router = APIRouter()
Number = Annotated[int, Path(ge=0, le=LAST_NUMBER)]


class Edit(Strict):
    version: int = Field(ge=0)
    action: Action
    sheet: Worksheet
    drafted: bool = True
    """Whether the page had the model's draft."""


@router.get("/notes/{number}")
def note_page(visit: Visiting, number: Number, chosen: Filtering) -> Response:
    stored = visit.service.open(number, visit.user, holds=True)
    data = _standing(visit, stored) | {
        "text": stored.text,
        "prediction": stored.prediction,
        "drafted": stored.drafted.model_dump(),
        "mostSpans": MOST_SPANS,
        "messages": script_messages(visit.language, "notes", "review"),
    }
    holder = stored.note["holder"] if held_by_another(stored.note, visit.user) else None
    return page(
        visit, "note.html", note=stored.note, holder=holder, query=query_of(chosen), data=data
    )


@router.get("/notes/{number}/sheet")
def sheet(visit: Visiting, number: Number) -> Response:
    """After another coder has changed it."""
    return JSONResponse(_standing(visit, visit.service.open(number, visit.user, holds=False)))


@router.put("/notes/{number}/sheet")
def change(visit: Visiting, number: Number, edit: Edit) -> Response:
    service = visit.service

    def edited(stored: Worksheet) -> Worksheet:
        return stored if edit.action == "reopened" else edit.sheet

    if not edit.drafted:
        service.sheets.drop_unseen_draft(number)
    done = service.change(number, edit.version, visit.user, edit.action, edited)
    doubts = (
        service.doubts(done.sheet, done.text, visit.language) if edit.action == "saved" else None
    )
    history = service.sheets.history(number)
    return JSONResponse({"version": done.version, "doubts": doubts, "history": history})


@router.get("/notes/{number}/doubts")
def doubts(visit: Visiting, number: Number) -> Response:
    """Apart from the page, which then need not wait for the rules."""
    stored = visit.service.sheets.peek(number)
    return JSONResponse(visit.service.doubts(stored.sheet, stored.text, visit.language))


class Search(Strict):
    kind: Kind
    words: str = Field("", max_length=300)
    siblings_of: str | None = Field(None, max_length=20)
    codes: list[Annotated[str, Field(max_length=20)]] = Field([], max_length=100)


@router.post("/codes")
def codes(visit: Visiting, search: Search) -> list[Found]:
    """By POST, since the words may be the note's, and a proxy logs addresses."""
    codebook, kind = visit.service.dispatcher.codebook, search.kind
    if search.words.strip():
        return codebook.search(kind, search.words)
    if search.codes:
        return [codebook.describe(kind, spelt(kind, code)) for code in search.codes]
    return codebook.siblings(kind, spelt(kind, search.siblings_of)) if search.siblings_of else []


def _standing(visit: Visit, stored: Stored) -> dict[str, Any]:
    codebook, note = visit.service.dispatcher.codebook, stored.note
    changes = stored.prediction["sheet"]["changes"] if stored.prediction else ()
    procedures = (
        {own["code"] for own in stored.prediction["procedures"]} if stored.prediction else ()
    )
    titles = {
        **{
            c: codebook.title("diagnosis", c)
            for own in changes
            if (c := own["code"]) not in procedures
        },
        **{own.code: codebook.title("diagnosis", own.code) for own in stored.sheet.diagnoses},
        **{
            own.code: codebook.title("procedure", own.code) for own in stored.sheet.procedures or ()
        },
    }
    return {
        "number": note["number"],
        "state": note["state"],
        "version": note["version"],
        "editor": note["editor"],
        "edited": note["edited"],
        "mayReopen": stored.may_be_reopened_by(visit.user),
        "sheet": stored.sheet.model_dump(),
        "titles": titles,
        "history": visit.service.sheets.history(note["number"]),
    }
