import pytest

from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.languages.rules import BUILT_IN, builtin_rules, builtin_wordings


def test_every_built_in_term_belongs_to_a_code_of_the_catalogue():
    wordings = builtin_wordings("es")
    assert len(wordings) > 5000
    assert wordings.keys() <= builtin_terms().keys()
    assert all(term and term == term.strip() for terms in wordings.values() for term in terms)


def test_another_edition_takes_the_terms_only_for_its_categories():
    catalogue = Catalogue.of("icd10who", {"I10": "Hipertensión", "K80.2": "Cálculo"})
    assert catalogue.wordings.keys() == {"I10", "K80"}
    assert "colelitiasis" in catalogue.wordings["K80"]


def test_spanish_no_is_a_word_and_not_a_truth_value():
    assert "no" in builtin_rules("es")["cues"]["negation"]["before"]


@pytest.mark.parametrize(
    "damage",
    [
        {"spellings": ["(a+)+ b"]},
        {"stem_length": 0},
        {"synonyms": [["a"] * 101]},
        {"endings": "a " * 1001},
        {"x": 1},
    ],
)
def test_a_bundles_rules_are_checked_before_any_note_is_read(damage):
    languages = {name: builtin_rules(name) | damage for name in BUILT_IN}
    with pytest.raises(ValueError, match=next(iter(damage))):
        Catalogue({}, {}, languages=languages)
