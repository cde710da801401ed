import unicodedata
from collections import Counter

import numpy as np
import pytest

from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.learning.mention.features import Featuriser
from fedicd.learning.mention.phrases import CODE_MASK, PhraseTable, SitePhrases, find_phrases
from fedicd.learning.mention.words import split_words
from tests.scenes import small_terms

NO_TABLE = PhraseTable(np.zeros(0, np.uint64), np.zeros(0, np.int64))


def labels_of(notes, floor):
    patients = Counter(code for code, _ in {(c, n.subject) for n in notes for c in n.codes})
    kept = {code: count for code, count in patients.items() if count >= floor}
    return LabelSet("full", sorted(kept), kept, floor, False)


def featuriser_of(labels):
    return Featuriser(labels, Catalogue(small_terms(), {}))


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words_are_folded_and_keep_their_place_in_the_text_as_given(form):
    text = unicodedata.normalize(form, "🙂 NEUMONÍAS de la base. Hepatitis E")
    words = split_words(text)
    assert words.stems == ["neumoni", "base", "hepatiti", "e"]
    assert unicodedata.normalize("NFC", text[slice(*words.spans[0])]) == "NEUMONÍAS"
    assert words.sentences.tolist() == [0, 0, 1, 1]


def test_an_english_title_finds_its_spanish_mention_far_into_a_note():
    featuriser = featuriser_of(LabelSet("full", ["I10"], {"I10": 5}, 5, False))
    text = "Control rutinario semanal. " * 700 + "Presenta hipotiroidismo congénito. Alta."
    found = featuriser.candidates(text, NO_TABLE, 5)
    assert featuriser.families.codes[found.codes[0]].startswith("E03")
    assert text[slice(*found.evidence(0)[0])] == "hipotiroidismo congénito"


def test_the_floor_counts_patients_and_not_notes():
    notes = [Note(f"{p}", "fiebre", ("R50.9",), f"p{p}") for p in range(5)]
    notes += [Note(f"{p}-{n}", "apellido", ("R50.9",), f"p{p}") for p in range(4) for n in range(9)]
    notes += [Note(f"x{p}", "fiebre" if p else "tos", ("I10",), f"q{p}") for p in range(5)]
    labels = labels_of(notes, 5)
    table = SitePhrases(notes, labels, featuriser_of(labels).resembles_title).table
    (fever,) = find_phrases(split_words("fiebre")).keys.tolist()
    with_its_code = fever | (1 + labels.supported.index("R50.9"))
    assert dict(zip(table.keys.tolist(), table.counts.tolist(), strict=True)) == {
        fever: 9,
        with_its_code: 5,
    }


@pytest.mark.parametrize("floor", [1, 2, 5])
def test_a_training_note_sees_the_counts_as_if_its_patient_were_absent(notes, floor, monkeypatch):
    monkeypatch.setattr("fedicd.learning.mention.phrases._WEAKEST_PAIR", 0)
    own = list(read_notes(notes["a"]))
    labels = labels_of(own, floor)
    resembles = featuriser_of(labels).resembles_title
    counted = SitePhrases(own, labels, resembles)
    for subject in sorted({note.subject for note in own})[:8]:
        without = SitePhrases([note for note in own if note.subject != subject], labels, resembles)
        keys = counted.table.keys
        remaining = counted.table.counts - counted.own_share(subject).phrases.lookup(keys)
        assert (remaining < counted.table.counts)[keys & CODE_MASK > 0].any()
        assert np.array_equal(remaining, without.table.lookup(keys))
