import json
import shutil
from datetime import UTC, datetime, timedelta
from itertools import count
from unittest import mock

import pytest

from fedicd.models.bundle import read_bundle_files
from fedicd.protocol.tasks import Upload
from fedicd.site.opt_out import change_list
from fedicd.site.state_folder import SiteState
from tests.protocol.conftest import quick_head  # noqa: F401
from tests.protocol.test_resume import LETTERS, PIPELINE, at
from tests.released.frozen import unpack
from tests.scenes import read_rows, succeed, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]


def ask(site_state, identifier, *flags):
    with mock.patch("fedicd.flare.kit.Kit.open") as opened:
        opened.return_value.site_state.return_value = site_state
        return succeed("site", "patient", "kit", identifier, *flags)


def answer(site_state, identifier):
    return json.loads(ask(site_state, identifier, "--json"))


def uses(site_state, identifier):
    models = answer(site_state, identifier)["models"]
    return [(model["id"].rpartition("-")[0], model["use"]) for model in models]


@pytest.fixture
def federation(scene, few_notes, tmp_path, monkeypatch):
    """Its clock moves on at every look, as real jobs take longer than the ledger's one second."""
    exports = {site: shutil.copy(path, tmp_path / path.name) for site, path in few_notes.items()}
    own = {"text": "Con HTA.", "split": "train"}
    more = [
        own | {"id": "c", "patient": "0042", "codes": ["I10"]},
        own | {"id": "u", "patient": "u"},
    ]
    write_rows(exports["b"], [*read_rows(exports["b"]), *more])
    ticks, start = count(), datetime.now(UTC)

    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return start + timedelta(seconds=next(ticks))

    for module in (
        "site.audit",
        "site.budget.ledger_file",
        "models.origin",
        "models.encoders.store",
    ):
        monkeypatch.setattr(f"fedicd.{module}.datetime", Clock)
    return scene(notes=exports, policy="open-data")


def run(federation, **job):
    shutil.rmtree(federation.result, ignore_errors=True)
    federation.run(**LETTERS | job)
    federation.restart()


def test_it_names_the_jobs_and_models_even_once_she_is_erased(federation):
    state = federation.site_state("b")
    run(federation, name="first")
    first = read_bundle_files(federation.result / "model")
    at(federation, Upload, "update", 1, lambda: change_list(state, ["42"], []))
    run(federation, name="afresh")
    run(federation, name="continued", init_from="first", model_files=first)
    assert answer(state, "0042")["datasets"] == ["default"]
    export = state.config().datasets["default"].notes
    write_rows(export, [row for row in read_rows(export) if row["patient"] != "0042"])

    found = answer(state, "42")
    assert (found["identifiers"], found["opted_out"], found["datasets"]) == (["0042"], True, [])
    assert [(job["name"], job["split"]) for job in found["jobs"]] == [
        ("first", "train"),
        ("afresh", "train"),
    ]
    assert uses(state, "42") == [("first", "trained"), ("continued", "inherited")]
    assert "builds on first-" in ask(state, "42")
    scored = federation.split("test", "b")[0].patient
    assert {use for _, use in uses(state, scored)} == {"tested"}
    assert "Check it" in ask(state, "43")
    assert answer(state, "43")["jobs"] == []

    shutil.rmtree(state.results / "first")
    assert uses(state, "42") == [("continued", "unknown")]


def test_a_model_inherits_from_the_encoder_that_read_her_uncoded_note(federation):
    run(federation, **PIPELINE | {"rounds": 1, "pretrain": {"rounds": 1, "local_steps": 1}})
    state = federation.site_state("b")
    assert [job["stage"] for job in answer(state, "u")["jobs"]] == ["pretrain"]
    assert uses(state, "u") == [("coder-encoder", "trained"), ("coder", "inherited")]


def test_it_answers_for_the_first_releases_jobs(tmp_path):
    state = SiteState(unpack(tmp_path) / "federations/standard/sites/a")
    rows = read_rows(state.config().datasets["default"].notes)
    place = state.splitter().place
    trained = next(row["patient"] for row in rows if place(f"patient:{row['patient']}") == "train")
    assert len(answer(state, trained)["jobs"]) == 2
    assert uses(state, trained) == [("earlier", "trained")]
