"""Which sites take part in each step, and what the server does when one of them fails.

There is one remedy for every fault: the sites regroup at the start of the step, and try it again.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection
from typing import TypeVar

from fedicd.errors import JobStopped
from fedicd.protocol.refusals import ROSTER_RULES, RULES
from fedicd.protocol.replies import Accepted, Census, Done, Refusal, Reply
from fedicd.protocol.tasks import Contribute, Regroup, Start
from fedicd.protocol.wire import cut
from fedicd.server.aggregator import (
    NO_REPLY,
    Aggregator,
    Offset,
    SiteRefusal,
    SitesLost,
    expect,
    name_requests,
    require_no_refusal,
)
from fedicd.server.checkpoint import StageProgress
from fedicd.server.transport import Transport
from fedicd.server.watch import Watch
from fedicd.settings import Settings

T = TypeVar("T")

# Memory or disk that another process holds may be free again by then.
_SECONDS_BEFORE_RETRY = 10
# Staff may take days, and each asking is a line in their audit log.
_SECONDS_BETWEEN_ASKINGS = (2, 300)


class Roster:
    """For one stage."""

    def __init__(
        self,
        stage: StageProgress,
        start: Start,
        settings: Settings,
        transport: Transport,
        aggregator: Aggregator,
        watch: Watch,
        waits: bool = False,
    ) -> None:
        """If it `waits`, a site that has not approved the job is asked until it decides."""
        self._waits = waits
        self._stage = stage
        self._start = start
        self._settings = settings
        self._transport = transport
        self._aggregator = aggregator
        self._watch = watch
        self._fewest_sites = 0
        self._started: set[str] = set()
        self.unchecked = set(stage.members) if stage.step else set()
        """The members of a resumed stage that have not said whether their notes are unchanged."""
        self._in_step = False
        self._failures: Counter[str] = Counter()
        self._absences: Counter[str] = Counter()
        self._not_before: dict[str, int] = {}
        self._seat(set(stage.members) & set(transport.sites))

    def set_up(self, work: Callable[[dict[str, Reply]], T]) -> T:
        """Starts the stage at the sites, and gives `work` their answers. A fault repeats both."""
        while True:
            try:
                result = work(self._ask_to_start(self._aggregator.sites))
            except (SitesLost, SiteRefusal) as fault:
                self.recover(fault)
                continue
            self._stage.members = list(self._aggregator.sites)
            self._succeed()
            return result

    def require_same_notes(self) -> None:
        """For a stage whose sums are done, so that no other fault may cost it its result."""
        replies: dict[str, Reply] = {}
        # Told of fewer members, a site would refuse by its policy before it looked at its notes.
        for site in self._aggregator.sites:
            with contextlib.suppress(SitesLost):
                replies |= self._ask_to_start([site], self._stage.members)
        require_no_refusal({s: r for s, r in replies.items() if _rule_of(r) == "notes_changed"})

    def step(self, model: Offset | None, work: Callable[[bool], T]) -> T:
        """Takes the next step from `model`. `work` is told if the sites were just sent it."""
        self._welcome_back()
        while True:
            try:
                regrouped, self._in_step = not self._in_step, False
                if regrouped:
                    with self._watch.phase("recovery"):
                        self._regroup(model)
                result = work(regrouped)
            except (SitesLost, SiteRefusal) as fault:
                self.recover(fault)
                continue
            self._succeed()
            return result

    @property
    def fewest_signers(self) -> int:
        """With so many signatures, a site takes a model whose total it did not get."""
        return max(self._fewest_sites, 2) - 1

    def recover(self, fault: SitesLost | SiteRefusal) -> None:
        """Raises unless the sites can regroup and go on."""
        self._in_step = False
        if isinstance(fault, SitesLost):
            self._retry_or_leave_out(fault)
        else:
            self._outlast(fault)

    def _outlast(self, refusal: SiteRefusal) -> None:
        """Where an approval has expired, the site starts again once it is renewed."""
        if not self._waits or set(refusal.rules.values()) != {"approval"}:
            raise refusal
        self._started -= refusal.rules.keys()
        self._transport.pause(_SECONDS_BETWEEN_ASKINGS[0])

    def _succeed(self) -> None:
        self._in_step, self._stage.roster = True, list(self._aggregator.sites)
        self._failures.clear()

    def _seat(self, sites: Collection[str]) -> None:
        self._aggregator.sites = sorted(sites)
        self._watch.roster(self._stage.members, sites)

    def _absent(self) -> list[str]:
        return sorted(set(self._stage.members) - set(self._aggregator.sites))

    def _ask_to_start(self, sites: list[str], roster: list[str] | None = None) -> dict[str, Reply]:
        answers, waited, told = self._ask_once(sites, roster), 0.0, None
        shortest, longest = _SECONDS_BETWEEN_ASKINGS
        while self._waits and set(map(_rule_of, answers.values())) - {None} == {"approval"}:
            held = {s: r.request or "" for s, r in answers.items() if isinstance(r, Refusal)}
            if held != told:
                self._watch.announce(f"Waiting for approval: {name_requests(held)}")
            told, pause = held, min(max(shortest, waited / 10), longest)
            self._transport.pause(pause)
            waited += pause
            answers |= self._ask_once(sorted(held), roster)
        return answers

    def _ask_once(self, sites: list[str], roster: list[str] | None) -> dict[str, Reply]:
        self._aggregator.starts += 1
        stage, answers = self._stage, {}
        fields = {
            "sites": roster or self._aggregator.sites,
            "attempt": self._aggregator.starts,
            "step": stage.step,
        }
        fields["encoder_digest"] = stage.encoder_digest
        for site, reply in self._aggregator.replies(
            self._start.model_copy(update=fields), sites=sites
        ):
            answers[site] = reply
            # A site looks at its notes before its budget.
            if _rule_of(reply) in (None, "budget", "job_budget"):
                self.unchecked.discard(site)
            if isinstance(reply, Accepted):
                self._started.add(site)
                self._fewest_sites = max(self._fewest_sites, reply.fewest_sites)
        return answers

    def _regroup(self, model: Offset | None) -> None:
        stage, aggregator = self._stage, self._aggregator
        assert stage.step is not None
        if len(aggregator.sites) < max(self._fewest_sites, 2):
            raise JobStopped(
                f"The job needs {', '.join(self._absent())}, and the server has no connection from "
                "there. The site's staff can run `fedicd site check`."
            )
        if not set(aggregator.sites) <= set(stage.carriers):
            stage.carriers = []
        task = Regroup(
            sites=aggregator.sites,
            step=stage.step,
            moments=bool(stage.carriers),
            privacy=stage.guarantee,
            proof=stage.proofs.get(stage.step.model_round),
            arrays=[] if model is None else cut(model),
        )
        try:
            if waiting := [site for site in aggregator.sites if site not in self._started]:
                _require(self._ask_to_start(waiting), Accepted)
            _require(dict(aggregator.replies(task)), Done)
            stage.guarantee = aggregator.blind(Contribute(purpose="census"), Census).privacy
        except SiteRefusal as refusal:
            # The model so far has learnt from those notes, whether or not the site comes back.
            if "notes_changed" in refusal.rules.values():
                raise
            # A site that cannot come back must not stop those that did without it.
            if not refusal.rules.keys() & set(stage.roster):
                raise SitesLost(refusal.rules, for_good=True) from None
            if self._absent() and set(refusal.rules.values()) <= ROSTER_RULES:
                raise JobStopped(f"Without {', '.join(self._absent())}:\n{refusal}") from None
            raise

    def _welcome_back(self) -> None:
        """Only between rounds, when no site holds work that a new roster could waste."""
        step = self._stage.step
        assert step is not None
        ready = self._transport.idle() if step.purpose != "validation" else ()
        due = step.round if step.purpose == "update" else float("inf")
        if back := [s for s in self._absent() if s in ready and self._not_before.get(s, 0) <= due]:
            self._watch.announce(f"{', '.join(back)} rejoins")
            self._seat([*self._aggregator.sites, *back])
            self._in_step = False

    def _retry_or_leave_out(self, lost: SitesLost) -> None:
        self._failures.update(lost.causes.keys())
        idle = self._transport.idle()
        # A silent site that asks for work only lost a message. Any other has had its wait.
        given_up = {
            site: cause
            for site, cause in lost.causes.items()
            if lost.for_good
            or self._failures[site] > self._settings.retries
            or (cause == NO_REPLY and site not in idle)
        }
        if given_up:
            self._leave_out(given_up)
        for site in sorted(lost.causes.keys() - given_up.keys()):
            self._watch.announce(f"Trying again: {self._fault(site, lost.causes[site])}")
        self._watch.retried(lost.causes.values())
        if any(cause in RULES and cause != "damaged" for cause in lost.causes.values()):
            self._transport.pause(_SECONDS_BEFORE_RETRY)

    def _leave_out(self, causes: dict[str, str]) -> None:
        remaining = set(self._aggregator.sites) - causes.keys()
        faults = [self._fault(site, cause) for site, cause in sorted(causes.items())]
        if not 0 < self._fewest_sites <= len(remaining):
            if NO_REPLY not in causes.values():
                raise SiteRefusal(causes)
            raise JobStopped(
                "\n".join(faults) + "\nThe sites' policies allow no round with fewer sites. Check "
                "that the site is running, or raise `site_wait_minutes` or `task_deadline_minutes`."
            )
        for fault in faults:
            self._watch.announce(f"{fault} Going on without it.")
        self._seat(remaining)
        for site in causes:
            # A site that fails every time would otherwise hold up every round.
            now = self._stage.step.round if self._stage.step else 0
            self._not_before[site] = now + 2 ** self._absences[site]
            self._absences[site] += 1

    def _fault(self, site: str, cause: str) -> str:
        if cause != NO_REPLY:
            return str(SiteRefusal({site: cause}))
        return (
            f"No reply from {site}. The wait is {self._settings.site_wait_minutes:g} minutes for a "
            f"site that is missing, and {self._settings.task_deadline_minutes:g} for one at work."
        )


def _rule_of(reply: Reply) -> str | None:
    return reply.rule if isinstance(reply, Refusal) else None


def _require(replies: dict[str, Reply], kind: type[Reply]) -> None:
    require_no_refusal(replies)
    for reply in replies.values():
        expect(reply, kind)
