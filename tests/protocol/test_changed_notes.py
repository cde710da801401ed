"""Jobs that resume after a site has exported its notes again."""

import shutil
from unittest import mock

import pytest

from fedicd.protocol.tasks import Contribute, Open, Upload
from fedicd.server.aggregator import SiteRefusal
from tests.protocol.test_private_jobs import dp, spent, with_policy
from tests.protocol.test_resume import LETTERS, PIPELINE, PowerCut, assert_same_result, at, crash
from tests.scenes import read_rows, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

JOB = {"rounds": 2, **LETTERS}
AFRESH = "Notes that the job began with have changed or are gone at b, so it started afresh."


@pytest.fixture
def exports(notes, tmp_path):
    return {site: shutil.copy(path, tmp_path / path.name) for site, path in notes.items()}


def export_again(federation, exports, change):
    """`change` is given the rows of b, and one that is trained on."""
    rows, trained = read_rows(exports["b"]), federation.split("train", "b")[0].id
    write_rows(exports["b"], change(rows, next(row for row in rows if row["id"] == trained)))


def erased(rows, one):
    return [row for row in rows if row["patient"] != one["patient"]]


def corrected(rows, one):
    return [row | {"text": "Sin hallazgos."} if row is one else row for row in rows]


def recoded(rows, one):
    return [row | {"codes": ["A00.0"]} if row is one else row for row in rows]


def held_out(rows, one):
    return [row | {"split": "test"} if row["patient"] == one["patient"] else row for row in rows]


def grown(rows, one):
    more = [row | {"id": f"new-{n}", "patient": f"new-{n}"} for n, row in enumerate(rows[:20])]
    return [*more, one | {"id": "later"}, *rows]


@pytest.mark.parametrize("change", [erased, corrected, recoded, held_out])
def test_a_job_whose_notes_changed_starts_afresh_and_says_so(scene, exports, change):
    resumed = scene(notes=exports)
    # So that it holds nobody back, and can be compared with a first job on the same export.
    with_policy(resumed, "b", "min_difference: 20", "min_difference: 1")
    crash(resumed, Contribute, "update", 2, **JOB)
    export_again(resumed, exports, change)
    assert resumed.run(**JOB)["warnings"][0] == AFRESH
    assert AFRESH in resumed.lines
    if change is erased:
        plain = scene(notes=exports)
        plain.run(**JOB)
        for key in ("notes", "rounds", "test", "codes"):
            assert resumed.metrics[key] == plain.metrics[key]


def crash_while_writing(federation):
    with (
        mock.patch("fedicd.server.export.write_model", side_effect=PowerCut),
        pytest.raises(PowerCut),
    ):
        federation.run(**LETTERS)
    federation.restart()


@pytest.mark.parametrize(
    ("away", "warning"),
    [("", AFRESH), ("b", "b did not confirm that its notes are as when the job began.")],
)
def test_so_does_one_that_had_only_its_model_left_to_write(scene, exports, away, warning):
    federation = scene(notes=exports)
    crash_while_writing(federation)
    export_again(federation, exports, erased)
    federation.away.update(away)
    assert federation.run(**LETTERS)["warnings"] == [warning]


def test_another_sites_absence_does_not_get_such_a_model_past_the_check(scene, exports):
    federation = scene(notes=exports)
    crash_while_writing(federation)
    export_again(federation, exports, erased)
    federation.sites.remove("c")
    with pytest.raises(SiteRefusal):
        federation.run(**LETTERS)
    assert AFRESH in federation.lines
    federation.restart()
    metrics = federation.run(**LETTERS)
    assert (metrics["sites"], metrics["warnings"]) == (["a", "b", "c"], [AFRESH])


def test_a_job_resumes_on_just_its_own_notes_when_more_have_come(scene, exports):
    plain, resumed = scene(notes=exports), scene(notes=exports)
    plain.run(**JOB)
    crash(resumed, Contribute, "update", 2, **JOB)
    export_again(resumed, exports, lambda rows, one: grown(rows[::-1], one))
    resumed.run(**JOB)
    assert_same_result(plain, resumed)


def test_so_does_pretraining_and_the_stage_after_it_takes_the_notes_of_the_day(scene, exports):
    plain, resumed, job = scene(notes=exports), scene(notes=exports), PIPELINE | {"rounds": 1}
    plain.run(**job)
    crash(resumed, Open, "validation", 1, **job)
    export_again(resumed, exports, grown)
    assert resumed.run(**job)["encoder"] == plain.metrics["encoder"]
    assert resumed.metrics["notes"] != plain.metrics["notes"]


def test_a_pipeline_does_not_build_on_an_encoder_that_learnt_from_an_erased_patient(scene, exports):
    federation = scene(notes=exports)
    uncoded = {"id": "u", "patient": "u", "text": "Solo para preentrenar.", "split": "train"}
    rows = read_rows(exports["b"])
    write_rows(exports["b"], [*rows, uncoded])
    crash(federation, Upload, "labels", 0, **PIPELINE)
    write_rows(exports["b"], rows)
    metrics = federation.run(**PIPELINE)
    assert metrics["warnings"][0] == AFRESH
    assert [entry["round"] for entry in metrics["rounds"]] == [0, 1, 2, 1, 2]


def test_an_export_during_a_running_pipeline_does_not_undo_it(scene, exports):
    federation = scene(notes=exports)
    at(federation, Open, "validation", 1, lambda: export_again(federation, exports, erased))
    assert AFRESH not in federation.run(**PIPELINE | {"rounds": 1})["warnings"]


def test_under_dp_the_job_stops_and_asks_and_resumes_once_the_export_is_back(scene, exports):
    federation, job = scene(notes=exports, policy="dp"), dp(3) | {"rounds": 2}
    crash(federation, Contribute, "update", 2, **job)
    before, rows = spent(federation), read_rows(exports["b"])
    export_again(federation, exports, erased)
    with pytest.raises(SiteRefusal, match="resume=false") as stopped:
        federation.run(**job)
    assert (stopped.value.rules, stopped.value.exit_status) == ({"b": "notes_changed"}, 2)
    assert not stopped.value.resumable
    assert spent(federation) == before

    write_rows(exports["b"], grown(rows, rows[0]))
    federation.restart()
    metrics = federation.run(**job)
    assert "Resuming from the model of head round 1" in federation.lines
    assert metrics["privacy"]["epsilon"] <= 3
