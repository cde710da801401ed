"""The server's side of the protocol: it opens averages, and only relays blind sums."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import FedicdError
from fedicd.federation.tasks import Contribute, Open, Reveal, Task, Upload
from fedicd.federation.transport import Transport
from fedicd.privacy.replies import REPLIES, Masked, Offered, Refusal, Reply, SealedSeeds, Seed
from fedicd.privacy.rules import POLICY_RULES, explain
from fedicd.privacy.wire import Message, unpack
from fedicd.secagg.fixed_point import decode
from fedicd.secagg.messages import Offer, roster_digest
from fedicd.secagg.total import MaskedTotal

R = TypeVar("R", bound=Message)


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

    def replies(self, task: Task) -> Iterator[tuple[str, Reply]]:
        """One reply from every site, refusals included."""
        waiting = set(self.sites)
        for site, packet in self._transport.send(
            task.pack(), self.sites, self._deadline_minutes * 60
        ):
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

    def ask(self, task: Task, kind: type[R]) -> Iterator[tuple[str, R]]:
        """Stops at the first refusal, since the others may be hours of training away."""
        for site, reply in self.replies(task):
            if isinstance(reply, Refusal):
                raise SiteRefusal({site: reply.rule})
            yield site, expect(reply, kind)

    def _roster(self, task: Contribute) -> tuple[list[Offer], int]:
        offers = dict(self.ask(task, Offered))
        # If the sizes differ then so do the contexts, and the sites refuse the roster.
        return [offers[site].offer for site in self.sites], offers[self.sites[0]].size

    def average(self, task: Contribute, value_range: float) -> NDArray[np.float32]:
        roster, size = self._roster(task)
        total = MaskedTotal(self.sites, size, np.uint32)
        for site, masked in self.ask(Upload(roster=roster), Masked):
            start = time.thread_time()
            total.add(site, masked.arrays)
            self.unmasking_seconds += time.thread_time() - start
        seeds = {site: r.seed for site, r in self.ask(Reveal(roster=roster_digest(roster)), Seed)}
        start = time.thread_time()
        average = decode(total.open(seeds), size, value_range)
        self.unmasking_seconds += time.thread_time() - start
        return average

    def blind(self, task: Contribute, kind: type[R]) -> R:
        """What the sites release of a total that only they can open."""
        roster, _ = self._roster(task)
        uploads = dict(self.ask(Upload(roster=roster), Masked))
        sealed = dict(self.ask(Reveal(roster=roster_digest(roster)), SealedSeeds))
        relay = Open(
            sealed={site: sealed[site].sealed for site in self.sites},
            arrays=[array for site in self.sites for array in uploads[site].arrays],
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
