"""Signing in and out, and a user's own password."""

import re
import threading
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from fedicd.reports.translation import translatable
from fedicd.review.refusal import Refusal, worded
from fedicd.review.store.users import SHORTEST_PASSWORD
from fedicd.review.web.answers import go_to, page
from fedicd.review.web.visit import Visit, Visiting

router = APIRouter()
Field = Annotated[str, Form(max_length=1000)]

_OWN_PAGE = re.compile(r"/(?:[a-z]+(?:/[0-9]+)?)?")
# Each check of a password takes 64 MB, and a stranger can ask for one.
_checking = threading.BoundedSemaphore(4)


@router.get("/sign-in")
def sign_in_page(visit: Visiting, link: str = "", invitation: str = "") -> Response:
    """An invitation waits for a click, since a mail program that previews it would use it up."""
    if link:
        return _by_link(visit, link)
    return page(visit, "sign-in.html", problem="", name="", then="/", invitation=invitation)


@router.post("/sign-in")
def sign_in(
    request: Request,
    visit: Visiting,
    name: Field = "",
    password: Field = "",
    then: Field = "/",
    link: Field = "",
) -> Response:
    if link:
        return _by_link(visit, link)
    caller = f"{name.strip().casefold()} {request.client.host if request.client else ''}"
    visit.door.passwords.spend(caller)
    if not _checking.acquire(timeout=1):
        message = translatable("Too many requests. Try again in %(seconds)s s.")
        raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message, seconds=5, retry_after=5)
    try:
        session = visit.service.users.sign_in(name, password)
    finally:
        _checking.release()
    if session is None:
        return _turned_away(visit, translatable("The name or the password is wrong."), name, then)
    visit.door.passwords.forgive(caller)
    return _signed_in(visit, session, then if _OWN_PAGE.fullmatch(then) else "/")


@router.post("/sign-out")
def sign_out(visit: Visiting) -> Response:
    visit.service.users.sign_out(visit.session)
    response = go_to("/sign-in")
    response.delete_cookie(visit.door.cookie, secure=visit.door.secure)
    return response


@router.get("/account")
def account(visit: Visiting, done: bool = False) -> Response:
    return page(visit, "account.html", problem="", done=done, shortest=SHORTEST_PASSWORD)


@router.get("/account/token")
def form_token(visit: Visiting) -> dict[str, str]:
    """For a note's page that has edits to save after its user signed in again."""
    return {"user": visit.user.name, "token": visit.door.form_token(visit.session)}


@router.post("/account")
def set_password(
    visit: Visiting, current: Field = "", new: Field = "", again: Field = ""
) -> Response:
    try:
        visit.door.passwords.spend(visit.user.name)
        if new != again:
            message = translatable("The two new passwords differ. Type them again.")
            raise Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, message)
        session = visit.service.users.set_password(visit.user, current, new)
    except Refusal as refusal:
        problem = refusal.worded(visit.language)
        return page(
            visit,
            "account.html",
            refusal.status,
            problem=problem,
            done=False,
            shortest=SHORTEST_PASSWORD,
        )
    return _signed_in(visit, session, "/account?done=1")


def _by_link(visit: Visit, link: str) -> Response:
    if session := visit.service.users.sign_in_by_link(link):
        return _signed_in(visit, session, "/")
    return _turned_away(visit, translatable("This link is used up or too old. Ask for a new one."))


def _signed_in(visit: Visit, session: str, then: str) -> Response:
    response = go_to(then)
    visit.door.keep_session(response, session)
    return response


def _turned_away(visit: Visit, message: str, name: str = "", then: str = "/") -> Response:
    problem = worded(visit.language, message)
    return page(
        visit, "sign-in.html", HTTPStatus.UNAUTHORIZED, problem=problem, name=name, then=then
    )
