"""The server's side of the protocol: it opens averages, and only relays blind sums."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import FedicdError
from fedicd.federation.tasks import Contribute, NextPiece, Open, Parcel, Reveal, Start, Task, Upload
from fedicd.federation.transport import Transport
from fedicd.privacy.replies import REPLIES, Done, Masked, Offered, Refusal, Reply, SealedSeeds, Seed
from fedicd.privacy.rules import POLICY_RULES, explain
from fedicd.privacy.wire import Message, Packet, unpack
from fedicd.secagg.fixed_point import add_decoded
from fedicd.secagg.masks import CHUNK_BYTES, PIECE_CHUNKS, available_cores, chunk_lengths
from fedicd.secagg.messages import Offer, Words, roster_digest
from fedicd.secagg.total import MaskedTotal

Offset = NDArray[np.float32]
R = TypeVar("R", bound=Message)

_LARGE_TRANSFERS = 3
# 20 Mbit/s, a hospital's link.
LINK_BYTES_PER_SECOND = 2.5e6


class SiteRefusal(FedicdError):
    def __init__(self, rules: Mapping[str, str]) -> None:
        self.rules = dict(sorted(rules.items()))
        lines = []
        for rule in dict.fromkeys(self.rules.values()):
            sites = [site for site, own in self.rules.items() if own == rule]
            who = f"Site {sites[0]}" if len(sites) == 1 else f"Each of {', '.join(sites)}"
            lines.append(f"{who} {explain(rule)}")
        super().__init__("\n".join(lines))
        self.exit_status = 2 if set(rules.values()) <= POLICY_RULES.keys() else 1


class Sums:
    def __init__(
        self, transport: Transport, deadline_minutes: float, record: Callable[[str, Reply], None]
    ) -> None:
        self._transport = transport
        self._deadline_minutes = deadline_minutes
        self._record = record
        self.sites = sorted(transport.sites)
        self.unmasking_seconds = 0.0

    def replies(self, task: Task, reply_bytes: int = 0) -> Iterator[tuple[str, Reply]]:
        """One reply from every site, refusals included. Large arrays go ahead in parcels."""
        arrays = task.arrays
        while len(arrays) > PIECE_CHUNKS:
            list(self.ask(Parcel(arrays=arrays[:PIECE_CHUNKS]), Done))
            arrays = arrays[PIECE_CHUNKS:]
        packet = task.model_copy(update={"arrays": arrays}).pack()
        size = reply_bytes + sum(array.nbytes for array in arrays)
        # Each transfer in flight is a copy in memory, so their number must not grow with the sites.
        at_once = _LARGE_TRANSFERS if size > CHUNK_BYTES else len(self.sites)
        seconds = self._deadline_minutes * 60 + at_once * size / LINK_BYTES_PER_SECOND
        # These set off local work, which all sites must do side by side.
        if isinstance(task, Contribute | Start | Open) and at_once < len(self.sites):
            list(self.ask(Parcel(arrays=arrays), Done))
            packet, at_once = task.model_copy(update={"arrays": []}).pack(), len(self.sites)
        for first in range(0, len(self.sites), at_once):
            yield from self._exchange(packet, self.sites[first : first + at_once], seconds)

    def _exchange(
        self, task: Packet, sites: list[str], seconds: float
    ) -> Iterator[tuple[str, Reply]]:
        waiting = set(sites)
        for site, packet in self._transport.send(task, sites, seconds):
            try:
                reply = unpack(REPLIES, packet)
            except ValueError:
                raise FedicdError(
                    f"Site {site} sent a reply that is not fedicd's. Its staff can run "
                    "`fedicd site check`, and compare their version with the server's."
                ) from None
            if site in waiting:
                waiting.remove(site)
                self._record(site, reply)
                yield site, reply
        if waiting:
            raise FedicdError(
                f"No reply from {', '.join(sorted(waiting))} (the deadline is "
                f"{self._deadline_minutes:g} minutes). Check that the site is running, "
                "or raise `task_deadline_minutes`."
            )

    def ask(self, task: Task, kind: type[R], reply_bytes: int = 0) -> Iterator[tuple[str, R]]:
        """Stops at the first refusal, since the others may be hours of training away."""
        for site, reply in self.replies(task, reply_bytes):
            if isinstance(reply, Refusal):
                raise SiteRefusal({site: reply.rule})
            yield site, expect(reply, kind)

    def _roster(self, task: Contribute) -> tuple[list[Offer], int]:
        offers = dict(self.ask(task, Offered))
        # If the sizes differ then so do the contexts, and the sites refuse the roster.
        return [offers[site].offer for site in self.sites], offers[self.sites[0]].size

    def _pieces(
        self, roster: list[Offer], size: int, word_bytes: int
    ) -> Iterator[tuple[str, list[Words]]]:
        lengths = list(chunk_lengths(size, word_bytes))
        for first in range(0, len(lengths), PIECE_CHUNKS):
            task = NextPiece() if first else Upload(roster=roster)
            expected = word_bytes * sum(lengths[first : first + PIECE_CHUNKS])
            for site, masked in self.ask(task, Masked, expected):
                yield site, masked.arrays

    def add_average(self, task: Contribute, value_range: float, offset: Offset | None) -> Offset:
        """`offset`, or zeros, with the sites' average update added in place."""
        roster, size = self._roster(task)
        total = MaskedTotal(self.sites, size, np.uint32)
        for site, piece in self._pieces(roster, size, 4):
            with self._timed():
                total.add(site, piece)
        seeds = {site: r.seed for site, r in self.ask(Reveal(roster=roster_digest(roster)), Seed)}
        offset = np.zeros(size, np.float32) if offset is None else offset
        with self._timed():
            add_decoded(offset, total.open(seeds, available_cores()), value_range)
        return offset

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.unmasking_seconds += time.process_time() - start

    def blind(self, task: Contribute, kind: type[R]) -> R:
        """What the sites release of a total that only they can open."""
        roster, size = self._roster(task)
        uploads: dict[str, list[Words]] = {site: [] for site in self.sites}
        for site, piece in self._pieces(roster, size, 8):
            uploads[site] += piece
        sealed = dict(self.ask(Reveal(roster=roster_digest(roster)), SealedSeeds))
        relay = Open(
            sealed={site: sealed[site].sealed for site in self.sites},
            arrays=[array for site in self.sites for array in uploads[site]],
        )
        releases = self.unanimous(dict(self.replies(relay)))
        return expect(releases, kind)

    @staticmethod
    def unanimous(replies: Mapping[str, Reply]) -> Reply:
        if refusals := {site: r.rule for site, r in replies.items() if isinstance(r, Refusal)}:
            raise SiteRefusal(refusals)
        first, *others = sorted(replies)
        if differing := [s for s in others if replies[s].digest() != replies[first].digest()]:
            raise FedicdError(
                f"Site {first} and {', '.join(differing)} disagree on `{replies[first].kind}`. "
                "Compare their versions and their encoders' digests with `fedicd site check`."
            )
        return replies[first]


def expect(reply: Message, kind: type[R]) -> R:
    if not isinstance(reply, kind):
        raise FedicdError("A site answered out of turn. Compare its version with the server's.")
    return reply
