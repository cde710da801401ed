from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest

from fedicd.models.readings import Readings
from fedicd.models.shared_words import capitalised
from fedicd.models.shelf import Shelf
from fedicd.text.words import Reader
from tests.scenes import READERS, read_rows, write_rows

REPORT = "ANTECEDENTES:\nHTA. No fuma, obeso.\nOtros: lo ve el Dr. Rubio. Si fiebre, acudir."


@pytest.mark.parametrize("text", [REPORT, ""])
def test_a_kept_note_is_as_it_was_read(text):
    readings, words = Readings(Shelf()), READERS.read(text)
    expected = asdict(replace(words, capitalised=capitalised(text, words)))
    readings.of(READERS, "Sin tos, ni fiebre de la tarde.")
    for _ in range(2):
        np.testing.assert_equal(asdict(readings.of(READERS, text)), expected)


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
