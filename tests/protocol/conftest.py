import pytest

from fedicd.head_specs import HEADS
from tests.protocol import arithmetic
from tests.scenes import Scene


@pytest.fixture
def arithmetic_scene(scene, tmp_path, monkeypatch):
    """Makes federations of four small sites, for jobs with `arithmetic.JOB`'s settings."""
    monkeypatch.setitem(HEADS, "arithmetic", arithmetic.SPEC)
    notes = arithmetic.write_notes(tmp_path)
    return lambda **options: scene(notes=notes, assembly=arithmetic.ArithmeticAssembly, **options)


@pytest.fixture
def quick_head(monkeypatch):
    """For tests of the protocol, in which a job that names no head needs no real one."""
    monkeypatch.setitem(HEADS, "quick", arithmetic.QUICK_SPEC)
    monkeypatch.setattr(Scene, "DEFAULTS", Scene.DEFAULTS | {"head": "quick"})
