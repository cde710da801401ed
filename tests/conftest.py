import gc
import itertools
import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from fedicd.corpus.reading import read_notes
from fedicd.corpus.splits import Splitter
from fedicd.garbage import space_out_full_collections
from fedicd.models.encoders.cache import StateCache
from fedicd.settings import SplitShares
from fedicd.simulation.demo import TITLES_FILE
from tests import scenes

settings.register_profile("fedicd", deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("fedicd")


def pytest_configure(config):
    """One cache for the whole run. Set this early, it is inherited by xdist's workers and by every
    process that a test starts, and it covers what is read while tests are collected."""
    if "FEDICD_TEST_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="fedicd-test-cache-")
        config.add_cleanup(folder.cleanup)
        os.environ["FEDICD_TEST_CACHE"] = os.environ["XDG_CACHE_HOME"] = folder.name


def pytest_collection_modifyitems(items):
    """The longest files first, so that the workers finish together."""
    longest = ["test_faults", "test_deployment", "test_message_faults"]
    weights = {}
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        weight = (item.path.stem in longest, "federation" in marks, "slow" in marks)
        weights[item.path] = max(weights.get(item.path, weight), weight)
    items.sort(key=lambda item: weights[item.path], reverse=True)


def pytest_collection_finish():
    """Sites collect garbage at each restart, and need not search the libraries for it."""
    gc.collect()
    gc.freeze()
    space_out_full_collections()


@pytest.fixture(scope="session", autouse=True)
def _own_account():
    """No test reads or leaves anything in the developer's own folders, except downloaded models."""
    hub = os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")  # noqa: PTH111
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", hub)
        patch.setenv("HOME", home)
        patch.setenv("TMPDIR", home)
        patch.setattr(tempfile, "tempdir", home)
        patch.delenv("XDG_DATA_HOME", raising=False)
        yield


@pytest.fixture(autouse=True)
def _no_own_models(request, monkeypatch):
    """A scene's sites train their own models only for a test that asks for `own_models`."""
    if "scene" in request.fixturenames and "own_models" not in request.fixturenames:
        monkeypatch.setattr("fedicd.site.sums.final.add_own_model", lambda *_: None)


@pytest.fixture
def own_models():
    pass


@pytest.fixture(scope="session")
def notes(tmp_path_factory):
    """Three hospitals' files. Every text, id and patient holds the marker."""
    return scenes.write_marked_notes(tmp_path_factory.mktemp("notes"))


@pytest.fixture(scope="session")
def few_notes(tmp_path_factory, notes):
    """For a job that must finish but need not learn much. Each site has patients in each split."""
    folder, few = tmp_path_factory.mktemp("few-notes"), {}
    shutil.copy(notes["a"].with_name(TITLES_FILE), folder)
    # Placed alike by the default shares and by those of the scenes.
    splitters = [
        Splitter.from_seed(0, s.validation, s.test) for s in (SplitShares(), scenes.SHARES)
    ]
    for (site, path), training in zip(notes.items(), (16, 13, 10), strict=True):
        rows, chosen = scenes.read_rows(path), set()
        subjects = {note.patient: note.subject for note in read_notes(path)}
        for split, count in {"train": training, "validation": 3, "test": 3}.items():
            placed = (p for p in subjects if {s.place(subjects[p]) for s in splitters} == {split})
            chosen.update(itertools.islice(placed, count))
        few[site] = scenes.write_rows(
            folder / path.name, [r for r in rows if r["patient"] in chosen]
        )
    return few


@pytest.fixture(scope="session")
def state_cache(tmp_path_factory):
    """Spares each model that a test builds from embedding the same titles again."""
    return StateCache(tmp_path_factory.mktemp("states"), 10**9)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory, notes):
    return scenes.write_encoder(tmp_path_factory.mktemp("encoders") / "tiny", "bert", notes)


@pytest.fixture
def scene(tmp_path, notes, encoder):
    """Makes in-process federations, with a catalogue small enough to index at once."""
    folders = (tmp_path / f"scene-{number}" for number in range(100))
    with scenes.small_catalogue():
        yield lambda **options: scenes.Scene(
            next(folders), options.pop("notes", notes), encoder, **options
        )


@pytest.fixture(scope="session")
def trained(tmp_path_factory, notes, encoder):
    """A finished run of the mention head with an encoder, under `standard`."""
    with scenes.small_catalogue():
        finished = scenes.Scene(tmp_path_factory.mktemp("trained") / "scene", notes, encoder)
        finished.run(
            encoder="tiny", titles=scenes.titles_of(notes), rounds=4, local_epochs=3, batch_size=8
        )
    return finished
