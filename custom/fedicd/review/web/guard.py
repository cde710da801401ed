"""What every request passes before any route sees it. A path that is not listed here is closed."""

import hmac
import sys
import traceback
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedicd.printable import printable
from fedicd.reports.translation import preferred_language, translatable
from fedicd.review.refusal import Refusal
from fedicd.review.store.database import StoreError
from fedicd.review.store.users import PEOPLE, ROLES, Role
from fedicd.review.web import limits
from fedicd.review.web.answers import HEADERS, refused
from fedicd.review.web.visit import Door, Visit

OPEN = ("/healthz", "/sign-in")
# By a path's first part. A program's token opens no page, and a browser's session no API.
_FOR_TOKENS: dict[str, tuple[Role, ...]] = {
    "v1": ("system", "supervisor", "coder"),
    "openapi.json": ROLES,
    "metrics": ("monitor", "system", "supervisor"),
}
_FOR_SESSIONS: dict[str, tuple[Role, ...]] = {
    **dict.fromkeys(["", "find", "next", "notes", "codes", "account", "sign-out"], PEOPLE),
    **dict.fromkeys(["statistics", "openapi.json"], PEOPLE),
    **dict.fromkeys(["users", "models", "imports", "export", "metrics"], ("supervisor",)),
}


class Guard:
    def __init__(self, app: ASGIApp, door: Door) -> None:
        self._app, self._door = app, door
        self._allowance = limits.Allowance(door.rate, door.rate * limits.BURST_SECONDS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request, started = Request(scope, receive), False
        language = preferred_language(request.headers.get("accept-language", ""))
        request.state.visit = Visit(self._door, language)

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            unread = [{"type": "http.request", "body": await self._admit(request)}]

            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, receive_again, send_with_headers)
        except ClientDisconnect:
            return
        except Exception as error:
            refusal = _as_refusal(error)
            if not started:
                await refused(request, refusal)(scope, receive, send_with_headers)

    async def _admit(self, request: Request) -> bytes:
        """Returns the body, which is not read for a stranger."""
        is_open, changes = request.scope["path"] in OPEN, request.method not in ("GET", "HEAD")
        visit = request.state.visit
        if not is_open:
            visit = request.state.visit = await run_in_threadpool(self._identify, request, visit)
        if visit.known:
            self._allowance.spend(visit.known.name)
        elif request.scope["path"] != "/healthz":
            self._allowance.spend(f"address:{request.client.host if request.client else ''}")
        if not is_open:
            _require_role(request, visit)
        if changes and (is_open or visit.session):
            self._require_own_origin(request)
        body = await _body(request, limits.SIGN_IN_BYTES if is_open else limits.BODY_BYTES)
        if changes and visit.session:
            self._require_form_token(request, body, visit.session)
        return body

    def _identify(self, request: Request, visit: Visit) -> Visit:
        users = self._door.service.users
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return replace(visit, known=users.holder_of("token", token.strip()))
        session = request.cookies.get(self._door.cookie, "")
        if session and _section(request) != "v1" and (user := users.holder_of("session", session)):
            return replace(visit, known=user, session=session)
        return visit

    def _require_own_origin(self, request: Request) -> None:
        """Another port of this host is another site, to which SameSite is blind."""
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        own = (
            urlsplit(self._door.origin).netloc if self._door.origin else request.headers.get("host")
        )
        if site not in ("same-origin", "none") and (
            site or (origin and origin.partition("://")[2] != own)
        ):
            raise _forged()

    def _require_form_token(self, request: Request, body: bytes, session: str) -> None:
        given = request.headers.get("x-form-token")
        given = (
            given or parse_qs(body[: limits.SIGN_IN_BYTES].decode("latin-1")).get("token", [""])[0]
        )
        if not hmac.compare_digest(given.encode(), self._door.form_token(session).encode()):
            raise _forged()


def _section(request: Request) -> str:
    return request.scope["path"].removeprefix("/").partition("/")[0]


def _require_role(request: Request, visit: Visit) -> None:
    section = _section(request)
    if visit.known is None:
        by_token = translatable("Send a valid token, as Authorization: Bearer TOKEN.")
        message = by_token if section in _FOR_TOKENS else translatable("Sign in first.")
        raise Refusal(HTTPStatus.UNAUTHORIZED, message)
    if section not in _FOR_TOKENS | _FOR_SESSIONS:
        raise Refusal(HTTPStatus.NOT_FOUND, translatable("There is no such page."))
    if visit.known.role not in (_FOR_SESSIONS if visit.session else _FOR_TOKENS).get(section, ()):
        raise Refusal(
            HTTPStatus.FORBIDDEN, translatable("Your role may not do this. Ask a supervisor.")
        )


def _forged() -> Refusal:
    return Refusal(
        HTTPStatus.FORBIDDEN,
        translatable("This did not come from the service's own page. Load the page again."),
    )


async def _body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length") or 0) > limit:
        raise limits.too_large(limit)
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise limits.too_large(limit)
    return bytes(body)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, StoreError):
        print(printable(str(error)), file=sys.stderr, flush=True)
        message = translatable("The database cannot be used now, so nothing was saved. Tell IT.")
        return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message, retry_after=30)
    # Where it happened, and not its message, which might quote a note.
    where = "".join(traceback.format_tb(error.__traceback__))
    print(f"Unexpected {type(error).__name__}:\n{where}", file=sys.stderr, flush=True)
    message = translatable("The service failed on this request. Its log says where.")
    return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, message)
