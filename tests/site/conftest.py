import shutil

import pytest

from fedicd.deploy.kits import Federation, ServerAddress, build_kits
from fedicd.flare.kit import Kit, Pointer
from fedicd.head_specs import HEADS
from tests import consortium as c
from tests.protocol import arithmetic
from tests.scenes import Scene


@pytest.fixture(scope="session")
def _built_kit(tmp_path_factory):
    address = ServerAddress(host="localhost", port=8002)
    federation = Federation(name="f", server=address, sites=["a", "b"], admins=[c.ADMIN])
    return build_kits(federation, ["a"], tmp_path_factory.mktemp("kits"))["a"].folder


@pytest.fixture
def kit_for(_built_kit, tmp_path):
    """The folder of a kit whose commands work on a given state folder."""

    def pointed(state):
        kit = Kit(shutil.copytree(_built_kit, tmp_path / "kit", dirs_exist_ok=True))
        kit.point_to(Pointer(state=state))
        return kit.folder

    return pointed


@pytest.fixture
def federation(scene, few_notes, monkeypatch):
    """Small sites, whose jobs train a quick head unless they name another."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setitem(HEADS, "quick", arithmetic.QUICK_SPEC)
    monkeypatch.setattr(Scene, "DEFAULTS", Scene.DEFAULTS | {"head": "quick"})
    return scene(notes=few_notes)
