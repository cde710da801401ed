"""Pages and refusals. A page carries its own style and script, so no file is served to anyone."""

from datetime import datetime
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from fedicd.printable import printable
from fedicd.reports import note_view
from fedicd.reports.rendering import source_hash
from fedicd.reports.translation import render_in
from fedicd.review.refusal import Refusal
from fedicd.review.web.visit import Visit


def _static(*names: str) -> str:
    return "".join((files(__package__) / "static" / name).read_text("utf-8") for name in names)


_STYLE = note_view.STYLE + _static("service.css")
_SCRIPTS = {
    "note.html": note_view.SCRIPT
    + _static("saving.js", "edits.js", "picker.js", "words.js", "rows.js", "note.js"),
    "worklist.html": _static("worklist.js"),
}
HEADERS = {
    "content-security-policy": "; ".join(
        [
            "default-src 'none'",
            "script-src " + " ".join(f"'{source_hash(own)}'" for own in _SCRIPTS.values()),
            f"style-src '{source_hash(_STYLE)}'",
            "img-src data:",
            "connect-src 'self'",
            "form-action 'self'",
            "base-uri 'none'",
            "frame-ancestors 'none'",
        ]
    ),
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def page(visit: Visit, template: str, status: int = HTTPStatus.OK, **values: Any) -> HTMLResponse:
    html = render_in(
        visit.language,
        __package__,
        template,
        user=visit.known if visit.session else None,
        token=visit.door.form_token(visit.session),
        style=_STYLE,
        script=_SCRIPTS.get(template),
        at=datetime.fromtimestamp,
        printable=printable,
        **values,
    )
    return HTMLResponse(html, status)


def go_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def refused(request: Request, refusal: Refusal) -> Response:
    visit: Visit = request.state.visit
    message, path = refusal.worded(visit.language), request.scope["path"]
    response: Response
    if path.startswith("/v1/") or "text/html" not in request.headers.get("accept", ""):
        response = JSONResponse({"detail": message}, refusal.status)
    elif refusal.status == HTTPStatus.UNAUTHORIZED:
        then = path if request.method == "GET" else "/"
        response = page(visit, "sign-in.html", refusal.status, problem="", name="", then=then)
    else:
        response = page(visit, "refusal.html", refusal.status, problem=message)
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        response.headers["www-authenticate"] = "Bearer"
    if refusal.retry_after:
        response.headers["retry-after"] = str(refusal.retry_after)
    return response
