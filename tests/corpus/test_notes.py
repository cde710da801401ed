from collections import Counter

import pytest

from fedicd import InputError
from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.corpus.splits import Splitter, stated_splits
from fedicd.icd.diagnoses import DIAGNOSES
from tests.scenes import write_rows

GOOD = '{"id": "n1", "text": "Varón\u2028de 70", "codes": ["i10", "E119", "I10."], "patient": 7}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_notes_are_read_whatever_the_line_ends_and_byte_order_mark(tmp_path, encoding):
    path = tmp_path / "notes.jsonl"
    path.write_bytes(f'{GOOD}\r\n\r\n{{"ID": 2, "Text": ""}}'.encode(encoding))
    expected = [Note("n1", "Varón\u2028de 70", ("E11.9", "I10"), "7"), Note("2", "")]
    assert list(read_notes(path)) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"id": "n2", "text": "cut', "not a JSON object"),
        (b"[]", "not a JSON object"),
        (b'{"id": "n2", "text": "Var\xf3n"}', "not UTF-8"),
        (b'{"id": "n2", "text": "\\ud83d"}', "half of a character"),
        (b'{"text": "x"}', "`id` is missing"),
        (b'{"id": 1.5, "text": "x"}', "Export it as text"),
        (b'{"id": "n2", "text": 7}', "`text` is not a string"),
        (b'{"id": "n1", "text": "x"}', "also that of notes.jsonl line 1"),
        (b'{"id": "n2", "text": "x", "text": "y"}', "appears twice"),
        (b'{"id": "n2", "text": "x", "TEXT": "y"}', "appears twice"),
        (b'{"id": "n2", "text": "x", "split": "holdout"}', "not train, validation or test"),
    ],
)
def test_a_bad_line_is_named_with_its_remedy(tmp_path, line, message):
    path = tmp_path / "notes.jsonl"
    path.write_bytes(GOOD.encode() + b"\n" + line)
    with pytest.raises(InputError, match=f"notes.jsonl, line 2: .*{message}"):
        list(read_notes(path))


def test_a_note_does_not_show_in_a_traceback():
    assert "secreto" not in repr(Note("secreto", "secreto", patient="secreto"))


def rows(patients, notes_each):
    return [
        {"id": f"{p}-{n}", "text": "x", "codes": [], "patient": f"p{p}"}
        for n in range(notes_each)
        for p in range(patients)
    ]


def places(splitter, path):
    splits = splitter.coded_notes(read_notes(path), stated_splits([path]), DIAGNOSES)
    return {(note.patient, name) for name, notes in splits.items() for note in notes}


def test_a_patient_keeps_one_split_as_the_data_grows(tmp_path):
    splitter = Splitter(b"key", 0.1, 0.2)
    before = places(splitter, write_rows(tmp_path / "a", rows(500, 1)))
    after = places(splitter, write_rows(tmp_path / "b", rows(2000, 3)[::-1]))
    assert before < after
    assert len(after) == 2000
    shares = Counter(name for _, name in after)
    assert (shares["validation"], shares["test"]) == pytest.approx((200, 400), rel=0.2)
    assert places(Splitter(b"other", 0.1, 0.2), tmp_path / "a") != before
    assert all(name != "test" for _, name in places(Splitter(b"key", 0.1, 0), tmp_path / "b"))


def test_a_stated_split_holds_for_the_whole_patient_and_cannot_conflict(tmp_path):
    notes = rows(1, 3)
    notes[2]["split"] = "test"
    splitter = Splitter(b"key", 0.1, 0)
    assert places(splitter, write_rows(tmp_path / "a", notes)) == {("p0", "test")}
    notes[0]["split"] = "train"
    with pytest.raises(InputError, match="two splits"):
        places(splitter, write_rows(tmp_path / "a", notes))
