"""The count channel against its plain definition."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedicd.models.heads.mention.counts import CountMatch
from fedicd.models.heads.mention.phrases import (
    IN_NOTE,
    RELATIONS,
    PhraseTable,
    find_phrases,
    suffix,
)
from tests.scenes import READERS

WORDS = ["dolor", "renal", "tos", "sin", "fiebre", "."]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=9).map(lambda own: " ".join(["de la", *own]))
PATIENTS = np.array([9, 0, 30])


def table_of(counts):
    keys = sorted(counts)
    return PhraseTable(np.array(keys, np.uint64), np.array([counts[k] for k in keys], np.int64))


@given(TEXTS, TEXTS, st.randoms(use_true_random=True))
def test_a_cell_has_the_best_of_the_notes_phrases_less_its_own_patient(text, other, dice):
    words = READERS.read(text)
    phrases = find_phrases(words)
    cells = [(row, relation) for row in range(len(PATIENTS)) for relation in RELATIONS]
    pooled = {}
    for key in {*phrases.keys[::2], *find_phrases(READERS.read(other)).keys}:
        pooled[key] = dice.randint(9, 40)
        pooled |= {key | suffix(*cell): dice.randint(1, 9) for cell in dice.sample(cells, 4)}
    own = {key: 1 for key in pooled if dice.random() < 0.5}
    found = CountMatch(words, phrases, table_of(pooled), PATIENTS, table_of(own))

    def left(key):
        return pooled.get(key, 0) - own.get(key, 0)

    expected = np.zeros((len(PATIENTS) + 1, len(RELATIONS), 2))
    for key in phrases.keys:
        for row, relation in cells:
            together = left(key | suffix(row, relation)) * (PATIENTS[row] > 0)
            precision = together / (left(key) + 1 + (relation == IN_NOTE))
            both = [2 * np.sqrt(precision * together / (PATIENTS[row] + 1)), 2 * precision]
            expected[row, relation] = np.maximum(expected[row, relation], both)
    every = found.describe(np.arange(len(expected)))
    np.testing.assert_allclose(every.features[..., :2], expected, rtol=1e-6)
    np.testing.assert_allclose(found.scores, expected[..., 0].max(axis=1), rtol=1e-6)
    some = np.array([3, 2, 3])
    for part, whole in zip(found.describe(some), every, strict=True):
        np.testing.assert_array_equal(part, whole[some])
    assert found.patients_by_word.tolist() == [*map(left, phrases.keys[: len(words.stems)])]
