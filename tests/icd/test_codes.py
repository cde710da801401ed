import pytest

from fedicd import InputError
from fedicd.icd.catalogue import Catalogue, builtin_terms, read_label_list, read_titles
from fedicd.icd.codes import CATEGORIES, from_number, parse_code, to_number, undotted


def test_every_catalogue_code_parses_to_itself_and_is_within_the_label_walk():
    codes = [code for code in builtin_terms() if len(code) > 1]
    assert len(codes) > 46_000
    assert all(parse_code(undotted(c).lower()) == c == from_number(to_number(c)) for c in codes)
    assert {code[:3] for code in codes} <= set(CATEGORIES)


@pytest.mark.parametrize(
    "spelling", ["", "HTA", "250.00", "8000/3", "E11.9 I10", "S72.001AB", "ß11"]
)
def test_other_things_are_not_codes(spelling):
    assert parse_code(spelling) is None


def test_a_code_takes_its_most_specific_title():
    catalogue = Catalogue({"E11": ["Diabetes"], "E11.65": ["With hyperglycemia"]}, {"E11": "DM2"})
    described = [catalogue.describe(code) for code in ("E11", "E11.65", "E11.9", "Z99")]
    assert described == ["DM2", "With hyperglycemia", "DM2", ""]


def test_titles_and_lists_are_read_as_windows_saves_them(tmp_path):
    path = tmp_path / "titles.tsv"
    path.write_bytes("e119\tDiabetes  sin más\r\n\r\nI10\tHTA\r\n".encode("utf-16"))
    assert read_titles(path) == {"E11.9": "Diabetes sin más", "I10": "HTA"}
    assert read_label_list(path) == ["E11.9", "I10"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("code\ttitle\n", "line 1: this does not start"),
        ("I10\tHTA\nE11\n", "line 2: write each line"),
        ("I10\tHTA\ni10\tOtra\n", "line 2: I10 already"),
        ("\n", "holds no codes"),
    ],
)
def test_a_bad_titles_file_names_its_line(tmp_path, content, message):
    (tmp_path / "titles.tsv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_titles(tmp_path / "titles.tsv")
