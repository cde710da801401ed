"""The API, for the hospital's record system."""

import asyncio
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from sqlite3 import Row
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Response
from fastapi.security import HTTPBearer

from fedicd.reports.translation import translatable
from fedicd.review.checks import spelt
from fedicd.review.codebook import Kind, bare
from fedicd.review.coding.dispatcher import LONGEST_NOTE, MOST_QUEUED
from fedicd.review.refusal import Refusal
from fedicd.review.sheet import Line, Worksheet
from fedicd.review.store import access_log
from fedicd.review.store.sheets import no_such_note
from fedicd.review.store.worklist import LAST_NUMBER, Filter, Intake, Listed, Shown
from fedicd.review.web import limits, messages
from fedicd.review.web.visit import Visit, Visiting

T = TypeVar("T")
DESCRIPTION = (
    f"A request holds at most {limits.BODY_BYTES:,} bytes and {limits.NOTES_IN_A_REQUEST:,} notes, "
    f"each of at most {LONGEST_NOTE:,} characters. Offsets count Unicode code points. "
    "`fedicd review token NAME` gives a token."
)
_PROBLEMS = {
    400: "The body cannot be parsed.",
    401: "The token is missing, wrong or revoked.",
    403: "The user's role may not do this.",
    404: "There is no such note.",
    409: "The stored note or version differs. Nothing was changed.",
    413: "The request is too large.",
    422: "A field is wrong. Nothing was changed.",
    429: f"Too many requests, or over {MOST_QUEUED:,} notes wait. See Retry-After.",
    503: "The model or the database is not available. See Retry-After.",
}

health = APIRouter()
router = APIRouter(
    prefix="/v1",
    # The guard has checked the token. This says so in the description.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={s: {"model": messages.Problem, "description": d} for s, d in _PROBLEMS.items()},
)
NoteId = Annotated[str, Path(alias="id", max_length=1000)]


@health.get("/healthz")
async def healthz() -> dict[str, str]:
    """Whether the service answers. It needs no token."""
    return {"status": "ok"}


@router.post("/suggest", response_model=messages.Predictions)
async def suggest(visit: Visiting, body: messages.Texts) -> Response:
    """Each note's ranked codes and its sheet, as `fedicd predict` gives them. Stores nothing."""
    waiting, answers = visit.service.dispatcher.suggest([n.text for n in body.notes]), []
    try:
        for note, done in zip(body.notes, waiting, strict=True):
            if (fields := await asyncio.wrap_future(done)) is None:
                message = translatable("The model failed on the note %(id)s. Send it without that.")
                raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, message, id=note.id)
            # The model's process has written the rest as JSON already.
            answers.append(f'{{"id": {json.dumps(note.id)}, {fields[1:]}')
    finally:
        for done in waiting:
            done.cancel()
    return Response(f'{{"notes": [{", ".join(answers)}]}}', media_type="application/json")


@router.post("/notes")
def add_notes(visit: Visiting, body: messages.NewNotes) -> messages.Added:
    """Adds all of them to the worklist, or none. Sending a note again changes nothing."""
    intake = Intake()
    with visit.service.database.writing() as connection:
        visit.service.worklist.add(connection, (note.as_note() for note in body.notes), intake)
        if intake.differing:
            raise Refusal(
                HTTPStatus.CONFLICT,
                translatable(
                    "The id %(id)s already has another text or patient, so no note was added. "
                    "Give an amended note an id of its own."
                ),
                id=intake.differing[0],
            )
        access_log.record(connection, visit.user.name, "imported", detail=str(intake.added))
    return messages.Added(added=intake.added, unchanged=intake.unchanged, erased=intake.erased)


@router.get("/notes")
def list_notes(
    visit: Visiting,
    state: Shown = "all",
    service: Annotated[str, Query(max_length=200)] = "",
    since: messages.Day | None = None,
    until: messages.Day | None = None,
    code: Annotated[str, Query(max_length=20)] = "",
    after: Annotated[int, Query(ge=0, le=LAST_NUMBER, description="The last `number` seen.")] = 0,
    limit: Annotated[int, Query(ge=1, le=limits.NOTES_IN_A_REQUEST)] = 100,
) -> messages.Listing:
    """In the order in which they came, without their texts. The dates are the notes' own."""
    chosen = Filter(state, service, since or "", until or "", bare(code))
    rows = visit.service.worklist.page(chosen, after, limit)
    return messages.Listing(notes=[messages.Listed(**_listed(row)) for row in rows])


@router.get("/notes/{id:path}/review")
def read_review(visit: Visiting, identifier: NoteId) -> messages.Review:
    """The sheet as it stands: the model's draft, a coder's, or the signed one."""
    stored = visit.service.open(_number(visit, identifier), visit.user, holds=False)
    sheet = stored.sheet
    return messages.Review(
        **_listed(stored.note),
        codes=sheet.codes,
        principal=sheet.principal,
        procedures=sheet.procedure_codes,
        present_on_admission={own.code: own.present for own in sheet.diagnoses if own.present},
        evidence={own.code: own.evidence for own in sheet.lines if own.evidence},
    )


@router.put("/notes/{id:path}/review")
def sign(visit: Visiting, identifier: NoteId, body: messages.Signing) -> messages.Signed:
    """Signs the sheet. It is on the disk when the answer comes."""
    service, number = visit.service, _number(visit, identifier)
    done = service.change(number, body.version, visit.user, "signed", lambda s: _edited(s, body))
    doubts = service.doubts(done.sheet, done.text, visit.language)
    warnings = [messages.Doubt.model_validate(own) for own in doubts]
    return messages.Signed(id=identifier, version=done.version, state="signed", warnings=warnings)


def _number(visit: Visit, identifier: str) -> int:
    if (number := visit.service.worklist.number_of(identifier)) is None:
        raise no_such_note()
    return number


def _listed(note: Row | Listed) -> dict[str, Any]:
    same = ("number", "id", "patient", "date", "service", "state", "version")
    changed = note["edited"] and datetime.fromtimestamp(note["edited"], UTC)
    return {name: note[name] for name in same} | {
        "changed_by": note["editor"],
        "changed_at": changed,
    }


def _edited(stored: Worksheet, body: messages.Signing) -> Worksheet:
    before = {line.code: line for line in stored.lines}

    def by_code(given: Mapping[str, T], among: list[str]) -> dict[str, T]:
        if stray := [code for code in given if bare(code) not in map(bare, among)]:
            message = translatable("%(code)s has a detail, and is not on the sheet. Check it.")
            raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, message, code=stray[0])
        return {bare(code): value for code, value in given.items()}

    evidence = by_code(body.evidence, [*body.codes, *(body.procedures or ())])
    present = by_code(body.present_on_admission, body.codes)

    def lines(kind: Kind, given: list[str]) -> list[Line]:
        kept = (before.get(c) or Line(code=c) for c in dict.fromkeys(spelt(kind, c) for c in given))
        return [
            Line(
                code=own.code,
                evidence=evidence.get(bare(own.code), own.evidence),
                accepted=own.accepted,
                present=present.get(bare(own.code), own.present),
            )
            for own in kept
        ]

    return Worksheet(
        diagnoses=lines("diagnosis", body.codes),
        principal=body.principal,
        procedures=None if body.procedures is None else lines("procedure", body.procedures),
        answered=stored.answered,
    )
