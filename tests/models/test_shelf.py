import errno
import gc
import mmap
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import psutil
import pytest

from fedicd.corpus.notes import Note, labelled
from fedicd.icd.pcs import PROCEDURES
from fedicd.models import shelf
from fedicd.models.bundle import TENSORS
from fedicd.models.shelf import Shelf
from fedicd.site.shelved_notes import shelved


@dataclass(frozen=True)
class Held:
    name: str
    numbers: np.ndarray
    inner: "Held | None" = None


def is_on_disk(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(shelf, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(shelf, "_FILE_BYTES", 1 << 12)


def test_past_its_share_of_memory_it_keeps_arrays_in_files_that_have_no_name(small, tmp_path):
    opened, own = psutil.Process().num_fds(), Shelf(tmp_path)
    arrays = [np.arange(n, n + 77, dtype=kind).reshape(7, 11) for n in range(20) for kind in "BeQ"]
    kept = [own.keep(array) for array in arrays]
    assert list(map(is_on_disk, kept)) == [False, *[True] * 59]
    for array, same in zip(arrays, kept, strict=True):
        np.testing.assert_array_equal(same, array, strict=True)
        assert same.flags.aligned
    assert not list(tmp_path.iterdir())
    del own, kept, same
    gc.collect()
    assert psutil.Process().num_fds() <= opened


def test_an_array_that_a_dataclass_holds_twice_is_kept_once(small, tmp_path):
    numbers = np.arange(50)
    kept = Shelf(tmp_path).keep(Held("outer", numbers, Held("inner", numbers)))
    assert (kept.name, kept.inner.name, kept.numbers.tolist()) == ("outer", "inner", [*range(50)])
    assert is_on_disk(kept.numbers)
    assert kept.inner.numbers is kept.numbers


@pytest.mark.parametrize(
    "trouble",
    [
        mock.patch("os.pwrite", side_effect=OSError(errno.ENOSPC, "")),
        mock.patch("os.pwrite", return_value=8),
        mock.patch("shutil.disk_usage", return_value=mock.Mock(free=10**8)),
    ],
)
def test_a_disk_that_is_full_or_nearly_so_costs_only_memory(small, tmp_path, trouble):
    numbers = np.arange(50)
    with trouble:
        assert Shelf(tmp_path).keep(numbers) is numbers


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"hierarchy": "fuzzy"}])
def test_a_job_trains_the_same_models_from_the_disk(
    scene, own_models, few_notes, monkeypatch, settings
):
    def models():
        federation = scene(notes=few_notes)
        federation.run(rounds=2, **settings)
        own = federation.site_state("a").folder.rglob(TENSORS)
        return sorted(path.read_bytes() for path in [federation.result / "model" / TENSORS, *own])

    in_memory, written, add = models(), [], shelf._File.add
    monkeypatch.setattr(shelf, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(shelf._File, "add", lambda *given: written.append(1) or add(*given))
    assert models() == in_memory
    assert written
    assert len(set(in_memory)) == 2


def test_a_notes_text_stays_on_disk_when_the_note_is_labelled_anew(small, tmp_path):
    note = Note("1", "Fiebre de 39 °C. " * 20, ("R50.9",), procedures=("0DTJ4ZZ",))
    (kept,) = labelled([shelved(Shelf(tmp_path), note)], PROCEDURES)
    assert (kept.text, kept.codes, kept.subject) == (note.text, note.procedures, note.subject)
    assert is_on_disk(kept._stored)
    assert replace(kept, text="Tos.").text == "Tos."
    assert "Fiebre" not in repr(kept)
