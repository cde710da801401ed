import gc
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import psutil
import pytest

from fedicd import Coder
from fedicd.corpus.reading import read_notes
from fedicd.errors import InputError
from fedicd.models.bundle import read_bundle_files
from fedicd.models.hardware import Hardware
from fedicd.models.shelf import Shelf
from fedicd.models.workers import on_cores, streamed

TEXTS = [f"{number} ñ" + 300_000 * "x" * (number % 40 == 3) for number in range(300)]
HERE = os.getpid()


@pytest.fixture(autouse=True)
def _nothing_is_left():
    process = psutil.Process()
    before = process.children()
    yield
    for thread in threading.enumerate():
        if "_reap" in thread.name:
            thread.join(30)
    assert set(process.children()) <= set(before)


def with_process(text):
    time.sleep(0.3 * text.startswith("2 "))
    return text, os.getpid()


def test_results_come_in_order_from_every_process_however_slow_or_long_a_note_is(forks):
    files = psutil.Process().num_fds()
    found = list(streamed(with_process, (text for text in TEXTS), 3))
    assert [(text, echo) for text, (echo, _) in found] == [(text, text) for text in TEXTS]
    assert len({pid for _, (_, pid) in found}) == 3
    assert psutil.Process().num_fds() <= files


def test_many_items_come_back_whole_from_their_lots(forks):
    assert list(on_cores(str, range(5003), 2)) == list(map(str, range(5003)))
    assert forks.called


def test_a_program_that_stops_halfway_through_the_results_still_ends():
    program = """
import time
from fedicd.models.workers import on_cores
results = on_cores(time.sleep, [0.01] * 200, 2)
print(len([next(results) for _ in range(9)]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"9\n", b"")


def test_a_limit_on_threads_fails_no_work(forks):
    with mock.patch("threading.Thread.start", side_effect=RuntimeError):
        assert list(on_cores(str, range(50), 3)) == list(map(str, range(50)))
    assert forks.called


def test_little_work_is_not_shared_out():
    assert {pid for _, pid in on_cores(with_process, TEXTS[4:8], 2)} == {HERE}


def test_two_notes_are_worked_on_at_once(forks, tmp_path):
    def meets_the_other(number):
        if number < 2:
            return True
        (tmp_path / str(number)).touch()
        return any(len(list(tmp_path.iterdir())) == 2 or time.sleep(0.01) for _ in range(500))

    assert all(on_cores(meets_the_other, range(4), 2))


@pytest.mark.parametrize("failing", [3, 7])
def test_an_error_is_raised_at_its_own_note(forks, failing):
    def work(number):
        if number == failing:
            raise InputError("this one")
        return time.sleep(0.01) or number

    found = on_cores(work, range(100), 2)
    assert [next(found) for _ in range(failing)] == list(range(failing))
    with pytest.raises(InputError, match="this one"):
        next(found)


def test_a_copy_that_dies_or_never_starts_costs_only_time(forks):
    def work(text):
        return os._exit(9) if os.getpid() != HERE and text.startswith("4") else text

    assert list(on_cores(work, TEXTS, 2)) == TEXTS
    forks.side_effect = BlockingIOError
    assert list(on_cores(work, TEXTS, 2)) == TEXTS
    assert forks.call_count == 2


def test_a_copy_that_waits_for_another_threads_lock_costs_only_time(forks, monkeypatch):
    monkeypatch.setattr("fedicd.models.workers._PATIENCE_SECONDS", 0.2)
    with (lock := threading.Lock()):
        found = on_cores(lambda text: (os.getpid() == HERE or lock.acquire()) and text, TEXTS, 2)
        assert list(found) == TEXTS


def test_a_copy_cleans_up_nothing_of_its_parents(forks, tmp_path):
    class Scratch:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    def work(number):
        if number == 1:
            scratch = Scratch()
            scratch.cycle = scratch
        return os.getpid() == HERE or gc.collect()

    gc.collect()
    list(on_cores(work, range(10), 2))
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == [str(HERE)]


def test_a_caller_that_stops_early_leaves_no_copy(forks):
    found = on_cores(with_process, TEXTS, 2)
    assert [next(found)[0] for _ in range(9)] == TEXTS[:9]
    assert forks.called


def test_a_copy_writes_nothing_to_its_parents_shelf(forks, monkeypatch, tmp_path):
    monkeypatch.setattr("fedicd.models.shelf.IN_MEMORY_BYTES", 0)
    shelf, kept = Shelf(tmp_path), []

    def work(number):
        return time.sleep(0.002) or len(shelf.keep(np.full(100, -number)))

    for number, _ in enumerate(on_cores(work, range(200), 2)):
        kept.append(shelf.keep(np.full(100, number)))
    assert forks.called
    assert [set(own) for own in kept] == [{number} for number in range(200)]


@pytest.mark.slow
def test_several_cores_give_the_models_and_predictions_of_one(
    scene, own_models, few_notes, notes, forks, monkeypatch
):
    def on(cores):
        hardware = replace(choose("cpu"), cores=cores)
        monkeypatch.setattr(Hardware, "choose", lambda *_: hardware)
        monkeypatch.setattr("fedicd.models.frozen.usable_cores", lambda: cores)
        federation = scene(notes=few_notes)
        report = federation.run(rounds=2, local_epochs=4)
        assert forks.called == (cores > 1)
        forks.reset_mock()
        own = sorted(federation.site_state("a").folder.rglob("bundle.json"))
        coder = Coder.load(federation.result, "cpu")
        coded = list(coder.on_all_cores(list(read_notes(notes["b"]))[:40]))
        assert forks.call_count == cores - 1
        assert len(own) == 2
        assert any(prediction.sheet.entries for _, prediction in coded)
        models = [read_bundle_files(path.parent)["head.safetensors"] for path in own]
        return (
            models,
            report["test"],
            report["codes"],
            [own["validation"] for own in report["rounds"]],
            coded,
        )

    choose = Hardware.choose
    monkeypatch.setattr("fedicd.models.shelf.IN_MEMORY_BYTES", 0)
    assert on(1) == on(3)
