"""How much and how often a caller may send."""

import math
import threading
import time
from http import HTTPStatus

from fedicd.reports.translation import translatable
from fedicd.review.refusal import Refusal

BODY_BYTES = 10_000_000
SIGN_IN_BYTES = 10_000
NOTES_IN_A_REQUEST = 1000
BURST_SECONDS = 10

_MOST_CALLERS = 10_000


class Allowance:
    """A token bucket for each caller."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._rate, self._burst = per_second, burst
        self._full_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def spend(self, caller: str) -> None:
        now = time.monotonic()
        with self._lock:
            if len(self._full_at) > _MOST_CALLERS:
                self._full_at = {name: at for name, at in self._full_at.items() if at > now}
            full_at = max(self._full_at.get(caller, now), now) + 1 / self._rate
            if (wait := full_at - now - self._burst / self._rate) > 1e-6:
                raise Refusal(
                    HTTPStatus.TOO_MANY_REQUESTS,
                    translatable("Too many requests. Try again in %(seconds)s s."),
                    seconds=math.ceil(wait),
                    retry_after=math.ceil(wait),
                )
            self._full_at[caller] = full_at

    def forgive(self, caller: str) -> None:
        with self._lock:
            self._full_at.pop(caller, None)


def too_large(limit: int) -> Refusal:
    return Refusal(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        translatable("The request is over the limit of %(limit)s bytes. Send less at a time."),
        limit=f"{limit:,}",
    )
