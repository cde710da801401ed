import json
import shutil
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from fedicd.models.bundle import Bundle, find_bundle, read_bundle_files
from fedicd.models.coder import Coder
from fedicd.site.events import ModelChosen
from fedicd.site.opt_out import change_list
from tests.released.frozen import frozen_catalogue, unpack
from tests.scenes import fedicd, read_rows, succeed, write_rows

pytestmark = pytest.mark.slow

JOB = {"labels": {"level": "letter"}}


def listed(kit, *flags):
    return json.loads(succeed("site", "models", kit, "--json", *flags))


def train(federation, **settings):
    federation.restart()
    federation.run(**JOB | settings)
    return read_bundle_files(federation.result / "model")


@pytest.fixture
def state(federation):
    """With a model, and a later one that continues it."""
    first = train(federation)
    train(federation, init_from="coder", model_files=first, rounds=3, learning_rate=0.5)
    return federation.site_state("a")


@pytest.fixture
def kit(kit_for, state):
    return kit_for(state.folder)


def export(state, rows):
    """Gives the site an export of its own, with these rows."""
    old = state.config().datasets["default"].notes
    new = write_rows(state.folder.parent / "export.jsonl", rows(read_rows(old)))
    state.config_file.write_text(state.config_file.read_text().replace(str(old), str(new)))


def test_a_model_has_its_date_job_and_parent_in_the_list_and_in_every_card(federation, kit, state):
    new, old = listed(kit, "--no-scores")
    assert (new["job"], new["parent"], old["parent"]) == ("job", old["id"], None)
    date = datetime.fromisoformat(new["date"])
    assert timedelta(0) <= datetime.now(UTC) - date < timedelta(minutes=10)
    for folder in (state.newest_model("coder"), federation.result / "model"):
        card = (folder / "README.md").read_text()
        assert f"| Model | `{new['id']}` |\n| Date | 2" in card
        assert f"run `{new['run']}` |\n| Parent | `{old['id']}`" in card
        assert read_bundle_files(folder) == read_bundle_files(federation.result / "model")


def test_models_are_scored_beside_the_one_in_use_on_the_sites_test_patients(federation, kit):
    new, old = listed(kit, "--no-scores")
    succeed("site", "models", kit, "--use", old["id"])
    new, old = listed(kit)
    notes = federation.split("test", ["a"])
    for model in (new, old):
        assert model["scores"].items() <= Coder.load(model["path"]).evaluate(notes).items()
        assert model["in_use_scores"] == old["scores"]
        assert (model["scored_on"]["notes"], model["scored_on"]["patients"]) == (len(notes), 3)
    gain = new["scores"]["micro_f1"] - old["scores"]["micro_f1"]
    assert gain
    with mock.patch.object(Coder, "load", side_effect=AssertionError("scored again")):
        assert f"({gain:+.3f})" in succeed("site", "models", kit)


def test_scores_follow_the_export_but_leave_out_whoever_was_trained_on(federation, kit, state):
    listed(kit)
    trained, gone = federation.split("train", ["a"])[0], federation.split("test", ["a"])[0]
    export(
        state,
        lambda rows: [
            row | ({"split": "test"} if row["patient"] == trained.patient else {})
            for row in rows
            if row["patient"] != gone.patient
        ],
    )
    model = listed(kit)[0]
    left = [note for note in federation.split("test", ["a"]) if note.patient != trained.patient]
    assert model["scored_on"]["patients"] == 2
    assert model["scores"].items() <= Coder.load(model["path"]).evaluate(left).items()


def test_a_patient_who_objects_is_scored_no_more(federation, kit, state):
    assert listed(kit)[0]["scored_on"]["patients"] == 3
    change_list(state, [federation.split("test", ["a"])[0].patient], [])
    assert listed(kit)[0]["scored_on"]["patients"] == 2


def test_only_staff_change_the_coders_model_and_they_can_go_back(federation, kit, state, tmp_path):
    new, old = listed(kit, "--no-scores")
    assert "Coders get no model yet" in succeed("site", "models", kit, "--no-scores")
    assert "no other model" in fedicd("site", "models", kit, "--use=previous").err
    succeed("site", "models", kit, "--use", old["id"][:-2], "--by=Ana")
    opened = find_bundle(state.coders_model)
    train(federation, seed=1)
    assert [model["in_use"] for model in listed(kit, "--no-scores")] == [False, False, True]
    succeed("site", "models", kit, "--use", new["path"])
    # A reader that began before the switch goes on with the model that it began with.
    assert Bundle.from_files(read_bundle_files(opened), "").id == old["id"]
    assert Bundle.from_files(read_bundle_files(state.coders_model), "").id == new["id"]
    assert old["id"] in succeed("site", "models", kit, "--use=previous")
    chosen = [e.event for _, e, _ in state.audit.read() if isinstance(e.event, ModelChosen)]
    assert [(event.model, event.by) for event in chosen] == [
        (old["id"], "Ana"),
        (new["id"], None),
        (old["id"], None),
    ]
    moved = state.folder.rename(tmp_path / "moved")
    (tmp_path / "note.txt").write_text("Hipertensión arterial.")
    assert "Score" in succeed("predict", moved / "model", tmp_path / "note.txt")


def test_a_choice_that_cannot_stand_changes_nothing(kit, state):
    new, old = listed(kit, "--no-scores")
    succeed("site", "models", kit, "--use", old["id"])
    (state.newest_model("coder") / "head.safetensors").write_bytes(b"")
    for wanted, cause in {"x": "no model 'x'", "coder": "any of", new["id"]: "damaged"}.items():
        ended = fedicd("site", "models", kit, "--use", wanted)
        assert (ended.status, cause in ended.err) == (2, True)
    broken, whole = listed(kit)
    assert ("damaged" in broken["problem"], whole["problem"]) == (True, None)
    state.audit.path.unlink()
    assert fedicd("site", "models", kit, "--use=none").status
    assert str(state.coders_model.resolve()) == old["path"]


def test_a_model_is_removed_only_once_no_coder_gets_it_and_a_purge_takes_all(kit, state):
    new, old = listed(kit)
    succeed("site", "models", kit, "--use", old["id"])
    assert "coders use" in fedicd("site", "models", kit, "--remove", old["id"], "--yes").err
    assert [m["id"] for m in listed(kit, "--remove", new["id"], "--yes")] == [old["id"]]
    succeed("site", "purge", kit, "--yes", "--keep-models")
    assert not state.checkpoints.exists()
    assert [m["in_use"] for m in listed(kit, "--no-scores")] == [True]
    assert "model that your coders use" in fedicd("site", "purge", kit, "--yes").err
    assert not state.coders_model.is_symlink()
    assert not list(state.folder.rglob("held-out*"))
    assert listed(kit) == []
    assert [e.kind for _, e, _ in state.audit.read()][-3:] == ["model_removed", *["purged"] * 2]


def test_a_job_never_touches_the_model_in_use_so_no_reply_can_show_it(federation, kit, state):
    succeed("site", "models", kit, "--use", listed(kit, "--no-scores")[1]["id"])
    shutil.rmtree(state.coders_model.resolve())
    with mock.patch.object(Coder, "load") as load:
        train(federation, labels={"level": "category"})
    assert not load.called
    other, *_ = listed(kit, "--no-scores")
    succeed("site", "models", kit, "--use", other["id"])
    # Scores at another level of codes are no comparison.
    assert [bool(model["in_use_scores"]) for model in listed(kit)] == [True, False]


def test_the_same_model_twice_has_two_ids(federation, kit_for):
    assert train(federation) == train(federation)
    kit = kit_for(federation.site_state("a").folder)
    second, first = listed(kit, "--no-scores")
    assert second["id"] == f"{first['id']}.2"
    assert [model["in_use"] for model in listed(kit, "--use", first["id"])] == [False, True]


def test_a_model_of_the_first_release_is_listed_scored_and_chosen(kit_for, tmp_path):
    state = unpack(tmp_path / "released") / "federations/standard/sites/a"
    kit = kit_for(state)
    with frozen_catalogue():
        (model,) = listed(kit)
    assert (model["date"], model["job"], model["problem"]) == ("2026-12-29T16:48:18Z", None, None)
    assert "not recorded" in succeed("site", "models", kit)
    succeed("site", "models", kit, "--use", model["id"])
    assert str((state / "model").resolve()) == model["path"]
