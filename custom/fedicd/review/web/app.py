"""The routes, behind the guard."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from fedicd.printable import printable
from fedicd.reports.translation import translatable
from fedicd.review.refusal import Refusal
from fedicd.review.web import accounts, api, editing, metrics, supervising, worklist
from fedicd.review.web.answers import refused
from fedicd.review.web.guard import Guard
from fedicd.review.web.visit import Door
from fedicd.version import VERSION

_MOST_FAULTS = 5


def build_app(door: Door) -> FastAPI:
    # The pages that FastAPI has for this load their scripts from the internet.
    app = FastAPI(
        title="fedicd coders' service",
        version=VERSION,
        description=api.DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.include_router(api.health)
    app.include_router(api.router)
    for module in (worklist, editing, accounts, supervising, metrics):
        app.include_router(module.router, include_in_schema=False)
    app.exception_handler(RequestValidationError)(_malformed)
    app.exception_handler(HTTPException)(_unroutable)
    app.add_middleware(Guard, door=door)
    return app


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer repeats the input, and the caller's log would then hold a note."""
    faults = [
        printable(f"{'.'.join(str(part)[:40] for part in own['loc'])}: {own['msg']}")
        for own in error.errors()[:_MOST_FAULTS]
    ]
    too_many = any(
        own["type"] in ("too_long", "string_too_long") and own["loc"][-1] in ("notes", "text")
        for own in error.errors()
    )
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE if too_many else HTTPStatus.UNPROCESSABLE_ENTITY
    if request.scope["path"].startswith("/v1/"):
        if request.method != "GET" and "json" not in request.headers.get("content-type", ""):
            faults = ["Send the body as JSON, with Content-Type: application/json."]
        return JSONResponse({"detail": "; ".join(faults)}, status)
    message = translatable("The request is malformed: %(fault)s")
    return refused(request, Refusal(status, message, fault=faults[0]))


async def _unroutable(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    if status == HTTPStatus.NOT_FOUND:
        return refused(request, Refusal(status, translatable("There is no such page.")))
    message = translatable("The request is malformed: %(fault)s")
    response = refused(request, Refusal(status, message, fault=error.detail))
    response.headers.update(error.headers or {})
    return response
