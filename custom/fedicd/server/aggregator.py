"""The server's side of the protocol: it adds every sum, and can read only the averages."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import FedicdError, JobStopped
from fedicd.protocol.refusals import PASSING_RULES, POLICY_RULES, explain
from fedicd.protocol.replies import (
    REPLIES,
    CountTable,
    Dealt,
    Done,
    FinalScores,
    Masked,
    Offered,
    Refusal,
    Reply,
    SealedSeeds,
    Seed,
    Signed,
)
from fedicd.protocol.schedule import Row, is_relayed
from fedicd.protocol.signatures import BundleSignature
from fedicd.protocol.tasks import (
    Contribute,
    Finish,
    NextPiece,
    Open,
    Parcel,
    Regroup,
    Reveal,
    Start,
    Task,
    Upload,
)
from fedicd.protocol.wire import LINK_BYTES_PER_SECOND, Damaged, Message, Packet, unpack
from fedicd.secagg.fixed_point import add_decoded
from fedicd.secagg.masks import CHUNK_BYTES, available_cores, chunk_lengths, piece_chunks
from fedicd.secagg.messages import Offer, SiteSignature, abridged, ring, roster_digest, with_keys
from fedicd.secagg.total import MaskedTotal
from fedicd.server.transport import Transport
from fedicd.server.watch import Watch
from fedicd.settings import Settings

Offset = NDArray[np.float32]
R = TypeVar("R", bound=Message)

NO_REPLY = "no_reply"
_LARGE_TRANSFERS = 3
_TRIES_TO_FINISH = 2


class SiteRefusal(FedicdError):
    def __init__(self, rules: Mapping[str, str], requests: Mapping[str, str] | None = None) -> None:
        self.rules = dict(sorted(rules.items()))
        lines = []
        for rule in dict.fromkeys(self.rules.values()):
            sites = [site for site, own in self.rules.items() if own == rule]
            who = f"Site {sites[0]}" if len(sites) == 1 else f"Each of {', '.join(sites)}"
            lines.append(f"{who} {explain(rule)}")
        if requests:
            lines.append(f"Not approved: {name_requests(requests)}.")
        super().__init__("\n".join(lines))
        self.exit_status = 2 if set(rules.values()) <= POLICY_RULES.keys() else 1
        self.resumable = set(rules.values()) <= PASSING_RULES


def name_requests(requests: Mapping[str, str]) -> str:
    """Sites give a job the same id, unless their encoders or kept models differ."""
    return "; ".join(
        f"request {request} at {', '.join(s for s in sorted(requests) if requests[s] == request)}"
        for request in sorted(set(requests.values()))
    )


class SitesLost(JobStopped):
    """The sum in progress cannot finish. `causes` has, by site, `NO_REPLY` or a rule."""

    def __init__(self, causes: Mapping[str, str], *, for_good: bool = False) -> None:
        super().__init__(f"Lost {', '.join(sorted(causes))}.")
        self.causes = dict(causes)
        self.for_good = for_good


@dataclass(frozen=True)
class Average:
    offset: Offset
    """The round's model."""
    signatures: list[SiteSignature]
    fault: SitesLost | SiteRefusal | None
    """Why a site did not sign it. The round stands, since enough others did."""


@dataclass(frozen=True)
class _Offers:
    roster: list[Offer]
    """As it is sent."""
    digest: bytes
    size: int
    """Of each site's vector."""


class Aggregator:
    def __init__(self, transport: Transport, settings: Settings, watch: Watch) -> None:
        self._transport = transport
        self._settings = settings
        self._watch = watch
        self._serial = 0
        self.starts = 0
        """How often the sites were asked to start. They start again only for a higher count."""
        self.sites = sorted(transport.sites)
        """The roster."""
        self.unmasking_seconds = 0.0

    def replies(
        self, task: Task, reply_bytes: int = 0, sites: Sequence[str] | None = None
    ) -> Iterator[tuple[str, Reply]]:
        """One reply from every site, refusals included. Large arrays go ahead in parcels."""
        sites, arrays, parcels = sites or self.sites, task.arrays, task.parcels
        # These set off local work, which all sites must do side by side.
        together = isinstance(task, Contribute | Start | Regroup | Open)
        # Each transfer in flight is a copy in memory, so their number must not grow with the sites.
        crowded = together and len(sites) > _LARGE_TRANSFERS
        piece = piece_chunks(arrays[0].itemsize) if arrays else 0
        while len(arrays) > piece or (crowded and _size(arrays) > CHUNK_BYTES):
            parcel = Parcel(arrays=arrays[:piece], parcels=parcels)
            for site, reply in self._in_turns(parcel, sites, 0):
                _accept(site, reply, Done)
            arrays, parcels = arrays[piece:], parcels + 1
        last = task.model_copy(update={"arrays": arrays, "parcels": parcels})
        yield from self._in_turns(last, sites, reply_bytes)

    def _in_turns(
        self, task: Task, sites: Sequence[str], reply_bytes: int
    ) -> Iterator[tuple[str, Reply]]:
        self._serial += 1
        task = task.model_copy(update={"serial": self._serial})
        packet, size = task.pack(), reply_bytes + _size(task.arrays)
        at_once = _LARGE_TRANSFERS if size > CHUNK_BYTES else len(sites)
        for first in range(0, len(sites), at_once):
            turn = sites[first : first + at_once]
            self._watch.sent(turn, task.size_in_bytes())
            yield from self._exchange(packet, turn, at_once * size / LINK_BYTES_PER_SECOND)

    def _exchange(
        self, task: Packet, sites: Sequence[str], transfer_seconds: float
    ) -> Iterator[tuple[str, Reply]]:
        """Waits for all sites before it reports a fault, so that a retry finds the others free."""
        deadline = 60 * self._settings.task_deadline_minutes + transfer_seconds
        wait = 60 * self._settings.site_wait_minutes + transfer_seconds
        faults = dict.fromkeys(sites, NO_REPLY)
        for site, packet in self._transport.send(task, sites, deadline, wait):
            try:
                reply = unpack(REPLIES, packet)
            except Damaged:
                faults |= {site: "damaged"} if site in faults else {}
                continue
            except ValueError:
                raise FedicdError(
                    f"Site {site} sent a reply that is not fedicd's. Its staff can run "
                    "`fedicd site check`, and compare their version with the server's."
                ) from None
            self._watch.received(site, reply, packet["digest"])
            rule = reply.rule if isinstance(reply, Refusal) else None
            # A site that could not read the task cannot repeat its serial number.
            current = reply.serial == self._serial or (rule and reply.serial is None)
            if site not in faults or not current or rule == "repeated_task":
                continue
            if rule in PASSING_RULES:
                faults[site] = rule
            else:
                del faults[site]
                yield site, reply
        if faults:
            raise SitesLost(faults)

    def ask(self, task: Task, kind: type[R], reply_bytes: int = 0) -> Iterator[tuple[str, R]]:
        """Stops at the first firm refusal, since the others may be hours of training away."""
        for site, reply in self.replies(task, reply_bytes):
            yield site, _accept(site, reply, kind)

    def _ask_one(self, site: str, task: Task, kind: type[R]) -> R:
        return _accept(site, dict(self.replies(task, sites=[site]))[site], kind)

    def _collect_offers(self, task: Contribute) -> _Offers:
        offers = dict(self.ask(task, Offered))
        roster = [offers[site].offer for site in self.sites]
        # Every start and every regrouping is followed by a census.
        sent = abridged(roster, with_certificates=task.purpose == "census")
        # If the sizes differ then so do the contexts, and the sites refuse the roster.
        return _Offers(sent, roster_digest(roster), offers[self.sites[0]].size)

    def _add_uploads(
        self, offers: _Offers, word: type[np.uint32 | np.uint64]
    ) -> tuple[MaskedTotal, Reveal]:
        """Their total, and the task that then has the sites reveal it."""
        total, sealed_keys = MaskedTotal(self.sites, offers.size, word), dict[str, bytes]()
        word_bytes = np.dtype(word).itemsize
        lengths, piece = list(chunk_lengths(offers.size, word_bytes)), piece_chunks(word_bytes)
        for first in range(0, len(lengths), piece):
            task = NextPiece() if first else Upload(roster=offers.roster)
            expected = word_bytes * sum(lengths[first : first + piece])
            for site, masked in self.ask(task, Masked, expected):
                sealed_keys |= masked.sealed_keys
                with self._timed():
                    total.add(site, masked.arrays)
        return total, Reveal(roster=offers.digest, sealed_keys=sealed_keys)

    def add_average(
        self, task: Contribute, value_range: float, offset: Offset | None, fewest_signers: int
    ) -> Average:
        """`offset`, or zeros, gets the average added in place, once enough sites verified it."""
        with self._watch.phase("training"):
            offers = self._collect_offers(task)
        dealt = self._ask_one(self.sites[0], Upload(roster=offers.roster), Dealt)
        offers = replace(offers, roster=with_keys(offers.roster, dealt.sealed_keys))
        masked, reveal = self._add_uploads(offers, np.uint32)
        seeds = dict(self.ask(reveal, Seed))
        with self._timed():
            total = masked.open({site: r.seed for site, r in seeds.items()}, available_cores())
        sealed = {site: seeds[site].sealed for site in self.sites}
        signatures, fault = self._signatures(Open(sealed=sealed, arrays=total), fewest_signers)
        offset = np.zeros(sum(map(len, total)), np.float32) if offset is None else offset
        with self._timed():
            add_decoded(offset, total, value_range)
        return Average(offset, signatures, fault)

    def _signatures(
        self, task: Open, fewest: int
    ) -> tuple[list[SiteSignature], SitesLost | SiteRefusal | None]:
        """A fault at one site does not keep the total from the others, since it is paid for."""
        signed: dict[str, SiteSignature] = {}
        lost: dict[str, str] = {}
        refusals: dict[str, Refusal] = {}
        waiting = self.sites
        while waiting and len(signed) + len(waiting) >= fewest:
            try:
                for site, reply in self.replies(task, sites=waiting):
                    if isinstance(reply, Refusal):
                        refusals[site] = reply
                    else:
                        signed[site] = expect(reply, Signed).signature
            except SitesLost as fault:
                lost |= fault.causes
            waiting = [s for s in waiting if not (s in signed or s in lost or s in refusals)]
        failure = _refusal(refusals) if refusals else SitesLost(lost) if lost else None
        if failure and len(signed) < fewest:
            raise failure
        return [signed[site] for site in sorted(signed)], failure

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.unmasking_seconds += time.process_time() - start

    def blind(self, task: Contribute, kind: type[R]) -> R:
        """What the sites release of a total that only they can open."""
        offers = self._collect_offers(task)
        relayed = is_relayed(task.purpose, task.round, len(self.sites))
        releases = dict(self.replies(self._relay(offers) if relayed else self._add_blind(offers)))
        require_no_refusal(releases)
        if any(isinstance(release, CountTable) and release.whole for release in releases.values()):
            parts = [expect(releases[site], CountTable) for site in self.sites]
            return expect(CountTable.joined(parts), kind)
        return expect(self.unanimous(_with_all_signatures(releases)), kind)

    def _add_blind(self, offers: _Offers) -> Open:
        masked, reveal = self._add_uploads(offers, np.uint64)
        sealed = {site: reply.sealed for site, reply in self.ask(reveal, SealedSeeds)}
        return Open(sealed=sealed, arrays=masked.close())

    def _relay(self, offers: _Offers) -> Open:
        """Each site's arrays go ahead in a parcel, so that all can then work side by side."""
        uploads = dict(self.ask(Upload(roster=offers.roster), Masked, 8 * offers.size))
        dict(self.ask(Reveal(roster=offers.digest, sealed_keys={}), SealedSeeds))
        for site, sender in ring(self.sites).items():
            self._ask_one(site, Parcel(arrays=uploads.pop(sender).arrays), Done)
        return Open(sealed={}, parcels=1)

    def walk(self, rows: Sequence[Row], first: Contribute) -> Iterator[tuple[Row, Reply]]:
        """Each row's release. `first` is the task of the first row, which may bring a model."""
        for row in rows:
            task = first if row is rows[0] else Contribute(purpose=row.purpose, round=row.round)
            reply = self.blind(task, Message)
            while row.repeats and isinstance(reply, Done):
                task = Contribute(purpose=row.purpose, round=task.round + 1)
                reply = self.blind(task, Message)
            assert row.releases is not None
            yield row, expect(reply, row.releases)

    def let_sites_finish(self, signatures: list[BundleSignature]) -> list[str]:
        """Those that did not say that they had. The job's result no longer rests on any site."""
        waiting, task = set(self.sites), Finish(signatures=signatures)
        for _ in range(_TRIES_TO_FINISH):
            with contextlib.suppress(FedicdError):
                for site, _reply in self.replies(task, sites=sorted(waiting)) if waiting else ():
                    waiting.discard(site)
        return sorted(waiting)

    @staticmethod
    def unanimous(replies: Mapping[str, Reply]) -> Reply:
        require_no_refusal(replies)
        first, *others = sorted(replies)
        if differing := [s for s in others if replies[s].digest() != replies[first].digest()]:
            raise FedicdError(
                f"Site {first} and {', '.join(differing)} disagree on `{replies[first].kind}`. "
                "Compare their versions and their encoders' digests with `fedicd site check`."
            )
        return replies[first]


def _size(arrays: Sequence[NDArray[np.generic]]) -> int:
    return sum(array.nbytes for array in arrays)


def require_no_refusal(replies: Mapping[str, Reply]) -> None:
    if refusals := {site: r for site, r in replies.items() if isinstance(r, Refusal)}:
        raise _refusal(refusals)


def _refusal(refusals: Mapping[str, Refusal]) -> SiteRefusal:
    requests = {site: r.request for site, r in refusals.items() if r.request}
    return SiteRefusal({site: r.rule for site, r in refusals.items()}, requests)


def _with_all_signatures(releases: Mapping[str, Reply]) -> dict[str, Reply]:
    """A site's signature is all that may differ in its release."""
    finals = {site: r for site, r in sorted(releases.items()) if isinstance(r, FinalScores)}
    every = {"signatures": [signature for r in finals.values() for signature in r.signatures]}
    return {**releases, **{site: r.model_copy(update=every) for site, r in finals.items()}}


def _accept(site: str, reply: Reply, kind: type[R]) -> R:
    require_no_refusal({site: reply})
    return expect(reply, kind)


def expect(reply: Message, kind: type[R]) -> R:
    if not isinstance(reply, kind):
        raise FedicdError("A site answered out of turn. Compare its version with the server's.")
    return reply
