"""A new head and a new sum are each one file, and one row of a table."""

from collections import Counter
from unittest import mock

import pytest

from fedicd import Coder
from fedicd.head_specs import HEADS, HeadSpec, Statistic
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.protocol.replies import Census, Done
from fedicd.protocol.tasks import Contribute
from fedicd.site.sums import tables
from fedicd.site.sums.sum import Protection
from tests.protocol.test_private_jobs import dp, spent
from tests.protocol.test_refusals import refused
from tests.protocol.test_resume import assert_same_result, crash
from tests.protocol.toy_sum import Prevalence

JOB = {"head": "prior", "labels": {"level": "letter", "list": "x"}, "label_list": ["E", "I", "R"]}
BUILDER = "tests.protocol.toy_head:PriorHead"


@pytest.fixture
def toy_head(monkeypatch):
    monkeypatch.setitem(HEADS, "prior", HeadSpec(BUILDER, needs_encoder=False))


@pytest.fixture
def toy_sum(monkeypatch):
    wanted = (Statistic("prevalence", under_dp=True),)
    monkeypatch.setitem(HEADS, "prior", HeadSpec(BUILDER, needs_encoder=False, statistics=wanted))
    monkeypatch.setitem(tables.EXACT, "prevalence", Prevalence)


@pytest.mark.parametrize("privacy", [{}, dp(8)])
def test_a_new_head_trains_and_its_bundle_predicts(scene, toy_head, privacy):
    federation = scene()
    federation.run(**JOB, **privacy)
    bundle = Bundle.from_files(read_bundle_files(federation.result / "model"), "")
    assert bundle.tensors["bias"].all()
    (suggestions,) = Coder.load(federation.result).predict(["Fiebre."])
    assert {suggestion.code for suggestion in suggestions} == {"E", "I", "R"}


def test_a_new_sum_is_pooled_kept_resumed_and_used_alone(scene, toy_sum):
    job, federation, resumed = JOB | {"compare_alone": True}, scene(), scene()
    assert "alone" in federation.run(**job)
    asked = [t.purpose for to, t in federation.sent if to == "a" and isinstance(t, Contribute)]
    opening = ["census", "labels", *6 * ["words"], "prevalence"]
    assert asked == [*opening, "update", "validation", "final", "codes", "codes"]

    expected = Counter()
    for site in "abc":
        held = {(c[0], n.subject) for n in federation.split("train", site) for c in n.codes}
        own = Counter(letter for letter, _ in held)
        expected.update({row: own[c] for row, c in enumerate("EIR") if own[c] >= 5})
    tensors = Bundle.from_files(read_bundle_files(federation.result / "model"), "").tensors
    pooled = dict(zip(tensors["prevalence.keys"], tensors["prevalence.counts"], strict=True))
    assert pooled == expected
    assert len(pooled) == 3

    crash(resumed, Contribute, "update", 1, **job)
    resumed.run(**job)
    assert_same_result(federation, resumed)


class Unbudgeted(Prevalence):
    """No row of the schedule says whose budget pays for it."""

    protection = Protection.NOISED


@pytest.mark.parametrize("listed", [None, Prevalence, Unbudgeted])
@pytest.mark.parametrize("stage", [{}, {"stage": "pipeline", "encoder": "tiny"}])
def test_under_dp_a_sum_is_refused_unless_that_table_has_it_as_it_should(
    scene, toy_sum, monkeypatch, listed, stage
):
    if listed:
        monkeypatch.setitem(tables.PRIVATE, "prevalence", listed)
    federation = scene()
    assert refused(federation, **JOB, **stage, **dp(8)) == {"unlisted_sum"}
    assert {task.kind for _, task in federation.sent} == {"start"}
    assert not spent(federation).charges


def test_a_sum_cannot_release_what_its_row_does_not_name(scene, toy_sum):
    for reply in (Done(), Census(notes={}, patients={})):
        with mock.patch.object(Prevalence, "release", return_value=reply):
            assert refused(scene(), **JOB) == {"unapproved_release"}


def test_the_two_tables_share_nothing_that_depends_on_notes():
    for private in tables.PRIVATE.values():
        assert private.protection is not Protection.EXACT
        inherited = [exact for exact in tables.EXACT.values() if issubclass(private, exact)]
        assert all(exact.protection is Protection.PUBLIC for exact in inherited)
