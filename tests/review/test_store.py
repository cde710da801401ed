"""Notes in, sheets out, and a patient's rights. None of it needs a model."""

import contextlib
import csv
import shutil
import sqlite3
import stat
from pathlib import Path

import pytest

from fedicd.corpus.notes import Mention, Note
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.review.sheet import Line
from fedicd.review.store.database import Database
from fedicd.review.store.sheets import Sheets
from fedicd.review.store.worklist import Filter, Worklist
from fedicd.review.watching import Watcher, latest_imports
from tests import consortium
from tests.review.serving import bytes_under, change, sheet_of, store
from tests.scenes import MARKER, fedicd, read_rows, succeed, write_rows

INPUTS = Path(__file__).parents[1] / "corpus" / "inputs"


def review(database, command, *arguments):
    return fedicd("review", command, *arguments, f"--state={database.folder}")


def exported(database, name, *options):
    out = database.folder.with_name(name)
    ended = review(database, "export", f"--out={out}", *options)
    assert ended.status == 0, ended.err
    return out


def table(path, delimiter=";"):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def ids(database):
    return [row["id"] for row in Worklist(database).page(Filter("all"), 0, 1000)]


def test_signed_sheets_leave_as_notes_and_drafts_and_reopened_ones_do_not(database):
    sheet = sheet_of("S72.141A", "I10", procedures=["0QS636Z"], marked={"I10": (10, 13)})
    numbers = [
        store(database, f"n{n}", f"p{n}", date="2026-03-01", service="COT") for n in range(4)
    ]
    for number, actions in zip(
        numbers, [["signed"], ["saved"], ["signed", "reopened"], []], strict=True
    ):
        for action in actions:
            change(database, number, sheet, action)

    out = exported(database, "signed.jsonl")

    expected = Note(
        "n0", "Varón con HTA.", ("I10", "S72.141A"), "p0", date="2026-03-01", service="COT",
        evidence=(Mention("I10", ((10, 13),)),), principal="S72.141A", procedures=("0QS636Z",),
    )  # fmt: skip
    assert list(read_notes(out)) == list(read_notes(database.folder)) == [expected]
    assert [row["EPISODIO"] for row in table(exported(database, "cmbd.csv"))] == ["n0"]
    assert {stat.S_IMODE(p.stat().st_mode) & 0o77 for p in (out, database.folder)} == {0}


@pytest.mark.parametrize("delimiter", ";,")
def test_the_cmbd_table_has_every_code_runs_no_formula_and_is_read_back(database, delimiter):
    many = [f"E66.{n}" for n in range(10)] + [f"I{n}" for n in range(10, 25)]
    sheet = sheet_of("J18.9", *many, procedures=["0QS636Z", "0016070"])
    sheet.diagnoses[0] = Line(code="J18.9", present="no")
    change(database, store(database, "0012", "0034", service="=1+1"), sheet)
    change(database, store(database, "n2"), sheet_of("I10", principal=None))

    out = exported(database, "cmbd.csv", *["--comma"] * (delimiter == ","))

    first, second = table(out, delimiter)
    assert out.read_bytes().startswith(b"\xef\xbb\xbf")
    assert [first[f"D{n}"] for n in range(1, 27)] == ["J18.9", *many]
    assert (first["POAD1"], first["SERVICIO"], first["FIRMADO_POR"]) == ("N", "'=1+1", "ana")
    assert (second["D1"], second["D2"]) == ("", "I10")
    texts = write_rows(
        out.with_name("texts.jsonl"), [{"episodio": i, "text": "x"} for i in ("0012", "n2")]
    )
    note, other = read_notes(Source(notes=texts, codes=out))
    assert (note.principal, len(note.codes), note.procedures) == (
        "J18.9",
        26,
        ("0016070", "0QS636Z"),
    )
    assert (other.principal, other.codes) == (None, ("I10",))


def test_an_export_replaces_only_an_unchanged_export(database):
    change(database, store(database, "n1"), sheet_of("I10"))
    out = exported(database, "notes.jsonl")
    assert read_rows(exported(database, "notes.jsonl", "--since=2999-01-01")) == []
    write_rows(out, [{"id": "mine", "text": "The hospital's own file"}])

    assert review(database, "export", f"--out={out}").status == 2
    assert read_rows(out)[0]["id"] == "mine"


def test_an_objector_is_filed_and_never_learnt_from(database, tmp_path):
    for patient in ("0012", "13"):
        change(database, store(database, f"n{patient}", patient), sheet_of("I10"))
    (listed := tmp_path / "objections.csv").write_text("nhc\n12\n")

    assert "own list: 1" in review(database, "opt-outs", f"--opt-out={listed}").out

    assert [note.id for note in read_notes(database.folder)] == ["n13"]
    assert [row["id"] for row in read_rows(exported(database, "a.jsonl"))] == ["n13"]
    assert len(table(exported(database, "a.csv"))) == 2
    review(database, "opt-outs", f"--opt-in={listed}")
    assert len(list(read_notes(database.folder))) == 2


@pytest.mark.slow
def test_site_init_binds_the_folder_and_the_sites_list_then_holds_here_or_nothing_leaves(
    database, tmp_path
):
    for patient in ("p1", "p2"):
        change(database, store(database, f"n-{patient}", patient), sheet_of("I10"))
    federation = consortium.write_federation(tmp_path, "abc")
    succeed("provision", "central", federation, f"--out={tmp_path / 'out'}")
    (listed := tmp_path / "objections.csv").write_text("patient\np1\n")

    consortium.init_site(tmp_path / "out/kits" / "a", database.folder, f"--opt-out={listed}")

    assert [row["id"] for row in read_rows(exported(database, "a.jsonl"))] == ["n-p2"]
    (tmp_path / "out/kits" / "a-state" / "opt-out.json").unlink()
    ended = review(database, "export", f"--out={tmp_path / 'b.jsonl'}")
    assert (ended.status, "cannot be read" in ended.err) == (2, True)
    assert not (tmp_path / "b.jsonl").exists()


def test_a_deleted_patient_leaves_no_byte_and_does_not_come_back(database, tmp_path):
    rows = [
        {"id": f"n{MARKER}", "patient": f"0{MARKER}", "text": f"Firma {MARKER}. " * 2000},
        {"id": "kept", "patient": "other", "text": "Varón con HTA."},
    ]
    export = write_rows(tmp_path / "notes.jsonl", rows)
    review(database, "import", export)
    change(database, 1, sheet_of("B20"))
    assert review(database, "delete-patient", f"0{MARKER}").status == 2
    assert f"Did you mean 0{MARKER}?" in review(database, "delete-patient", MARKER, "--yes").err
    assert MARKER.encode() in bytes_under(database.folder)

    assert review(database, "delete-patient", f"0{MARKER}", "--yes").status == 0

    assert [own for own in (MARKER, '"B20"') if own.encode() in bytes_under(database.folder)] == []
    assert "who were deleted: 1" in review(database, "import", export).err
    assert ids(database) == ["kept"]
    assert ",signed,1,," in review(database, "log").out


def test_a_backup_is_a_state_folder_with_every_sheet(database, tmp_path):
    change(database, store(database, "n1"), sheet_of("I10"))

    assert review(database, "backup", f"--out={tmp_path / 'copy'}").status == 0

    shutil.rmtree(database.folder)
    with contextlib.closing(Database(tmp_path / "copy")) as copy:
        assert Sheets(copy).history(1)[0]["user"] == "ana"
    assert [note.codes for note in read_notes(tmp_path / "copy")] == [("I10",)]


def test_a_later_version_a_damaged_file_and_a_wrong_folder_are_named(database, tmp_path):
    with contextlib.closing(sqlite3.connect(database.folder / "review.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "version 99" in review(database, "users").err
    database.close()
    (database.folder / "review.sqlite").write_bytes(b"not a database" * 100)
    assert "restore a backup" in review(database, "users").err
    assert "holds other files" in fedicd("review", "token", "a", f"--state={tmp_path}").err


def test_a_token_is_all_that_is_printed(tmp_path):
    ended = fedicd("review", "token", "historia", f"--state={tmp_path / 'new'}")

    assert (ended.status, len(ended.out), ended.out.strip().isalnum()) == (0, 65, True)
    assert "Made a new state folder" in ended.err


def test_a_folder_with_nothing_signed_says_so(database):
    store(database, "n1")
    with pytest.raises(InputError, match="has no signed sheet"):
        list(read_notes(database.folder))


@pytest.mark.parametrize("export", ["excel-es.csv", "altas.xlsx", "fhir", "folder"])
def test_any_export_fills_the_worklist_once(database, export):
    expected = [note.id for note in read_notes(INPUTS / export)]

    told = [review(database, "import", INPUTS / export).out for _ in range(2)]

    assert sorted(ids(database)) == sorted(expected)
    assert f"Already there: {len(expected)}" in told[1]
    assert Worklist(database).count(Filter("new")) == len(expected)


def test_a_file_with_a_late_fault_adds_nothing(database, tmp_path):
    rows = [{"id": f"n{n % 300}", "text": f"Texto {n}"} for n in range(301)]

    assert review(database, "import", write_rows(tmp_path / "n.jsonl", rows)).status == 2
    assert ids(database) == []


def test_coded_history_comes_in_for_training_and_is_not_filed_again(database):
    review(database, "import", INPUTS / "excel-es.csv")
    review(database, "import", INPUTS / "clean.csv", "--signed")

    coded = [note for note in read_notes(INPUTS / "clean.csv") if note.codes is not None]
    assert list(read_notes(database.folder)) == coded
    assert table(exported(database, "cmbd.csv")) == []


def test_a_watched_export_is_read_once_it_is_quiet_and_again_if_it_changes(database, tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    watcher, rows = (
        Watcher(database, folder, {}),
        [{"id": f"n{n}", "text": "HTA"} for n in range(3)],
    )
    write_rows(folder / "a.jsonl", rows[:1])
    write_rows(folder / "b.jsonl.part", rows[2:])
    (folder / "0012.txt").write_text("Varón con HTA.", "cp1252")
    (folder / "bad.jsonl").write_text('{"id": "n9", "text": "HTA"}\n{"id":')

    watcher.look(0)
    watcher.look(9)
    assert ids(database) == []
    write_rows(folder / "a.jsonl", rows[:2])
    watcher.look(10)
    assert ids(database) == ["0012"]
    watcher.look(20)

    assert (ids(database), Sheets(database).peek(1).text) == (
        ["0012", "n0", "n1"],
        "Varón con HTA.",
    )
    assert [row["file"] for row in latest_imports(database, 9) if row["failed"]] == ["bad.jsonl"]
    write_rows(folder / "bad.jsonl", rows[2:])
    for now in (21, 31, 41, 51):
        watcher.look(now)
    assert (ids(database)[-1], review(database, "log").out.count("imported")) == ("n2", 3)


def test_a_deleted_note_is_not_named_by_its_watched_file(database, tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    for name in (f"{MARKER}.txt", f"{MARKER}2.txt"):
        (folder / name).write_text("Varón con HTA.")
    watcher = Watcher(database, folder, {})
    for now in (0, 10):
        watcher.look(now)

    assert review(database, "delete-patient", MARKER, "--yes").status == 0

    for now in (20, 30):
        watcher.look(now)
    assert {row["file"] for row in latest_imports(database, 9)} == {"….txt", f"{MARKER}2.txt"}


def test_a_signed_note_without_a_patient_stops_no_job(database):
    for identifier, patient in (("n1", "p"), ("n2", None)):
        change(database, store(database, identifier, patient), sheet_of("I10"))

    assert [note.id for note in read_notes(database.folder)] == ["n1"]
    assert len(list(read_notes(Source(notes=database.folder, one_note_per_patient=True)))) == 2
