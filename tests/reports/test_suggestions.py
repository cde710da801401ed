"""What `predict` wrote, given back as codes or as notes."""

import csv
import io
import json
from dataclasses import asdict

import pytest

from fedicd.corpus.notes import Note
from fedicd.errors import InputError
from fedicd.filing.sheet import Change, Entry, Question, Sheet
from fedicd.models.suggestion import Evidence, Parent, Prediction, Suggestion
from fedicd.reports.suggestions import lines, spreadsheet
from tests.corpus.exports import TEXT, as_csv, codes, read, write, write_parquet, write_workbook


def ranked(*verdicts):
    title = "Una enfermedad cuyo título tiene, como tantos, más de ocho palabras"
    found = [Suggestion(code, 0.5, chosen, title, [Evidence(0, 5)]) for code, chosen in verdicts]
    procedures = [Suggestion("0FT44ZZ", 0.1, False, title, [])]
    entries = [Entry(code, title, []) for code in ("Z79.4", "0DTJ4ZZ")]
    return Prediction(found, procedures, Sheet("Z79.4", ["Z79.4"], ["0DTJ4ZZ"], entries=entries))


PREDICTIONS = [
    (Note("0012", TEXT), ranked(("I10", True), ("B20", False), ("E11.9", True))),
    (Note("n2", TEXT), ranked(("C61", False))),
    (Note("n3", TEXT), ranked()),
    (Note("n4", TEXT), ranked(("J18.9", True), ("F20.0", False))),
]
SUGGESTED = {"0012": "E11.9 I10", "n2": (), "n3": (), "n4": "J18.9"}
CSV = "".join(spreadsheet.render(PREDICTIONS, semicolon=False))
SEMICOLONS = "".join(spreadsheet.render(PREDICTIONS, semicolon=True))
LINES = "".join(lines.render(PREDICTIONS))
HEADER, *ROWS = csv.reader(io.StringIO(CSV.removeprefix("\ufeff")))
OBJECTS = [json.loads(line) for line in LINES.splitlines()]


def saying(text, true, false):
    return text.removeprefix("\ufeff").replace("true", true).replace("false", false)


def as_workbook(path):
    typed = [[{"true": True, "false": False}.get(cell, cell) for cell in row] for row in ROWS]
    return write_workbook(path.with_suffix(".xlsx"), {"codes": [HEADER, *typed]})


SAVED = {
    "csv": lambda path: write(path, CSV),
    "semicolons": lambda path: write(path, SEMICOLONS),
    "jsonl": lambda path: write(path, LINES),
    "excel": lambda path: write(path, saying(CSV, "TRUE", "FALSE")),
    "spanish excel": lambda path: write(path, saying(SEMICOLONS, "VERDADERO", "FALSO"), "cp1252"),
    "typed over": lambda path: write(path, saying(CSV, "Sí", "no ")),
    "numbers": lambda path: write(path, saying(CSV, "1", "0")),
    "no header": lambda path: write(path, as_csv(ROWS)),
    "three columns": lambda path: write(
        path, as_csv([row[0], row[2], row[5]] for row in [HEADER, *ROWS])
    ),
    "workbook": as_workbook,
    "parquet": lambda path: write_parquet(
        path, {name: [each[name] for each in OBJECTS] for name in ("id", "codes")}
    ),
}


@pytest.fixture
def notes(tmp_path):
    return write(tmp_path / "notes.csv", as_csv([("id", "text"), *((n, TEXT) for n in SUGGESTED)]))


@pytest.mark.parametrize("form", SAVED)
def test_rejected_codes_are_no_labels_however_the_suggestions_were_saved(tmp_path, notes, form):
    sheet = SAVED[form](tmp_path / "sheet")
    assert codes(notes, codes=sheet) == SUGGESTED
    found, told = read(notes, codes=sheet)
    assert not any(note.principal or note.procedures for note in found)
    # Only JSON Lines has the rejected procedures too.
    assert f"that `suggested` marks as false: {7 if form == 'jsonl' else 3}" in told
    assert "holds a model's suggestions" in told
    assert "--column" not in told


def test_rejected_codes_are_no_labels_of_a_folder_of_notes(tmp_path):
    for name in SUGGESTED:
        write(tmp_path / "notes" / f"{name}.txt", TEXT)
    assert codes(tmp_path / "notes", codes=write(tmp_path / "sheet.csv", CSV)) == SUGGESTED


@pytest.mark.parametrize(
    "content",
    [
        as_csv([[*HEADER, "text"], *([*row, TEXT] for row in ROWS)]),
        "".join(json.dumps(each | {"text": TEXT}) + "\n" for each in OBJECTS),
    ],
    ids=["csv", "jsonl"],
)
def test_rejected_codes_are_no_labels_of_notes_joined_to_their_suggestions(tmp_path, content):
    assert codes(write(tmp_path / "joined", content)) == SUGGESTED
    assert not any(note.principal or note.procedures for note in read(tmp_path / "joined")[0])


@pytest.mark.parametrize("form", ["csv", "jsonl", "workbook"])
def test_suggestions_alone_are_no_notes(tmp_path, form):
    with pytest.raises(InputError, match="holds suggestions, and not the notes' texts"):
        read(SAVED[form](tmp_path / "sheet"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "n4,,K21.9,,,,,,\r\n", "row 9: `suggested` is neither true nor false"),
        (
            CSV.replace("0.5000,false", "0.5000,maybe", 1),
            "row 3: `suggested` is neither true nor false",
        ),
        (
            LINES.replace('ted": false', 'ted": null', 1),
            "line 1: `suggested` is neither true nor false",
        ),
        (CSV.replace("suggested", "ok"), "no column `suggested`"),
        (saying(CSV, "IGAZ", "HAMIS"), "no column `suggested` of true and false"),
        (as_csv(row[:5] for row in [HEADER, *ROWS]), "delete the columns `rank` and `score`"),
        (
            as_csv([("id", "codes"), *((o["id"], o["codes"]) for o in OBJECTS)]),
            "suggestions as text",
        ),
    ],
    ids=["added", "unclear", "null", "renamed", "other language", "deleted", "flattened"],
)
def test_suggestions_that_do_not_say_which_were_rejected_are_refused(
    tmp_path, notes, content, message
):
    with pytest.raises(InputError, match=message):
        read(notes, codes=write(tmp_path / "sheet", content))


def test_another_tables_suggested_column_decides_nothing(tmp_path, notes):
    sheet = write(tmp_path / "codes.csv", "id,code,suggested\nn2,I10,ask the ward\nn4,B20,\n")
    assert codes(notes, codes=sheet) == {"0012": None, "n2": "I10", "n3": None, "n4": "B20"}


def test_a_line_has_every_field_of_a_prediction():
    evidence = [Evidence(0, 5)]
    code = Suggestion("I10", 0.5, True, "a\x7fb", evidence, [Parent("I", 0.6, True)])
    sheet = Sheet(
        changes=[Change("I10", "denied", "removed", None, "Denied.", evidence)],
        questions=[Question("H26", "code", "Which?", ["H26.9"], evidence)],
        entries=[Entry("E11.9", "Diabetes", evidence)],
    )
    prediction = Prediction([code], [code], sheet)
    (line,) = lines.render([(Note("n1", TEXT), prediction)])
    assert line == json.dumps({"id": "n1", **asdict(prediction)}) + "\n"
