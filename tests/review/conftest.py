import contextlib
import os

import pytest
from filelock import FileLock

from fedicd.review.store.database import Database
from fedicd.simulation.demo import TITLES_FILE
from tests import scenes
from tests.review.serving import SCRIPT, Served


@pytest.fixture(scope="session")
def model(tmp_path_factory, notes):
    """Trained once for all of xdist's workers. One of its titles holds a script."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "coders-model"
    with FileLock(f"{folder}.lock"), scenes.small_catalogue():
        if not folder.exists():
            titles = notes["a"].with_name(TITLES_FILE).read_text("utf-8")
            path = tmp_path_factory.mktemp("titles") / TITLES_FILE
            path.write_text(titles.replace("Obesidad no especificada", f"Obesidad {SCRIPT}"))
            settings = [f"--set=labels.descriptions={path}", "--set=rounds=6"]
            scenes.succeed("train", notes["a"], f"--out={folder}", *settings)
    return folder / "model"


@pytest.fixture(scope="session")
def served(tmp_path_factory, model):
    """Shared, so each test brings its own notes and users."""
    with Served(model, tmp_path_factory.mktemp("served") / "state") as service:
        yield service
    assert "Unexpected" not in service.log.read_text()


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database.open_or_create(tmp_path / "state")) as opened:
        yield opened
