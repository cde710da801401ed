import os
import time
from unittest import mock

import psutil
import pytest

from fedicd import Coder
from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.errors import InputError
from fedicd.models.workers import in_workers

NOTES = [Note(f"n{number}", f"{number} ñ" + 300_000 * "x" * (number == 3)) for number in range(150)]


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)


def with_process(text):
    time.sleep(0.3 * text.startswith("1 "))
    return text, os.getpid()


def test_results_come_in_order_from_other_processes_however_slow_or_long_a_note_is():
    found = list(in_workers(with_process, tuple[str, int], NOTES, 2))
    assert [(note, text) for note, (text, _) in found] == [(note, note.text) for note in NOTES]
    assert len({pid for _, (_, pid) in found} - {os.getpid()}) == 2


def test_two_notes_are_worked_on_at_once(tmp_path):
    def meets_the_other(text):
        (tmp_path / text).touch()
        return any(len(list(tmp_path.iterdir())) == 2 or time.sleep(0.01) for _ in range(1000))

    assert [met for _, met in in_workers(meets_the_other, bool, NOTES[:2], 2)] == [True, True]


def test_an_error_is_raised_at_its_own_note():
    def work(text):
        if text.startswith("7 "):
            raise InputError("the seventh")
        return text

    found = in_workers(work, str, NOTES, 2)
    assert [next(found)[0] for _ in range(7)] == NOTES[:7]
    with pytest.raises(InputError, match="the seventh"):
        next(found)


@pytest.mark.parametrize("fork", [os.fork, mock.Mock(side_effect=BlockingIOError)])
def test_workers_that_die_or_never_start_cost_only_time(fork):
    def work(text, parent=os.getpid()):  # noqa: B008
        return os._exit(9) if os.getpid() != parent and text.startswith("2") else text

    with mock.patch("os.fork", fork):
        assert [text for _, text in in_workers(work, str, NOTES, 2)] == [n.text for n in NOTES]


@pytest.mark.slow
def test_several_cores_give_the_predictions_of_one(scene, few_notes, notes):
    federation = scene(notes=few_notes)
    federation.run(local_epochs=8)
    coder, own = Coder.load(federation.result, "cpu"), list(read_notes(notes["b"]))[:40]
    alone = [(note, *coder.predictions([note.text])) for note in own]
    with (
        mock.patch("fedicd.models.coder.usable_cores", return_value=2),
        mock.patch("os.fork", side_effect=os.fork) as fork,
    ):
        assert list(coder.on_all_cores(own)) == alone
    assert fork.call_count == 2
    assert any(prediction.sheet.entries for _, prediction in alone)
