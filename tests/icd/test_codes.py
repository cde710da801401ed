import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.icd.codes import parse_code, undotted
from fedicd.icd.diagnoses import DIAGNOSES


def test_every_catalogue_code_parses_to_itself_and_is_within_the_label_walk():
    codes = [code for code in builtin_terms() if len(code) > 1]
    assert len(codes) > 46_000
    assert all(parse_code(undotted(c).lower()) == c for c in codes)
    assert all(DIAGNOSES.from_number(DIAGNOSES.to_number(c)) == c for c in codes)
    assert {code[:3] for code in codes} <= set(DIAGNOSES.roots)


@pytest.mark.parametrize(
    "spelling", ["", "HTA", "250.00", "8000/3", "E11.9 I10", "S72.001AB", "ß11"]
)
def test_other_things_are_not_codes(spelling):
    assert parse_code(spelling) is None


@given(st.from_regex(r"[AQe][A1][1A]?\.?[1Xx]{0,5}\s?|.", fullmatch=True))
def test_a_label_is_exactly_what_parses_to_itself_and_its_parent_is_next_in_its_lineage(spelling):
    assert DIAGNOSES.is_label(spelling) == (DIAGNOSES.parse(spelling) == spelling)
    if DIAGNOSES.is_label(spelling):
        assert DIAGNOSES.parent(spelling) == [*DIAGNOSES.lineage(spelling), spelling][1]


def test_a_code_takes_its_most_specific_title():
    catalogue = Catalogue({"E11": ["Diabetes"], "E11.65": ["With hyperglycemia"]}, {"E11": "DM2"})
    described = [catalogue.describe(code) for code in ("E11", "E11.65", "E11.9", "Z99")]
    assert described == ["DM2", "With hyperglycemia", "DM2", ""]
