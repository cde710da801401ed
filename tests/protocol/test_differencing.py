"""Whole jobs, one after another, at a site whose patients change."""

import json
import shutil

import pytest

from fedicd.deploy.opt_outs import describe_held_back
from fedicd.deploy.sites import purge
from fedicd.documents import write_document
from fedicd.protocol.tasks import Contribute, Open
from fedicd.server.aggregator import SiteRefusal
from fedicd.site.budget.ledger_file import Selection
from fedicd.site.opt_out import change_list
from tests.protocol.test_private_jobs import dp, with_policy
from tests.protocol.test_resume import at, crash
from tests.scenes import Scene, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

JOB = {"labels": {"level": "letter"}}
COVER = "Train patients held back so that comparing jobs singles out nobody who has left or changed"


def rows(split, numbers):
    return [
        {"id": f"{split}{n}", "patient": f"{split}{n}", "text": f"nota {n}", "codes": ["I10"]}
        | {"split": split}
        for n in numbers
    ]


HELD_OUT = rows("validation", range(3)) + rows("test", range(3))
EXPORT = rows("train", range(50)) + HELD_OUT


class Hospitals:
    """Only b's patients change."""

    def __init__(self, federation: Scene, export):
        self.federation, self.export = federation, export
        self.state = federation.site_state("b")

    def run(self, export=None, **job):
        """How many training patients b used."""
        if export is not None:
            write_rows(self.export, export)
        shutil.rmtree(self.federation.result, ignore_errors=True)
        self.federation.restart()
        return self.federation.run(**JOB | job)["patients"]["train"] - 2 * 15

    def refusal(self, export=None, **job):
        with pytest.raises(SiteRefusal) as refused:
            self.run(export, **job)
        return refused.value.rules

    def bind(self, name, export):
        for site in self.federation.sites:
            state = self.federation.site_state(site)
            config = state.config()
            own = self.export.with_name(name) if site == "b" else config.datasets["default"].notes
            source = config.datasets["default"].model_copy(update={"notes": own})
            datasets = config.datasets | {name: source}
            write_document(state.config_file, config.model_copy(update={"datasets": datasets}))
        write_rows(self.export.with_name(name), export)

    def selections(self, split="train"):
        lines = self.state.ledger().lines()
        return [own for own in lines if isinstance(own, Selection) and own.split == split]


@pytest.fixture
def b(scene, tmp_path):
    small = rows("train", range(15)) + HELD_OUT
    files = {s: write_rows(tmp_path / f"{s}.jsonl", EXPORT if s == "b" else small) for s in "abc"}
    return Hospitals(scene(notes=files), files["b"])


def test_an_objection_takes_the_minimum_out_and_the_same_export_gives_the_same_patients(b):
    assert b.run() == 50
    change_list(b.state, ["train7"], [])
    purge(b.state)
    assert describe_held_back(b.state, "default") == [f"{COVER}: 19."]
    assert b.run(preflight=True) == b.run() == 30
    renumbered = [row | {"id": n} for n, row in enumerate(EXPORT[::-1])]
    assert b.run(renumbered) == 30
    first, second, third = b.selections()
    assert first.patients != second.patients == third.patients

    own = max(b.state.results.glob("*/*/metrics.json"))
    assert f"{COVER}: 19." in json.loads(own.read_text())["warnings"]
    assert f"{COVER}: 19." in b.state.log_file.read_text()
    shared = [*b.federation.result.rglob("*.*"), *b.state.results.glob("*/*/model/*.*")]
    assert not any(b"held back" in path.read_bytes() for path in shared)


def test_another_dataset_is_held_to_the_same_minimum(b):
    b.run()
    b.bind("grown", EXPORT + rows("train", range(50, 69)))
    assert b.run(dataset="grown") == 50
    b.bind("grown", EXPORT + rows("train", range(50, 70)))
    assert b.run(dataset="grown") == 70


@pytest.mark.parametrize(
    "change",
    [
        {"codes": ["E11.9"]},
        pytest.param({"text": "otra"}, marks=pytest.mark.long),
        {"split": "test"},
    ],
)
def test_a_patient_whose_note_or_split_changes_is_not_the_whole_difference(b, change):
    b.run()
    assert b.run([EXPORT[0] | change, *EXPORT[1:]]) == 30
    assert len({own.notes for own in b.selections("test")}) == 1


def test_a_small_split_may_change_whole_but_not_by_one_patient(b):
    with_policy(b.federation, "b", "min_support: 5", "min_support: 3")
    b.run()
    assert b.federation.metrics["codes"]
    # A correction may have come with it, so 20 are held back. The test split cannot spare them.
    anew = [row | {"service": "Cardiología"} for row in EXPORT]
    for _ in range(2):
        assert b.run(anew) == 30
        assert not b.federation.metrics["codes"]
        assert "no results by code" in b.federation.metrics["warnings"][0]
    assert b.refusal(EXPORT[:-1]) == {"b": "min_difference"}
    assert b.refusal(stage="evaluate", model="coder") == {"b": "min_difference"}


@pytest.mark.parametrize(("training", "tested", "by_code"), [(20, 20, True), (20, 19, False)])
def test_a_site_that_joins_is_not_a_small_difference(scene, tmp_path, training, tested, by_code):
    files = {s: write_rows(tmp_path / f"{s}.jsonl", EXPORT) for s in "abcd"}
    federation = scene(notes=files)
    for site in "abcd":
        with_policy(federation, site, "allow_absent_sites: false", "allow_absent_sites: true")

    def run(sites, newcomers):
        write_rows(files["d"], newcomers + rows("validation", range(3)))
        shutil.rmtree(federation.result, ignore_errors=True)
        federation.restart()
        federation.sites = list(sites)
        return federation.run(**JOB)

    run("abc", [])
    with pytest.raises(SiteRefusal) as refused:
        run("abcd", rows("train", range(training - 1)) + rows("test", range(tested)))
    assert set(refused.value.rules.values()) == {"min_difference"}
    more = rows("train", range(100, 100 + training)) + rows("test", range(tested))
    assert bool(run("abcd", rows("train", range(training - 1)) + more)["codes"]) == by_code


def test_jobs_under_dp_hold_nobody_back_and_make_no_other_job_do_so(b):
    assert b.run(EXPORT[1:], **dp(3)) == 49
    assert b.run(EXPORT) == 50
    assert b.run(EXPORT[2:], **dp(3)) == 48


def test_a_job_counts_once_its_census_has_passed(b):
    assert set(b.refusal(rows("train", range(49))).values()) == {"min_sites"}
    write_rows(b.export, EXPORT)
    b.federation.restart()
    crash(b.federation, Contribute, "labels", 0, **JOB)
    assert b.run(EXPORT[1:]) == 30


def test_a_resumed_job_keeps_its_patients_and_still_says_who_was_held_back(b):
    b.run()
    write_rows(b.export, EXPORT[1:])
    b.federation.restart()
    crash(b.federation, Contribute, "update", 2, **JOB, rounds=2)
    b.state.log_file.unlink()
    assert b.run(EXPORT, rounds=2) == 30
    assert f"{COVER}: 19." in b.state.log_file.read_text()


def test_of_two_jobs_that_start_at_once_the_second_chooses_again(b):
    b.bind("less", EXPORT[1:])
    rival = Scene.__new__(Scene)
    vars(rival).update(vars(b.federation), result=b.federation.folder / "rival")
    rival.restart()
    at(b.federation, Open, "census", 0, lambda: rival.run(**JOB, name="rival"), site="a")
    assert b.federation.run(**JOB, dataset="less")["patients"]["train"] == 2 * 15 + 30
    assert [own.held_as_cover for own in b.selections()] == [0, 19]


def test_public_notes_need_no_minimum(b):
    with_policy(b.federation, "b", "min_difference: 20", "min_difference: 1")
    b.run()
    assert b.run(EXPORT[1:]) == 49
