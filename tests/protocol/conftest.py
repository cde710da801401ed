import copy
import functools
import gc

import pytest
import yaml

from fedicd.head_specs import HEADS
from tests.protocol import arithmetic
from tests.scenes import Scene

_parsed = functools.cache(yaml.load)


@pytest.fixture(autouse=True)
def _without_waste(monkeypatch):
    """Each of these took a tenth of the tests' time, and none has a part in the protocol."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("yaml.load", lambda text, loader: copy.deepcopy(_parsed(text, loader)))
    # Sites collect garbage at each restart, and need not search what earlier tests imported.
    gc.collect()
    gc.freeze()


@pytest.fixture
def arithmetic_scene(scene, tmp_path, monkeypatch):
    """Makes federations of small sites, for jobs with `arithmetic.JOB`'s settings."""
    monkeypatch.setitem(HEADS, "arithmetic", arithmetic.SPEC)
    notes = arithmetic.write_notes(tmp_path)
    return lambda sites="abcd": scene(
        notes={site: notes[site] for site in sites}, assembly=arithmetic.ArithmeticAssembly
    )


@pytest.fixture
def quick_head(monkeypatch):
    """For tests of the protocol, in which a job that names no head needs no real one."""
    monkeypatch.setitem(HEADS, "quick", arithmetic.QUICK_SPEC)
    monkeypatch.setattr(Scene, "DEFAULTS", Scene.DEFAULTS | {"head": "quick"})
