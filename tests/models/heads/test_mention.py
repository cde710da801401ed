import itertools
import unicodedata

import numpy as np
import pytest

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.labels import LabelSet
from fedicd.languages.rules import Language
from fedicd.models.heads.mention.features import WIDTHS, Featuriser
from fedicd.models.heads.mention.phrases import PhraseTable
from fedicd.models.heads.mention.resemblance import Resemblance
from fedicd.text.words import Reader
from tests.scenes import READERS, small_catalogue, small_terms

NO_TABLE = PhraseTable(np.zeros(0, np.uint64), np.zeros(0, np.int64))
LABELS = LabelSet("full", ["I10"], {"I10": 5}, 5, False)


@pytest.fixture(scope="module")
def english_titles():
    return Featuriser(LABELS, Catalogue(small_terms(), {}), DIAGNOSES)


def featuriser_with(**given):
    with small_catalogue():
        return Featuriser(LABELS, Catalogue.of("icd10cm", {}, **given), DIAGNOSES)


def best_match(featuriser, text):
    found = featuriser.candidates(featuriser.readers.read(text), NO_TABLE, 50)
    row = found.strengths.max(axis=1).argmax()
    return featuriser.families.codes[found.codes[row]], text[slice(*found.evidence([row])[0][0])]


def strength(featuriser, text, code):
    found = featuriser.candidates(featuriser.readers.read(text), NO_TABLE, 1000)
    return found.strengths[found.codes == featuriser.families.positions[code]].max(initial=0)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words_are_folded_and_keep_their_place_in_the_text_as_given(form):
    text = unicodedata.normalize(form, "🙂 NEUMONÍAS de la base. Hepatitis E")
    words = READERS.read(text)
    assert words.stems == ["neumoni", "base", "hepatiti", "e"]
    assert unicodedata.normalize("NFC", text[slice(*words.spans[0])]) == "NEUMONÍAS"
    assert words.sentences.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("text", "stems"),
    [
        ("Dolores de la rodilla", ["dolor", "rodill"]),
        ("Her son has a rash on the ankles", ["her", "son", "a", "rash", "ankl"]),
        (
            "Schmerzen und Fieber, die nicht mit der Zeit",
            "schmer und fieber die nicht mit der zeit",
        ),
    ],
)
def test_each_note_is_read_by_the_rules_of_its_language_or_else_by_neutral_ones(text, stems):
    assert READERS.read(text).stems == (stems.split() if isinstance(stems, str) else stems)


def test_a_job_can_fix_the_language():
    neutral = featuriser_with(languages=["neutral"])
    assert neutral.readers.read("Dolor de la rodilla").stems == ["dolor", "de", "la", "rodill"]
    assert strength(neutral, "Acude por dislipemia", "E78.5") < 0.3


def test_an_english_title_finds_its_spanish_mention_far_into_a_note(english_titles):
    text = "Control rutinario semanal. " * 700 + "Presenta hipotiroidismo congénito. Alta."
    code, words = best_match(english_titles, text)
    assert (code[:3], words) == ("E03", "hipotiroidismo congénito")


@pytest.mark.parametrize(
    ("text", "category", "words"),
    [
        ("Acude por dolor en el pecho", "R07", "dolor en el pecho"),
        ("Acude por IAM", "I21", "IAM"),
        ("He was admitted with COPD", "J44", "COPD"),
    ],
)
def test_synonyms_and_abbreviations_reach_an_english_title(english_titles, text, category, words):
    code, found = best_match(english_titles, text)
    assert (code[:3], found) == (category, words)


def test_built_in_terms_and_a_users_synonyms_find_what_no_title_names(english_titles):
    featuriser = featuriser_with(synonyms={"E11.9": ["azúcar alta", "mal dulce"]})
    assert best_match(featuriser, "Tiene el mal dulce") == ("E11.9", "mal dulce")
    assert best_match(featuriser, "Es fumador de pipa") == ("F17.290", "fumador de pipa")
    assert strength(english_titles, "Tiene el mal dulce", "E11.9") == 0
    assert strength(english_titles, "fumador de pipa", "F17.290") < 0.3


def test_a_title_is_not_pieced_together_across_sentences(english_titles):
    together, apart = (
        strength(english_titles, f"Apendicitis{mark} aguda", "K35.80") for mark in ("", ".")
    )
    assert apart < 0.7 * together


def test_a_longer_mention_is_the_rival_of_one_within_it():
    featuriser = featuriser_with(synonyms={"R42": ["zorp"], "R55": ["zorp quux"]})
    columns = np.repeat(list(WIDTHS), list(WIDTHS.values())) == "rivals"

    def longer_outside_family(text, code):
        found = featuriser.candidates(featuriser.readers.read(text), NO_TABLE, 50)
        return found.features[found.codes == featuriser.families.positions[code]][0, columns][-2]

    assert longer_outside_family("zorp quux", "R42") > 0.5
    assert longer_outside_family("zorp quux", "R55") == 0
    assert longer_outside_family("zorp", "R42") == 0


@pytest.mark.parametrize("text", ["", "...", "de la", "sin", "\uff9e", "x" * 5000, "HTA, " * 3000])
def test_any_text_has_finite_features(english_titles, text):
    found = english_titles.candidates(english_titles.readers.read(text), NO_TABLE, 20)
    assert found.features.shape == (20, sum(WIDTHS.values()))
    assert np.isfinite(found.features).all()


def test_no_word_of_a_note_sets_off_more_work_however_many_words_a_job_gives():
    lookalikes = ["quintanilla" + "".join(end) for end in itertools.product("bdfgjmnpr", repeat=4)]
    groups = [["quintanilla", word] for word in lookalikes]
    words = Reader(Language(stem_length=8, synonyms=groups)).read("Quintanilla")
    assert 1 < len(words.lexicon.forms[words.forms[0]][1]) <= 100
    spelt_alike = Resemblance(word.replace("ll", "l") for word in lookalikes)
    assert 100 < len(spelt_alike.of(words).values) <= 356
