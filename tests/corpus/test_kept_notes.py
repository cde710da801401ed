"""Notes as hospitals keep them: in documents, in markup, over several rows and in parts."""

import datetime

import pytest

from fedicd import InputError
from tests.corpus.exports import TEXT, as_csv, codes, docx, pdf, read, write, write_parquet
from tests.scenes import write_rows

RTF = r"{\rtf1\ansi\ansicpg1252 Neumon\'eda\par Alta}"


def texts(path, **stated):
    return {note.id: note.text for note in read(path, **stated)[0]}


def test_a_folder_of_documents_gives_their_text_and_names_those_without_any(tmp_path):
    files = {
        "1.pdf": pdf("Neumonía"),
        "2.docx": docx("Neumonía", "Alta"),
        "2.pdf": pdf("Otra"),
        "3.doc": RTF,
        "4.html": "<p>Neumon&iacute;a<p>Alta",
        "5.pdf": pdf(""),
        "6.doc": b"\xd0\xcf\x11\xe0",
        "7.pdf": b"",
        "README.txt": "Sobre la carpeta",
        "~$2.docx": b"\0",
    }
    for name, content in files.items():
        write(tmp_path / name, content)
    assert texts(tmp_path) == {"1": "Neumonía"} | dict.fromkeys("234", "Neumonía\nAlta")
    told = read(tmp_path)[1]
    assert "no text, as scanned ones are: 1 (5.pdf)" in told
    assert all(f"({name})" in told for name in ("2.pdf", "6.doc", "7.pdf", "README.txt"))
    write(tmp_path / "8.docx", docx(" " * 20_000_000))
    with pytest.raises(InputError, match=r"8\.docx unpacks to more than 500 times"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (RTF, "Neumonía\nAlta"),
        ("<div>Neumon&iacute;a</div>\n<div>Alta</div>", "Neumonía\nAlta"),
        ("Con <b>fiebre</b>\nAlta<br>hoy", "Con fiebre\nAlta\nhoy"),
        ("Dx:<br>Sat <normal en <LUGAR>\nAlta", "Dx:\nSat <normal en <LUGAR>\nAlta"),
        ("<NOMBRE>: TA <120 y >80 &amp;", "<NOMBRE>: TA <120 y >80 &amp;"),
    ],
)
def test_markup_in_a_cell_is_read_as_its_text(tmp_path, cell, text):
    assert texts(write(tmp_path / "n.csv", as_csv([["id", "text"], [1, cell]]))) == {"1": text}


@pytest.mark.parametrize("name", ["LINE", "seq"])
def test_a_note_over_numbered_rows_is_joined_in_their_order(tmp_path, name):
    rows = [[1, 10, "Alta hoy", "I10"], [2, 1, TEXT, ""], [1, 2, "Con tos", "R05"]]
    path = write(tmp_path / "n.csv", as_csv([["note_id", name, "text", "code"], *rows]))
    assert texts(path) == {"1": "Con tos\nAlta hoy", "2": TEXT}
    assert codes(path) == {"1": "I10 R05", "2": None}
    write(path, as_csv([["note_id", name, "text", "code"], *rows, [1, 2, "Sin tos", ""]]))
    with pytest.raises(InputError, match=r"row 5: .* has the same"):
        read(path)


def test_a_note_cut_at_a_fixed_width_keeps_its_words_whole(tmp_path):
    text = "bronconeumonía " * 20 + "alta"
    rows = [[1, n, text[130 * n :][:130]] for n in range(3)]
    path = write(tmp_path / "n.csv", as_csv([["id", "line", "text"], *rows], quoting=1))
    assert texts(path) == {"1": text}


def test_parquet_parts_keep_their_folders_column_and_their_own_zones_date(tmp_path):
    midnight = datetime.datetime(2024, 3, 5, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    for number, split in enumerate(("test", "train")):
        write(tmp_path / f"split={split}" / "_SUCCESS", "")
        columns = {"id": [number], "text": [TEXT], "date": [midnight]}
        write_parquet(
            tmp_path / f"split={split}" / "0", dict([*columns.items()][:: 1 - 2 * number])
        )
    assert [(n.id, n.split, n.date) for n in read(tmp_path)[0]] == [
        ("0", "test", "2024-03-05"),
        ("1", "train", "2024-03-05"),
    ]
    write_parquet(tmp_path / "codes.parquet", {"id": [0], "code": ["I10"]})
    with pytest.raises(InputError, match="not parts of one table"):
        read(tmp_path)


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [[], ["", "episodio", "code"], ["", 1, "I10"], ["", None, "R05"], ["", None, "C61"]]:
        book.active.append([cell or None for cell in row])
    book.active.merge_cells("B3:B4")
    book.save(tmp_path / "codes.xlsx")
    notes = write(tmp_path / "n.csv", f"episodio,text\n1,{TEXT}\n")
    assert codes(notes, codes=tmp_path / "codes.xlsx") == {"1": "I10 R05"}


def test_a_null_text_is_left_out_and_counted_as_an_empty_cell_is(tmp_path):
    rows = [{"id": 1, "text": None, "codes": ["I10"]}, {"id": 2, "text": "a\x01b"}]
    notes, told = read(write_rows(tmp_path / "n.jsonl", rows))
    assert ([note.id for note in notes], "without text, and their codes: 1" in told) == (
        ["2"],
        True,
    )
