"""The one way out of a site."""

from collections.abc import Callable, Mapping
from typing import Any

from fedicd.protocol.replies import (
    REPLIES,
    Accepted,
    Census,
    CountTable,
    Dealt,
    Done,
    FinalScores,
    LabelList,
    Masked,
    Offered,
    Refusal,
    Reply,
    RoundScores,
    SealedSeeds,
    Seed,
    Signed,
    WordCount,
)
from fedicd.protocol.wire import Packet, unpack
from fedicd.site.audit import AuditLog
from fedicd.site.floor import respects_floor


def _never(_: Reply) -> bool:
    return False


# Whether a reply holds exact counts, by its very type: a subclass may have fields of its own.
# A type that is not here cannot leave, so a new one waits until someone has judged it.
_HOLDS_EXACT_COUNTS: dict[type[Reply], Callable[[Any], object]] = {
    Refusal: _never,
    Accepted: _never,
    Done: _never,
    Offered: _never,
    Dealt: _never,
    Masked: _never,
    Seed: _never,
    SealedSeeds: _never,
    Signed: _never,
    RoundScores: _never,
    Census: lambda reply: reply.notes,
    LabelList: lambda reply: not reply.labels.private,
    WordCount: lambda _: True,
    CountTable: lambda _: True,
    FinalScores: lambda reply: reply.rows or reply.parts or reply.duplicates or reply.thresholds,
}
# Any message has room for arrays, and nothing would judge them in the others.
_WITH_ARRAYS = (Masked, CountTable)


class Gate:
    """Masked numbers look like plain ones, so the gate does not judge a reply by its looks.

    It passes a reply only if the site's protocol state produced exactly that reply, passes it
    once, and logs it before it leaves. Anything else becomes a refusal.
    """

    def __init__(self, floor: int, audit: AuditLog, job: str, *, dp_required: bool = False) -> None:
        self._dp_required = dp_required
        self._floor = floor
        self._audit = audit
        self._job = job
        self._expected: tuple[bytes, str] | None = None

    def expect(self, reply: Reply, step: str) -> Packet:
        """The packet that `release` will pass."""
        self._expected = reply.digest(), step
        return reply.pack(self._expected[0])

    def release(self, packet: Mapping[str, Any]) -> Packet:
        (expected, step), self._expected = self._expected or (b"", ""), None
        try:
            reply = unpack(REPLIES, packet)
            approved = packet["digest"] == expected.hex() and self._may_leave(reply)
        except (ValueError, TypeError):
            approved = False
        return self._log(reply, expected, step) if approved else self.refuse("unapproved_release")

    def refuse(self, rule: str) -> Packet:
        refusal = Refusal(rule=rule)
        return self._log(refusal, refusal.digest(), "")

    def _may_leave(self, reply: Reply) -> bool:
        holds_exact_counts = _HOLDS_EXACT_COUNTS.get(type(reply))
        return (
            holds_exact_counts is not None
            and (not reply.arrays or isinstance(reply, _WITH_ARRAYS))
            and respects_floor(reply, self._floor)
            and not (self._dp_required and holds_exact_counts(reply))
        )

    def _log(self, reply: Reply, digest: bytes, step: str) -> Packet:
        try:
            self._audit.append(
                job=self._job,
                kind=reply.kind,
                step=step,
                size=reply.size_in_bytes(),
                digest_hex=digest.hex(),
                rule=reply.rule if isinstance(reply, Refusal) else None,
            )
        except OSError:
            return Refusal(rule="audit_log").pack()
        return reply.pack(digest)
