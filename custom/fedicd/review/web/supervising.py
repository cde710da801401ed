"""The pages about the work as a whole: statistics, users, models and imports."""

import contextlib
from datetime import date, datetime, time
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from fedicd.errors import InputError
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.reports.translation import translatable
from fedicd.review.export import cmbd_lines
from fedicd.review.refusal import Refusal
from fedicd.review.store import access_log
from fedicd.review.store.refits import Refits
from fedicd.review.store.statistics import Period, Statistics
from fedicd.review.store.users import PEOPLE, ROLES, Role
from fedicd.review.watching import latest_imports
from fedicd.review.web.answers import go_to, page
from fedicd.review.web.visit import Visit, Visiting

router = APIRouter()
Name = Annotated[str, Form(max_length=200)]
_PERIODS, _CODES, _IMPORTS = 24, 15, 200


@router.get("/statistics")
def statistics(visit: Visiting, period: Period = "week") -> Response:
    counted, codebook = Statistics(visit.service.database), visit.service.dispatcher.codebook
    periods = counted.by_period(period, _PERIODS)
    corrected = counted.most_corrected(_CODES, periods[-1]["start"] if periods else "")
    latest = counted.corrections_since(periods[0]["start"] if periods else "")
    titles = {
        code: codebook.title("diagnosis" if DIAGNOSES.is_label(code) else "procedure", code)
        for code in (row["code"] for row in corrected)
    }
    return page(
        visit,
        "statistics.html",
        period=period,
        states=counted.notes_by_state(),
        waiting=counted.waiting(),
        periods=periods,
        corrected=corrected,
        latest=latest,
        titles=titles,
    )


@router.post("/export")
def export(visit: Visiting, since: Annotated[date | None, Form()] = None) -> Response:
    database = visit.service.database
    start = datetime.combine(max(since, date(2000, 1, 1)), time()).timestamp() if since else None
    lines = list(cmbd_lines(database, start, comma=False))
    with database.writing() as connection:
        access_log.record(
            connection, visit.user.name, "exported", None, f"{len(lines) - 1} to .csv"
        )
    saved_as = {"content-disposition": f'attachment; filename="cmbd-{date.today()}.csv"'}
    return Response("".join(lines), media_type="text/csv", headers=saved_as)


@router.get("/users")
def users(visit: Visiting) -> Response:
    return _users_page(visit)


@router.post("/users")
def issue(request: Request, visit: Visiting, name: Name, role: Annotated[Role, Form()]) -> Response:
    known = visit.service.users
    try:
        if role not in PEOPLE:
            return _users_page(visit, name, token=known.issue("token", name, role, visit.user.name))
        link = known.issue("link", name, role, visit.user.name)
    except Refusal as refusal:
        return _users_page(visit, status=refusal.status, problem=refusal.worded(visit.language))
    origin = visit.door.origin or str(request.base_url).rstrip("/")
    return _users_page(visit, name, link=f"{origin}/sign-in?invitation={link}")


@router.post("/users/revoke")
def revoke(visit: Visiting, name: Name) -> Response:
    if name.strip().lower() == visit.user.name.lower():
        message = translatable("You cannot revoke yourself. Ask another supervisor.")
        raise Refusal(HTTPStatus.CONFLICT, message)
    visit.service.users.revoke(name, visit.user.name)
    return go_to("/users")


def _users_page(
    visit: Visit, name: str = "", status: int = HTTPStatus.OK, **issued: str
) -> Response:
    users = visit.service.users.all()
    return page(visit, "users.html", status, users=users, roles=ROLES, name=name, issued=issued)


@router.get("/models")
def models(visit: Visiting) -> Response:
    refits, dispatcher = Refits(visit.service.database), visit.service.dispatcher
    base = chosen = None
    # The dispatcher has the reason.
    with contextlib.suppress(InputError, OSError):
        base, chosen = refits.base(), refits.in_use()
    return page(
        visit,
        "models.html",
        base=base,
        chosen=chosen,
        running=dispatcher.model,
        problem=dispatcher.problem,
        refits=refits.all(),
        state=visit.service.database.folder,
    )


@router.post("/models")
def use_model(visit: Visiting, name: Name) -> Response:
    Refits(visit.service.database).use(name, visit.user.name)
    return go_to("/models")


@router.get("/imports")
def imports(visit: Visiting) -> Response:
    return page(visit, "imports.html", imports=latest_imports(visit.service.database, _IMPORTS))
