import csv
import io
import json
import os
import socket
import weakref
from dataclasses import replace

import numpy as np
import pytest

from fedicd import Coder
from fedicd.cli.pasted import LARGEST_NOTE_BYTES
from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Entry, Sheet
from fedicd.models.model import Model
from fedicd.models.suggestion import Prediction
from tests.corpus.exports import INPUTS, write
from tests.scenes import fedicd, read_rows, succeed, write_rows

NOTE = "Varón 🙂 con neumonía.\r\nPresenta fiebre."
NOTES = [{"id": "0012", "text": NOTE}, {"id": "n\x9b2\u2028", "text": "Nada."}]


@pytest.fixture(scope="module")
def loaded(trained):
    return Coder.load(trained.result)


@pytest.fixture
def coder(loaded, monkeypatch):
    """Every command gets this one, which spares loading it again."""
    monkeypatch.setattr(Coder, "load", lambda *_: loaded)
    return loaded


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_rows(tmp_path / "notes.jsonl", NOTES)


@pytest.fixture
def pipe(monkeypatch):
    return lambda content: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


def assert_refused(ended, message):
    assert (ended.status, message in ended.err) == (2, True), ended.err


def test_the_formats_agree_and_need_no_network(trained, source, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    for name in ("out.jsonl", "out.csv"):
        succeed("predict", trained.result, source, "--out", name, "--top=0")
    first, second = read_rows(tmp_path / "out.jsonl")
    assert (first["id"], second["id"], second["codes"]) == ("0012", NOTES[1]["id"], [])
    assert (second["procedures"], second["sheet"]["principal"]) == ([], None)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        *rows, last = csv.DictReader(file)
    assert [row["code"] for row in rows] == [entry["code"] for entry in first["codes"]]
    assert rows[0]["sheet_all"].split() == first["sheet"]["diagnoses"] != []
    (fever,) = (row for row in rows if row["code"] == "R50.9")
    assert NOTE[int(fever["start"]) : int(fever["end"])] == fever["evidence"] == "fiebre"
    assert (fever["id"], last["id"], last["code"]) == ("'0012", "n\\x9b2\u2028", "")


@pytest.mark.parametrize("name", ["out.jsonl", "out.CSV", "out.html"])
def test_output_is_private_and_replaces_only_earlier_suggestions(coder, source, tmp_path, name):
    out = tmp_path / name
    for _ in range(2):
        succeed("predict", "model", source, "--out", out)
    assert out.stat().st_mode & 0o777 == 0o600
    true_codes = '{"id": "n1", "codes": []}\n{"id": "n2", "codes": ["I10"]}\n'
    for content in (true_codes, source.read_text(), "id,code\n1,I10\n", "<!doctype html>"):
        out.write_text(content)
        assert_refused(fedicd("predict", "model", source, "--out", out), "Choose another")
        assert out.read_text() == content


def test_a_failure_halfway_leaves_the_earlier_suggestions(coder, source, tmp_path, monkeypatch):
    succeed("predict", "model", source, "--out=out.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    answers = [[Prediction([])]]
    monkeypatch.setattr(coder, "predictions", lambda *_: answers.pop())
    assert fedicd("predict", "model", source, "--out=out.csv").status == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.html"])
def test_notes_are_not_held_in_memory(coder, source, monkeypatch, name):
    alive, most = weakref.WeakSet(), []

    def read_texts(*_, **__):
        for number in range(20):
            alive.add(note := Note(str(number), "fiebre"))
            most.append(len(alive))
            yield note

    monkeypatch.setattr("fedicd.cli.coding.read_texts", read_texts)
    succeed("predict", "model", source, "--out", name)
    assert (len(most), max(most) <= 3) == (40, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["notes.jsonl"], "--out is missing"),
        (["notes.jsonl", "--out=out.xlsx"], ".jsonl, .csv or .html"),
        (["notes.jsonl", "--out=out.html", "--semicolon"], "is for CSV"),
        (["notes.jsonl", "--out=notes.jsonl"], "the file of notes itself"),
        (["notes.jsonl", "--out=pipe.csv"], "does not hold suggestions"),
        (["notes.jsonl", "--out=notes.jsonl/out.csv"], "Cannot create"),
        (["pipe.csv", "--out=out.csv"], "is not a plain file"),
        (["bad.jsonl", "--out=out.csv"], "line 3"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(source, tmp_path, arguments, message):
    os.mkfifo(tmp_path / "pipe.csv")
    (tmp_path / "bad.jsonl").write_bytes(source.read_bytes() + b"{\n")
    assert_refused(fedicd("predict", "no-model", *arguments), message)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_note_on_standard_input_prints_a_table(coder, pipe, source, tmp_path, encoding):
    pipe("Neumonía.".encode(encoding))
    ended = fedicd("predict", "model", "--top=3", "--out=out.jsonl")
    _, filed, _, header, best, _, last, _ = (line.split() for line in ended.out.splitlines())
    assert filed[:2] == ["principal", "J18.9"]
    assert header == ["Code", "Score", "Suggested", "Title", "Evidence"]
    assert (best[0], best[2], best[-1], last[2]) == ("J18.9", "yes", "Neumonía", "no")
    assert ("Windows-1252" in ended.err) == (encoding == "cp1252")
    assert read_rows(tmp_path / "out.jsonl")[0]["codes"][0]["evidence"] == [{"start": 0, "end": 8}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        (b"PK\x03\x04\0\0", "not plain text"),
        (b"\x81\x8d", "not plain text"),
        (json.dumps(NOTES[0]).encode(), "is JSON Lines"),
        pytest.param(b"a" * (LARGEST_NOTE_BYTES + 1), "too long", id="long"),
    ],
)
def test_standard_input_that_is_not_one_note_is_refused(pipe, content, message):
    pipe(content)
    assert_refused(fedicd("predict", "no-model", "-"), message)


def test_escapes_and_markup_stay_text_in_the_table(coder, pipe, monkeypatch):
    (fever,) = coder.predict(["Presenta fiebre."], top=1)[0]
    title = "[red]<script>\x1b]0;x\x07\r\nI10\x9b2J\u202e"
    span = replace(fever.evidence[0], start=0, end=10)
    hostile = replace(fever, description=title, evidence=[span])
    sheet = Sheet("R50.9", ["R50.9"], entries=[Entry("R50.9", title, [span])])
    monkeypatch.setattr(coder, "predictions", lambda *_: [Prediction([hostile], [], sheet)])
    pipe(b"\x1b[2J=cmd()")
    _, filed, _, _, row = succeed("predict", "model", "-").splitlines()
    assert filed.split()[2:] == row.split()[3:]
    assert row.split()[3:] == [r"[red]<script>\x1b]0;x\x07", r"I10\x9b2J\u202e", r"\x1b[2J=cmd()"]


def test_a_code_displaces_its_ancestor_which_stays_in_the_ranking(coder, pipe, monkeypatch):
    def logits(model, example):
        high = {"E11": 9, "E11.9": 8, "R50.9": 7}
        return np.array([high.get(model.head.codes[c], -9.0) for c in example.candidates])

    monkeypatch.setattr(Model, "logits", logits)
    text = "Diabetes mellitus tipo 2 y fiebre."
    pipe(text.encode())
    rows = [line.split() for line in succeed("predict", "model", "--top=3").splitlines()[-3:]]
    assert [row[0] for row in rows] == ["E11", "E11.9", "R50.9"]
    assert [rows[0][2:4], rows[1][2], rows[2][2]] == [["see", "E11.9"], "yes", "yes"]
    assert [each.code for each in coder.predict([text], top=0)[0]] == ["E11.9", "R50.9"]
    assert coder.evaluate([Note("n1", text, ("E11.9", "R50.9"))])["micro_f1"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "Neumonía.",
        "Informe\r\n\r\nVarón, 70 años, con neumonía.\r\nTos, fiebre, disnea.\r\n",
        "Paciente:\tX\nFecha:\t1/2/2024\nInforme:\tNeumonía\n",
        '"Me ahogo" dice; neumonía.\nFecha;Servicio;Hb\n1/2/2024;MIR;12\nAlta mañana.\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_text_file_is_one_note_as_it_is_in_a_folder(coder, pipe, tmp_path, text, encoding):
    note = write(tmp_path / "notes" / "0012.txt", text, encoding)
    pipe(text.encode())
    assert succeed("predict", "model", note) == succeed("predict", "model", "-")
    for given in (note, note.parent):
        succeed("predict", "model", given, "--out", tmp_path / f"{given.stem}.jsonl")
    assert read_rows(tmp_path / "0012.jsonl") == read_rows(tmp_path / "notes.jsonl")


def test_a_table_saved_as_text_is_still_a_table(coder, tmp_path):
    out = tmp_path / "out.jsonl"
    succeed("predict", "model", INPUTS / "unicode-text.txt", "--out", out)
    assert len(read_rows(out)) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("clave\tescrito\nn1\tTiene neumonía\nn2\tTiene fiebre\n", "no column of text"),
        ("n1\tIngresa hoy con una neumonía grave\nn2\tTiene fiebre\n", "no column of text"),
        ('id,text\nn1,Neumonía\nn2,"Fiebre y', "not closed"),
        ("text\nTiene neumonía\nTiene fiebre\n", "gives each note an id"),
        ("%PDF-1.7\n", "a PDF document"),
        (" \n", "holds no notes"),
    ],
)
def test_a_text_file_that_is_no_note_is_not_coded_as_one(tmp_path, content, message):
    given = write(tmp_path / "notes.txt", content)
    assert_refused(fedicd("predict", "no-model", given, "--out", tmp_path / "out.csv"), message)
