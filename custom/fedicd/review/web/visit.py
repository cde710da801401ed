"""Who is asking, and what a route needs to answer them."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response

from fedicd.review.service import Service
from fedicd.review.store.users import User
from fedicd.review.web.limits import Allowance


@dataclass(frozen=True)
class Door:
    """How this service is reached."""

    service: Service
    origin: str | None
    """The address that browsers use, if a proxy stands in front."""
    secure: bool
    rate: float
    passwords: Allowance

    @property
    def cookie(self) -> str:
        """Its own, since browsers share a host's cookies between all its ports."""
        own = self.service.database.keyed("cookie", "")[:4].hex()
        return f"{'__Host-' * self.secure}fedicd-{own}"

    def keep_session(self, response: Response, session: str) -> None:
        response.set_cookie(self.cookie, session, httponly=True, samesite="lax", secure=self.secure)

    def form_token(self, session: str) -> str:
        return self.service.database.keyed("form", session).hex()


@dataclass(frozen=True)
class Visit:
    door: Door
    language: str
    known: User | None = None
    session: str = ""

    @property
    def service(self) -> Service:
        return self.door.service

    @property
    def user(self) -> User:
        assert self.known is not None
        return self.known


async def _visit(request: Request) -> Visit:
    return request.state.visit


Visiting = Annotated[Visit, Depends(_visit)]
