"""The worklist's page, and the ways from it to a note."""

from dataclasses import asdict
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, Query, Response

from fedicd.icd.codes import parse_code
from fedicd.icd.pcs import PROCEDURES
from fedicd.review.codebook import bare
from fedicd.review.store.worklist import LAST_NUMBER, Filter, Listed, Shown
from fedicd.review.web.answers import go_to, page
from fedicd.review.web.visit import Visit, Visiting

router = APIRouter()
_PAGE = 50
_MOST_OF_A_PATIENT = 500

Day = Annotated[str, Query(pattern=r"^([0-9]{4}-[0-9]{2}-[0-9]{2})?$")]
After = Annotated[int, Query(ge=0, le=LAST_NUMBER)]


async def _filter(
    state: Shown = "open",
    service: str = "",
    since: Day = "",
    until: Day = "",
    code: Annotated[str, Query(max_length=20)] = "",
) -> Filter:
    return Filter(state, service, since, until, _code_in(code) or bare(code))


Filtering = Annotated[Filter, Depends(_filter)]


def query_of(chosen: Filter) -> str:
    """A note's page carries it, so that the next note is of the same list."""
    usual = asdict(Filter())
    return urlencode({name: own for name, own in asdict(chosen).items() if own != usual[name]})


@router.get("/")
def worklist(visit: Visiting, chosen: Filtering, after: After = 0, done: bool = False) -> Response:
    notes = visit.service.worklist
    rows = notes.page(chosen, after, _PAGE + 1)
    more = rows[_PAGE - 1]["number"] if len(rows) > _PAGE else None
    return _listing(
        visit, chosen, rows[:_PAGE], notes.count(chosen), after=after, more=more, done=done
    )


@router.post("/find")
def find(visit: Visiting, wanted: Annotated[str, Form(max_length=1000)] = "") -> Response:
    """By POST, so that no identifier gets into a browser's history or a proxy's log."""
    if not (wanted := wanted.strip()):
        return go_to("/")
    notes, code = visit.service.worklist, _code_in(wanted)
    rows, by_code = notes.named(wanted, _MOST_OF_A_PATIENT), Filter("all", code=code or "")
    coded = bool(code and notes.page(by_code, 0, 1))
    if len(rows) == 1 and rows[0]["id"] == wanted and not coded:
        return go_to(f"/notes/{rows[0]['number']}")
    if coded and not rows:
        return go_to(f"/?{query_of(by_code)}")
    return _listing(
        visit,
        Filter("all"),
        rows,
        len(rows),
        HTTPStatus.OK if rows else HTTPStatus.NOT_FOUND,
        wanted=wanted,
        also=query_of(by_code) if coded else None,
    )


@router.post("/next")
def next_note(visit: Visiting, chosen: Filtering, after: After = 0) -> Response:
    number, query = (
        visit.service.worklist.take_next(chosen, after, visit.user.name),
        query_of(chosen),
    )
    return go_to(f"/notes/{number}?{query}" if number else f"/?done=1&{query}")


def _code_in(typed: str) -> str | None:
    return parse_code(bare(typed)) or PROCEDURES.parse(bare(typed))


def _listing(
    visit: Visit,
    chosen: Filter,
    rows: list[Listed],
    total: int,
    status: int = HTTPStatus.OK,
    **more: object,
) -> Response:
    usual = {"after": 0, "more": None, "done": False, "wanted": "", "also": None}
    return page(
        visit,
        "worklist.html",
        status,
        chosen=chosen,
        query=query_of(chosen),
        rows=rows,
        total=total,
        services=visit.service.worklist.services(),
        **usual | more,
    )
