"""What happened at a site between its jobs, with what each change replaced."""

from dataclasses import dataclass
from datetime import datetime

from fedicd.site.audit import Entry
from fedicd.site.events import Event, JobStarted, PeersChanged, PolicyChanged
from fedicd.site.record.fields import Fields, changed, flat


@dataclass(frozen=True)
class Change:
    when: datetime
    kind: str
    event: Event | None
    before: Fields | None = None
    """For the policy and the peers, as is `now`. None in the first record of either."""
    now: Fields | None = None

    @property
    def differing(self) -> list[str]:
        return changed(self.before or {}, self.now or {})


class Timeline:
    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.policies: list[Fields] = []
        """Each different one, in the order in which they first came into force."""
        self._last: dict[str, Fields] = {}

    def add(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, JobStarted | PolicyChanged):
            self.add_policy(flat(event.policy))
        if isinstance(event, PolicyChanged | PeersChanged):
            now = flat(event.policy if isinstance(event, PolicyChanged) else event.sites)
            before, self._last[event.kind] = self._last.get(event.kind), now
            self.changes.append(Change(entry.when, event.kind, event, before, now))
        elif not isinstance(event, JobStarted):
            self.changes.append(Change(entry.when, entry.rule or entry.kind, event))

    def add_policy(self, policy: Fields) -> None:
        if policy not in self.policies:
            self.policies.append(policy)

    def last(self, kind: str) -> Event | None:
        return next((c.event for c in reversed(self.changes) if c.kind == kind), None)
