from typing import Literal

import numpy as np
import pytest
from pydantic import TypeAdapter

from fedicd.evaluation.scores import MERGED, CodeRow
from fedicd.icd.labels import LabelSet
from fedicd.protocol import replies
from fedicd.protocol.wire import PACKET_KEYS, Message, unpack
from fedicd.site.audit import AuditLog
from fedicd.site.floor import merge_rare_rows
from fedicd.site.gate import Gate

MASKED = replies.Masked(arrays=[np.arange(4, dtype=np.uint32)])


@pytest.fixture
def audit(tmp_path):
    (tmp_path / "audit.jsonl").touch()
    return AuditLog(tmp_path / "audit.jsonl")


@pytest.fixture
def gate(audit):
    return Gate(5, audit, "job\n\x1b[2J")


def rule_of(packet):
    return getattr(unpack(replies.REPLIES, packet), "rule", None)


def test_the_protocols_reply_passes_once_rebuilt_and_logged(gate, audit):
    gate.expect(MASKED, "update 1")
    released = gate.release(MASKED.pack() | {"note": "text", "version": "text"})
    assert (tuple(released), released["version"]) == (PACKET_KEYS, MASKED.pack()["version"])
    assert rule_of(released) is None
    assert rule_of(gate.release(MASKED.pack())) == "unapproved_release"
    first, second = (entry for _, entry, _ in audit.read())
    assert (first.kind, first.step, first.digest) == (
        "masked_vector",
        "update 1",
        MASKED.digest().hex(),
    )
    assert (first.job, first.size, second.rule) == (
        "job???2J",
        MASKED.size_in_bytes(),
        "unapproved_release",
    )


@pytest.mark.parametrize(
    "packet",
    [
        replies.Masked(arrays=[np.ones(4, np.uint32)]).pack(),
        replies.Masked(arrays=[*MASKED.arrays, np.ones(1, np.float32)]).pack(),
        replies.RoundScores(scores={"micro_f1": 0.5}).pack(),
        MASKED.pack() | {"arrays": [np.array(["text"])]},
        MASKED.pack() | {"header": '{"kind": "masked_vector", "text": "x"}'},
        MASKED.pack() | {"header": '{"kind": "refusal", "rule": "a note"}'},
        {"weights": {"w": np.ones(4)}},
        {},
    ],
)
def test_anything_else_becomes_a_refusal(gate, packet):
    gate.expect(MASKED, "update 1")
    assert gate.release(packet) == replies.Refusal(rule="unapproved_release").pack()


@pytest.mark.parametrize(
    "reply",
    [
        replies.Census(notes={"test": 9}, patients={"test": 4}),
        replies.LabelList(labels=LabelSet("full", ["I10"], {"I10": 4}, 1, False)),
        replies.CountTable(arrays=[np.array([99, 5, 100, 4], np.uint64)]),
        replies.FinalScores(split="test", scores={}, rows=[CodeRow("I10", 4, 4, 0, 0)]),
    ],
)
def test_the_gate_holds_the_floor_even_against_the_protocol(gate, reply):
    gate.expect(reply, "")
    assert rule_of(gate.release(reply.pack())) == "unapproved_release"


def test_nothing_leaves_without_an_audit_entry(gate, audit):
    audit.path.unlink()
    gate.expect(MASKED, "")
    assert rule_of(gate.release(MASKED.pack())) == "audit_log"
    assert not audit.path.exists()


def test_a_removed_or_torn_audit_line_shows_and_loses_no_later_one(gate, audit):
    for _ in range(4):
        gate.refuse("dataset")
    lines = audit.path.read_bytes().splitlines(keepends=True)
    audit.path.write_bytes(lines[0] + lines[2] + lines[3][:20])
    gate.refuse("dataset")
    assert [(e is not None, linked) for _, e, linked in audit.read()] == [
        (True, True),
        (True, False),
        (False, False),
        (True, True),
    ]


def test_rare_codes_leave_only_inside_a_row_that_reaches_the_floor():
    common = [CodeRow("I10", 9, 8, 1, 1), CodeRow("E11", 5, 4, 0, 1)]
    # These six could all be one patient's, though their patients add up to more than five.
    rare = [CodeRow(f"B2{n}", 1, 1, 1, 0) for n in range(6)]
    assert merge_rare_rows(rare + common, 5) == [common[0], CodeRow(MERGED, 5, 10, 6, 1)]
    assert merge_rare_rows(rare, 5) == []
    assert merge_rare_rows(common, 5) == common


@pytest.mark.parametrize(
    "reply",
    [
        replies.Census(notes={"train": 90}, patients={"train": 50}),
        replies.LabelList(labels=LabelSet("full", ["I10"], {"I10": 9}, 5, True)),
        replies.CountTable(),
        replies.FinalScores(split="test", scores={}, rows=[CodeRow("I10", 9, 1, 1, 1)]),
    ],
)
def test_exact_counts_do_not_pass_where_dp_is_required(audit, reply):
    for required, rule in ((False, None), (True, "unapproved_release")):
        gate = Gate(5, audit, "job", dp_required=required)
        gate.expect(reply, "step")
        assert rule_of(gate.release(reply.pack())) == rule


class Diagnoses(Message):
    kind: Literal["diagnoses"] = "diagnoses"
    of_patient: dict[str, str]


class NamedDone(replies.Done):
    kind: Literal["named_done"] = "named_done"
    of_patient: dict[str, str]


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize("kind", [Diagnoses, NamedDone])
def test_a_new_type_of_reply_cannot_leave_until_the_gate_knows_it(
    audit, monkeypatch, kind, required
):
    monkeypatch.setattr("fedicd.site.gate.REPLIES", TypeAdapter(kind))
    monkeypatch.setattr("fedicd.site.gate.respects_floor", lambda *_: True)
    gate = Gate(5, audit, "job", dp_required=required)
    released = gate.release(gate.expect(kind(of_patient={"p1": "B20"}), "final 1"))
    assert released == replies.Refusal(rule="unapproved_release").pack()


@pytest.mark.parametrize(
    "reply",
    [replies.Done(), replies.Refusal(rule="data"), replies.RoundScores(scores={"loss": 1.0})],
)
def test_arrays_cannot_ride_on_a_reply_that_has_no_use_for_them(gate, reply):
    assert gate.release(gate.expect(reply, "")) == reply.pack()
    laden = reply.model_copy(update={"arrays": MASKED.arrays})
    assert rule_of(gate.release(gate.expect(laden, ""))) == "unapproved_release"
