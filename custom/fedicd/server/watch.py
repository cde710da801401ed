"""What the server shows of a job: lines of progress, a status for Prometheus, a transcript."""

import contextlib
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from cryptography import x509

from fedicd.errors import FedicdError
from fedicd.protocol.replies import Offered, Refusal, Reply
from fedicd.server.transport import Transport
from fedicd.telemetry.status import PHASES, Board, Cause, Member, ServerStatus

_PUBLISH_SECONDS = 1.0


class Watch:
    def __init__(
        self, status: ServerStatus, transcript: Path, announce: Callable[[str], None]
    ) -> None:
        self.status = status
        self.announce = announce
        self._transcript = transcript
        self._phase, self._since = "setup", time.monotonic()
        self._clock = threading.Lock()
        status.phase_seconds = dict.fromkeys(PHASES, 0.0)

    @contextlib.contextmanager
    def publishing(self, state: Path, transport: Transport) -> Iterator[None]:
        """From a thread of its own, since a wait for the sites can take hours."""
        status, stop = self.status, threading.Event()
        board = Board(state, status)
        if earlier := board.earlier():
            kept = ("sites", "phase_seconds", "round_seconds", "retries", "scores", "collapsed")
            for name in kept:
                setattr(status, name, getattr(earlier, name))

        def publish() -> None:
            self._switch(self._phase)
            for site, member in list(status.sites.items()):
                member.last_seen = transport.last_seen(site) or member.last_seen
            board.publish()

        def keep_publishing() -> None:
            while not stop.wait(_PUBLISH_SECONDS):
                publish()

        thread = threading.Thread(target=keep_publishing, daemon=True)
        thread.start()
        try:
            yield
            status.state = "finished"
        except BaseException as error:
            resumable = isinstance(error, FedicdError) and error.resumable
            status.state = "stopped" if resumable else "failed"
            raise
        finally:
            stop.set()
            thread.join()
            publish()
            board.close()

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time in an inner phase does not count for the outer one."""
        outer = self._phase
        self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def _switch(self, phase: str) -> None:
        with self._clock:
            now = time.monotonic()
            self.status.phase_seconds[self._phase] += now - self._since
            self._phase, self._since = phase, now

    def roster(self, members: Collection[str], present: Collection[str]) -> None:
        for site in {*members, *self.status.sites}:
            self._member(site).taking_part = site in present

    def retried(self, causes: Iterable[str]) -> None:
        known: dict[str, Cause] = {"no_reply": "no_reply", "damaged": "damaged"}
        counts = Counter(known.get(cause, "site_error") for cause in causes)
        self.status.retries = dict(Counter(self.status.retries) + counts)

    def sent(self, sites: Iterable[str], size: int) -> None:
        for site in sites:
            self._member(site).sent_bytes += size

    def received(self, site: str, reply: Reply, digest: str) -> None:
        """The transcript has every reply, by the digest that the site's audit log has."""
        member = self._member(site)
        member.received_bytes += reply.size_in_bytes()
        member.awaited_request = None
        if isinstance(reply, Refusal):
            member.awaited_request = reply.request if reply.rule == "approval" else None
            member.refusals[reply.rule] = member.refusals.get(reply.rule, 0) + 1
        else:
            self.status.last_progress = time.time()
        if isinstance(reply, Offered):
            with contextlib.suppress(ValueError, x509.InvalidVersion):
                certificate = x509.load_der_x509_certificate(reply.offer.certificate)
                member.certificate_expiry = certificate.not_valid_after_utc.timestamp()
        line = {
            "site": site,
            "digest": digest,
            "array_bytes": sum(array.nbytes for array in reply.arrays),
            # An old seed, with a copy of the upload, helps nobody but is no use to keep either.
            "header": reply.model_dump(mode="json", exclude={"seed"}),
        }
        with self._transcript.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def _member(self, site: str) -> Member:
        return self.status.sites.setdefault(site, Member())
