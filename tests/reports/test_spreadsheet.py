import csv
import io
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Change, Entry, Question, Sheet
from fedicd.models.suggestion import Evidence, Prediction, Suggestion
from fedicd.reports.suggestions.spreadsheet import render


def sheet(text, semicolon=False):
    """With `text` as the id, the title and the evidence."""
    codes = [Suggestion("I10", 0.00001, True, text, [Evidence(0, len(text))])]
    return "".join(render([(Note(text, text), Prediction(codes))], semicolon=semicolon))


def rows(content, delimiter=","):
    lines = io.StringIO(content.removeprefix("\ufeff"), newline="")
    return list(csv.reader(lines, delimiter=delimiter))


def test_each_locale_gets_its_delimiter_and_decimal_mark_after_a_byte_order_mark():
    header = "\ufeffid,rank,code,description,score,suggested,evidence,start,end,sheet_first,"
    header += "sheet_all,sheet_pcs,sheet_questions,on_sheet,assertion,billable,section,remark\r\n"
    assert sheet("ñ, a") == header + '"ñ, a",1,I10,"ñ, a",0.0000,true,"ñ, a",0,4,,,,,,,,,\r\n'
    assert sheet("ñ, a", True) == (
        header.replace(",", ";") + "ñ, a;1;I10;ñ, a;0,0000;true;ñ, a;0;4;;;;;;;;;\r\n"
    )


def test_a_note_without_codes_keeps_a_row():
    content = "".join(render([(Note("n1", ""), Prediction([]))], semicolon=False))
    assert rows(content)[1:] == [["n1", *[""] * 17]]


def test_a_notes_first_row_has_its_sheet_and_each_row_says_what_became_of_its_code():
    found = [
        Suggestion("B20", 0.9, True, "HIV", [], assertion="denied", billable=True, section="tests"),
        Suggestion("I10", 0.8, True, "Hypertension", [], billable=True),
    ]
    filed = Sheet(
        "S72.009A",
        ["S72.009A", "I10"],
        ["0QS636Z"],
        [Change("B20", "denied", "removed", None, "Denied.", [])],
        [Question("S72.009A", "side", "Which side?", ["S72.001A"], [])],
        [Entry(code, "", []) for code in ("S72.009A", "I10", "0QS636Z")],
    )
    content = "".join(render([(Note("n1", ""), Prediction(found, [], filed))], semicolon=False))
    first, second = (row[9:] for row in rows(content)[1:])
    assert first[:4] == ["S72.009A", "S72.009A I10", "0QS636Z", "S72.009A: Which side? S72.001A"]
    assert first[4:] == ["false", "denied", "true", "tests", "Denied."]
    assert second == ["", "", "", "", "true", "affirmed", "true", "", ""]


@given(st.text("=+-@\uff1d\uff0b\uff0d\uff20\t\r\n \u3000\x1b\0,;\"'a1", min_size=1), st.booleans())
@example("=cmd()", False)
@example(" \uff1dcmd()", False)
@example("a;=cmd()", False)
@example('a,"=cmd()', True)
@example(",a\n=cmd()", False)
def test_no_cell_is_a_formula_whichever_locale_opens_the_file(text, semicolon):
    content = sheet(text, semicolon)
    assert [len(row) for row in rows(content, ";" if semicolon else ",")] == [18, 18]
    for cell in (cell for mark in ",;" for row in rows(content, mark) for cell in row):
        assert not unicodedata.normalize("NFKC", cell).lstrip().startswith(tuple("=+-@"))
    assert content.removeprefix("\ufeff").replace("\r\n", "").replace("\u3000", "").isprintable()


@pytest.mark.parametrize(
    "text",
    [
        "0012",
        "123456789012",
        "1E5",
        "1.10",
        "3-4",
        "2024-03-05",
        "12:30",
        "MAR1",
        "1-dic",
        "TRUE",
        "#N/A",
        "'a",
    ],
)
def test_what_excel_would_convert_is_marked_as_text(text):
    assert rows(sheet(text))[1][0] == f"'{text}"


@pytest.mark.parametrize(
    "text", ["12", "12a", "n1", "E11", "10000032-DS-21", "S0004-0614200500-1", "mayo"]
)
def test_other_text_is_unchanged(text):
    assert rows(sheet(text))[1][0] == text
