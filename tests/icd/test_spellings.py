import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedicd import InputError
from fedicd.icd import spellings
from fedicd.icd.catalogue import builtin_terms, is_builtin
from fedicd.icd.codes import parse_code, undotted
from fedicd.icd.procedures import read_procedures
from fedicd.icd.spellings import (
    EXCLUDED,
    ICD9,
    MORPHOLOGY,
    NOT_A_CODE,
    PROCEDURE,
    RANGE,
    SNOMED,
    read_codes,
)


@pytest.mark.parametrize("each", [1, pytest.param(4, marks=pytest.mark.long)])
def test_every_code_of_icd10cm_reads_as_itself_dotted_or_not_in_either_case(each):
    import simple_icd_10_cm as cm

    codes = [code for code in cm.get_all_codes() if cm.is_category_or_subcategory(code)]
    assert len(codes) > 95_000
    for number, code in enumerate(codes):
        spellings = (code, code.lower(), undotted(code), undotted(code).lower())
        # Each code gets this many of them, and its neighbours get the others.
        for spelling in (2 * spellings)[number % 4 :][:each]:
            found = read_codes(spelling, "icd10cm")
            assert (found.codes, found.left_out) == ((code,), ()), spelling
        assert is_builtin(code)


@pytest.mark.parametrize(
    ("cell", "system", "codes", "left_out"),
    [
        ("e119", "icd10cm", "E11.9", []),
        ("E11,9", "icd10cm", "E11.9", []),
        ("E11,319", "icd10cm", "E11.319", []),
        ("S72,001A; E11,65", "icd10cm", "S72.001A E11.65", []),
        ("I10,486", "icd10cm", "I10", [ICD9]),
        (" E11.9\u00a0", "icd10cm", "E11.9", []),
        ("I10.", "icd10cm", "I10", []),
        ("s02.0xx m80.08x", "icd10cm", "S02.0XX M80.08X", []),
        ("J09.X", "icd10cm", "J09.X", []),
        ("I10X I10.X M545X", "icd10who", "I10 I10 M54.5", []),
        ("A17.0† G01*", "icd10who", "A17.0 G01", []),
        ("E10.30+H36.0*, R65.1!", "icd10gm", "E10.30 H36.0 R65.1", []),
        ("E11.-", "icd10gm", "E11", []),
        ("J18.9 G; I21.9 V, I63.9 Z L; S72.00GR", "icd10gm", "J18.9 I21.9 I63.9 S72.00", []),
        ("J18.9 A I10 G I26.9A i80.2 l a", "icd10gm", "I10", [EXCLUDED] * 3),
        ("0016070 B2111ZZ 0DTJ4ZZ X2A5312 5-470.11", "icd10cm", "", [PROCEDURE] * 5),
        ("8000/3;M8000/3;8140/31;C50.9", "icd10cm", "C50.9", [MORPHOLOGY] * 3),
        ("4019 250.00 E849.0", "icd10cm", "", [ICD9] * 3),
        ("['E11.9', \"I10\"]", "icd10cm", "E11.9 I10", []),
        ("{E11.9,I10}", "icd10cm", "E11.9 I10", []),
        ("E11.9|I10/J18.9\nR50.9", "icd10cm", "E11.9 I10 J18.9 R50.9", []),
        (
            "D51.0 - Déficit de vitamina B12; B15.9 Hepatitis A",
            "icd10cm",
            "D51.0 B15.9",
            [NOT_A_CODE],
        ),
        ("E53.8 Déficit de B6, B12, I10 HTA", "icd10cm", "E53.8 I10", [NOT_A_CODE]),
        ("I21.9 Infarkt (A); E10.30+ H36.0* A", "icd10gm", "", [EXCLUDED] * 3),
        ('[{"code": "I10"}, np.str_("R05")]', "icd10cm", "I10 R05", []),
        ("M80003 M80011", "icd10cm", "M80.011", [MORPHOLOGY]),
        ("Hipertensión (I10)", "icd10cm", "I10", []),
        ("HTA", "icd10cm", "", [NOT_A_CODE]),
        ("A00-A09; I10 - I16, E11.0-E11.9 J12.0\u2013J18.9", "icd10cm", "", [RANGE] * 4),
        ("I10-E119; C61-I10; E119-E785-N390", "icd10cm", "I10 E11.9 C61 I10 E11.9 E78.5 N39.0", []),
        ("HTA I10; Diabetes E119; Dx:J189; Tos - R05", "icd10cm", "I10 E11.9 J18.9 R05", []),
        ("Vitamina B12; parvovirus B19; gripe H1N1", "icd10cm", "", [NOT_A_CODE] * 3),
        ("ICD-10-CM:I10 CIE10 V892 icd10_e871", "icd10cm", "I10 V89.2 E87.1", []),
        ("ICD9CM:V70.0, E871, J18.9", "icd10cm", "J18.9", [ICD9] * 2),
        ("V70.0 (ICD-9-CM), Z00.00 (ICD-10-CM)", "icd10cm", "Z00.00", [ICD9]),
        ("Ausschluss C34.9; J18.9 (descartado); I10 HTA", "icd10cm", "I10", [EXCLUDED] * 2),
        ("0000; 000.00; 00000000; E871", "icd10cm", "E87.1", []),
        ("38341003 59621000 I10", "icd10cm", "I10", [SNOMED] * 2),
        ("-", "icd10cm", "", []),
        ("NULL", "icd10cm", "", []),
    ],
)
def test_a_spelling_has_its_one_right_reading(cell, system, codes, left_out):
    found = read_codes(cell, system)
    assert (list(found.codes), list(found.left_out)) == (codes.split(), left_out)


@pytest.mark.parametrize(
    "cell",
    [
        "2.70E+09",
        "2,7E+09",
        "I10;2700000000",
        "01/02/2024",
        "2024-02-01T00:00:00",
        "1-mar",
        "dic-20",
    ],
)
def test_what_a_spreadsheet_made_of_a_code_is_refused(cell):
    with pytest.raises(InputError, match="spreadsheet"):
        read_codes(cell, "icd10cm")


def test_an_excluded_diagnosis_is_not_a_label_under_the_wrong_edition_either():
    with pytest.raises(InputError, match="--system icd10gm"):
        read_codes("J18.9 A", "icd10cm")


def test_the_catalogue_knows_placeholders_but_not_every_well_formed_code():
    assert all(map(is_builtin, ["S02.0XX", "S02.0XXA", "W19.XXXA", "J09.X"]))
    assert not any(map(is_builtin, ["I10.X", "E11.99", "A10"]))
    assert not any(map(is_builtin, ["S72.001Z", "I10.XXXA", "I10.XXX", "S72.0XXA", "W19.XXXB"]))


catalogue_codes = st.deferred(lambda: st.sampled_from([c for c in builtin_terms() if len(c) > 1]))


@given(st.lists(st.tuples(catalogue_codes, st.booleans(), st.booleans()), max_size=8), st.data())
def test_codes_come_back_from_any_cell_that_lists_them(entries, data):
    written = [
        (undotted(c) if bare else c).swapcase() if lower else undotted(c) if bare else c
        for c, bare, lower in entries
    ]
    joiner = data.draw(st.sampled_from([";", ",", "|", " ", ", ", " ; ", "\n", None]))
    found = read_codes(repr(written) if joiner is None else joiner.join(written), "icd10cm")
    assert (list(found.codes), found.left_out) == ([code for code, _, _ in entries], ())


@given(
    st.text("AEGILMSXZ0189.,;/-+*† ()\n", max_size=30) | st.text(max_size=30),
    st.sampled_from(["icd10cm", "icd10who", "icd10gm"]),
)
@example("A0X", "icd10who")
def test_any_cell_gives_well_formed_codes_or_a_reason(cell, system):
    try:
        found = read_codes(cell, system)
    except InputError:
        return
    assert all(parse_code(code) == code for code in found.codes)
    if (
        any(map(str.isalnum, cell.replace("0", "")))
        and not set(cell.lower().split()) & spellings.EMPTY
    ):
        assert found.codes or found.left_out


@pytest.mark.parametrize(
    ("cell", "codes", "left_out"),
    [
        ("0dtj4zz, 0016070;BW40 GZFZZZZ", "0DTJ4ZZ 0016070 BW40 GZFZZZZ", 0),
        ("0DTJ4ZZ Apendicectomía de 2024; Cesárea (10D00Z1)", "0DTJ4ZZ 10D00Z1", 0),
        ("47.01; 4701; 16070; 5-470.11; CESAREA; -; 0000000", "", 5),
    ],
)
def test_a_procedure_is_an_icd10pcs_code_or_the_start_of_one(cell, codes, left_out):
    found = read_procedures(cell)
    assert (list(found.codes), len(found.left_out)) == (codes.split(), left_out)
