"""The cache of titles changes no result, and learns nothing from the label set."""

import weakref
from dataclasses import replace

import numpy as np
import pytest

from fedicd import public_cache
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention import spelt_terms
from fedicd.models.heads.mention.family import Families
from fedicd.models.heads.mention.features import Featuriser, shared_featuriser
from fedicd.models.heads.mention.phrases import PhraseTable
from fedicd.models.heads.mention.spelt_terms import SpeltTerms
from fedicd.text.spelling import Speller
from tests.scenes import small_terms

NO_TABLE = PhraseTable(np.zeros(0, np.uint64), np.zeros(0, np.int64))
LABELS = LabelSet("full", ["I10"], {"I10": 5}, 5, False)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The features of one note, as a new process with this cache folder would find them."""
    # Or a source file that is saved during the run would stop the cache from writing.
    monkeypatch.setattr(public_cache, "_program", lambda: public_cache._LOADED_PROGRAM)

    def read(catalogue, cache="cache", labels=LABELS):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        spelt_terms._spell.cache_clear()
        text = "Zorp, neumonía y fractura. Fever and hypertension."
        featuriser = Featuriser(labels, catalogue, DIAGNOSES)
        found = featuriser.candidates(featuriser.readers.read(text), NO_TABLE, 50)
        return found.codes.tobytes(), found.features.tobytes()

    return read


@pytest.fixture(scope="module")
def catalogue():
    return Catalogue(small_terms(), {"J18.9": "Neumonía"}, {"A00.9": ["zorp"]}, {"S72": ["cadera"]})


def test_an_empty_a_full_and_an_unusable_cache_give_the_same_bits(
    read, catalogue, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    without = read(catalogue, "file")
    assert read(catalogue) == without
    monkeypatch.setattr(Speller, "title", lambda *_: pytest.fail("spelt a title again"))
    assert read(catalogue) == without


def test_models_share_an_index_only_if_all_its_inputs_agree_and_while_one_holds_it(catalogue):
    first = shared_featuriser(LABELS, catalogue, DIAGNOSES)
    assert shared_featuriser(replace(LABELS), replace(catalogue), DIAGNOSES) is first
    assert shared_featuriser(replace(LABELS, floor=1), catalogue, DIAGNOSES) is not first
    assert shared_featuriser(LABELS, replace(catalogue, synonyms={}), DIAGNOSES) is not first
    held = weakref.ref(first)
    del first
    assert held() is None


def with_other_endings(catalogue):
    return {name: rules | {"endings": ["ia", "ion"]} for name, rules in catalogue.languages.items()}


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("terms", lambda old: old.terms | {"A00.9": ["Fever"]}),
        ("titles", lambda old: {"J18.9": "Fractura"}),
        ("titles", lambda old: {"J18.0": "Neumonía"}),
        ("synonyms", lambda old: {"A00.9": ["blip"]}),
        ("wordings", lambda old: {"S72": ["fractura"]}),
        ("languages", with_other_endings),
        ("note_languages", lambda old: ["neutral"]),
    ],
)
def test_a_changed_catalogue_gets_nothing_stale(read, catalogue, field, change):
    changed = replace(catalogue, **{field: change(catalogue)})
    assert read(catalogue) != read(changed) == read(changed, "empty")


def test_what_is_stored_is_the_same_whichever_codes_the_hospitals_have(read, catalogue, tmp_path):
    read(catalogue, "one")
    read(catalogue, "other", LabelSet("category", ["E11", "U99"], {"U99": 7}, 5, closed=True))
    one, other = (
        {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*") if path.is_file()}
        for name in ("one", "other")
    )
    assert one == other != {}


@pytest.mark.parametrize(
    ("level", "codes", "expected"),
    [
        (
            "full",
            ["A00.1", "A00.12X", "A00.9", "B00"],
            ["A00.1 x1 x2", "A00.12X* x1 x2", "A00.9* x0"],
        ),
        ("category", ["A00"], ["A00 x0", "A00* x1 x2"]),
        ("letter", ["A"], ["A* x0", "A* x1 x2"]),
    ],
)
def test_a_code_has_its_own_titles_or_an_ancestors_and_above_full_its_descendants(
    level, codes, expected
):
    catalogue = Catalogue({"A00.1": ["x1 x2", "x1 (or) x2", "(x3)"], "A00": ["x0"]}, {})
    families = Families(LabelSet(level, codes, {}, 5, closed=True), catalogue, DIAGNOSES)
    titles = families.titles(SpeltTerms.of(catalogue.terms, catalogue))
    words = np.split(np.array(titles.spellings)[titles.words], np.cumsum(titles.sizes)[:-1])
    assert expected == [
        f"{codes[code]}{'*' * int(inherited)} {' '.join(own)}"
        for code, inherited, own in zip(titles.codes, titles.inherited, words, strict=True)
    ]
