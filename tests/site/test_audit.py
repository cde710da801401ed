import json
from pathlib import Path

import pytest

from fedicd.site.audit import AuditLog, Mark
from fedicd.site.events import PeersChanged, PolicyChanged, Purged, RequestChanged
from fedicd.site.tally import Tally


@pytest.fixture
def audit(tmp_path: Path) -> AuditLog:
    (tmp_path / "audit.jsonl").touch()
    return AuditLog(tmp_path / "audit.jsonl")


def reply(audit: AuditLog) -> None:
    audit.append(job="j", kind="done", step="start", size=7, digest_hex="00", rule=None)


def test_events_of_any_length_join_the_chain_and_carry_the_ledgers_mark(audit: AuditLog) -> None:
    mark = Mark(size=9, hmac="ab")
    reply(AuditLog(audit.path, lambda _: mark))
    many = PeersChanged(sites={f"site-{n}": "f" * 64 for n in range(200)})
    audit.record(many)
    assert audit.last_mark() == mark
    reply(audit)
    assert [(e and e.event, follows) for _, e, follows in audit.read()] == [
        (None, True),
        (many, True),
        (None, True),
    ]


def test_a_reply_is_written_with_no_field_for_an_event(audit: AuditLog) -> None:
    reply(audit)
    assert "event" not in json.loads(audit.path.read_text())


def test_only_a_change_is_recorded_and_so_is_a_change_back(audit: AuditLog) -> None:
    for floor in (5, 5, 1, 1, 5):
        audit.record_if_changed(PolicyChanged(policy={"min_support": floor}))
        audit.record(RequestChanged(kind="requested", request="r", name='"kind":"policy"'))
    events = [e.event for _, e, _ in audit.read() if e and isinstance(e.event, PolicyChanged)]
    assert [event.policy["min_support"] for event in events] == [5, 1, 5]


def test_a_submitters_text_is_one_short_harmless_line(audit: AuditLog) -> None:
    name = "a\nb\x1b[2J\ud800" + "x" * 5000
    audit.record(RequestChanged(kind="requested", request="r", name=name))
    ((_, entry, _),) = audit.read()
    assert entry
    assert isinstance(entry.event, RequestChanged)
    assert entry.event.name == "a b\\x1b[2J\\ud800".ljust(1000, "x")


def test_an_event_counts_as_neither_a_release_nor_damage(audit: AuditLog) -> None:
    audit.record(Purged())
    tally = Tally(audit.path)
    tally.catch_up()
    assert (tally.releases.total(), tally.refusals.total(), tally.damaged_lines) == (0, 0, 0)
