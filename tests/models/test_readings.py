from collections import Counter
from dataclasses import fields, replace

import numpy as np
import pytest

from fedicd.corpus.notes import Note
from fedicd.models.readings import Readings
from fedicd.models.shared_words import capitalised
from fedicd.models.shelf import Shelf
from fedicd.text.words import Reader
from tests.scenes import READERS, read_rows, write_rows

REPORT = "ANTECEDENTES:\nHTA. No fuma, obeso.\nOtros: lo ve el Dr. Rubio. Si fiebre, acudir."


def said(words):
    parts = {own.name: getattr(words, own.name) for own in fields(words) if own.name != "lexicon"}
    return parts | {"forms": [words.lexicon.forms[number] for number in words.forms]}


def as_read(text):
    words = READERS.read(text)
    return said(replace(words, capitalised=capitalised(text, words)))


@pytest.mark.parametrize("text", [REPORT, ""])
def test_a_kept_note_is_as_it_was_read(text):
    readings = Readings(Shelf())
    readings.of(READERS, "Sin tos, ni fiebre de la tarde.")
    for _ in range(2):
        np.testing.assert_equal(said(readings.of(READERS, text)), as_read(text))


def test_notes_keep_their_own_words_across_processes_and_a_reader_that_starts_afresh(
    forks, monkeypatch
):
    monkeypatch.setattr("fedicd.text.words._MOST_FORMS", 40)
    notes = [Note(str(n), f"{REPORT} w{n} w{n // 2} w{n % 7}") for n in range(200)]
    readings, first = Readings(Shelf()), READERS.read("tos").lexicon
    readings.read_all(READERS, notes, 3, lambda *_: None)
    assert forks.call_count == 2
    for note in notes:
        np.testing.assert_equal(said(readings.of(READERS, note.text)), as_read(note.text))
    assert READERS.read("tos").lexicon is not first


@pytest.mark.slow
def test_a_job_reads_each_training_note_once_for_both_its_models(
    scene, own_models, few_notes, monkeypatch, tmp_path
):
    def distinct(site, path):
        rows = [row | {"text": f"{row['text']} {site}{n}"} for n, row in enumerate(read_rows(path))]
        return write_rows(tmp_path / f"{site}.jsonl", rows)

    federation = scene(notes={site: distinct(site, path) for site, path in few_notes.items()})
    times, read = Counter(), Reader.read
    monkeypatch.setattr(Reader, "read", lambda own, text: times.update([text]) or read(own, text))
    federation.run(rounds=2)
    assert {times[note.text] for note in federation.split("train")} == {1}
