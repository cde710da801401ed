import pytest

from fedicd import InputError
from fedicd.corpus.findings import Findings
from fedicd.corpus.identifiers import plain_identifier
from fedicd.corpus.readers.patient_list import read_patient_list
from tests.corpus.exports import INPUTS

KNOWN = {plain_identifier(own) for own in ("001234", "AB-56", "1", "2")}


def read(path, column=None):
    findings = Findings()
    listed = read_patient_list(path, column, lambda text: plain_identifier(text) in KNOWN, findings)
    return {plain_identifier(identifier) for _, identifier in listed}, list(findings.lines())


def written(tmp_path, text):
    (path := tmp_path / "list.csv").write_text(text)
    return path


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("001234", "1234"),
        ("1234", "1.234"),
        ("1234", "1234.0"),
        ("1234567", "1 234 567"),
        ("12345678-Z", "12345678z"),
        ("28/1234/5", "28-1234-5"),
        ("Patient/abc", "ABC"),
        ("000", "0"),
    ],
)
def test_two_spellings_of_an_identifier_are_one_patient(one, other):
    assert plain_identifier(one) == plain_identifier(other)


@pytest.mark.parametrize(
    ("one", "other"), [("1-23", "12-3"), ("1000", "1"), ("1.000", "1"), ("p1", "p10"), ("#", "*")]
)
def test_other_identifiers_stay_apart(one, other):
    assert plain_identifier(one) != plain_identifier(other)


@pytest.mark.parametrize(
    "text",
    [
        "001234\nAB-56\n",
        "\ufeff1234.0\r\n\r\n ab 56 \r\n",
        "1234 Ana Ruiz\nAB-56 Luis Gil\n",
        'patient\n="001234"\nAB-56\n',
        "id\n1234\nAB-56",
        "Paciente\n\nN.º historia;Nombre;Fecha\n1234;Ana;1/2/2026\nAB-56;Luis;\nTotal;2;\n",
        "id,paciente,nhc\n1,Ana Ruiz,1234\n2,Luis Gil,AB-56\n",
        "1234;representante\nAB-56;paciente\n",
        "Ana,1234\nLuis,AB-56\n",
        '{"patient": 1234}\n{"patient": "AB-56"}\n',
    ],
)
def test_a_list_is_read_however_it_was_saved(tmp_path, text):
    assert read(written(tmp_path, text))[0] == {"1234", "ab56"}


def test_a_workbook_is_read_too():
    assert read(INPUTS / "altas.xlsx", "Episodio")[0] == {"12", "13", "14", "15"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nhc\n1234\n1.23457E+11\n", "row 3: .* rounded"),
        ("1,1234\n2,AB-56\n", "--opt-out-column"),
        ("1,999\n2,998\n", "--opt-out-column"),
        ("1234,AB-56\n", "give each patient a row"),
    ],
)
def test_a_doubtful_list_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, text))


def test_the_column_can_be_named(tmp_path):
    assert read(written(tmp_path, "1,1234\n2,AB-56\n"), "2")[0] == {"1234", "ab56"}
    assert read(written(tmp_path, "nhc;tarjeta\n1;77\n"), "Tarjeta")[0] == {"77"}
    with pytest.raises(InputError, match="no column 'dni' for --opt-out-column"):
        read(tmp_path / "list.csv", "dni")


def test_a_row_without_an_identifier_is_reported(tmp_path):
    assert read(written(tmp_path, "nhc,nombre\n1234,Ana\n,Luis\n")) == (
        {"1234"},
        ["Left out rows without an identifier: 1 (list.csv row 3)"],
    )
