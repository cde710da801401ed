import datetime
import gzip
import json
import unicodedata
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedicd import InputError
from fedicd.corpus.notes import Mention, Note
from fedicd.corpus.reading import read_notes, read_texts
from fedicd.corpus.writing import write_notes
from fedicd.tables import limits
from tests.corpus.exports import TEXT, as_csv, codes, read, write, write_parquet, write_workbook
from tests.scenes import write_rows


@pytest.fixture
def table(tmp_path):
    return lambda content, encoding="utf-8": write(
        tmp_path / "notes.csv", content.replace("…", TEXT), encoding
    )


texts = st.text(
    st.sampled_from("ab ñó€\n\t,;|\"'=") | st.characters(categories=["L", "N", "P", "S"]),
    max_size=40,
).map(lambda text: unicodedata.normalize("NFC", f"Nota {text} fin"))
notes_lists = st.lists(
    st.builds(
        Note,
        id=st.from_regex(r"[0-9A-Z]{1,6}", fullmatch=True).map("0{}".format),
        text=texts,
        codes=st.none()
        | st.sets(st.sampled_from(["E11.9", "I10", "S72.001A"]), min_size=1).map(sorted).map(tuple),
        patient=st.none() | st.sampled_from(["007", "p 1", "Ñ2"]),
    ),
    min_size=1,
    max_size=5,
    unique_by=lambda note: note.id,
)


@given(notes_lists, st.data())
def test_notes_come_back_from_any_delimited_file(tmp_path_factory, notes, data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    header = choose(["id", "text", "codes", "patient"], ["Episodio", "INFORME", "CIE-10", "NHC"])
    joiner, delimiter = choose(*";,| "), choose(*";,|\t")
    rows = [header, *([n.id, n.text, joiner.join(n.codes or ()), n.patient or ""] for n in notes)]
    order = data.draw(st.permutations(range(4)))
    rows = choose([], [["Altas de enero"], ["Fecha", "2024"], []]) + [
        [r[n] for n in order] for r in rows
    ]
    content = as_csv(
        rows, delimiter=delimiter, quoting=choose(0, 1), lineterminator=choose("\n", "\r\n")
    )
    raw = (choose("", f"sep={delimiter}\n") + content).encode(
        choose("utf-8", "utf-8-sig", "utf-16")
    )
    path = write(tmp_path_factory.getbasetemp() / "any.csv", choose(bytes, gzip.compress)(raw))
    assert list(read_notes(path)) == notes


@settings(max_examples=20)
@given(notes_lists)
def test_notes_come_back_from_excel_parquet_and_json_lines(tmp_path_factory, notes):
    folder, names = tmp_path_factory.getbasetemp(), ["id", "text", "codes", "patient"]
    rows = [[n.id, n.text, " ".join(n.codes or ()), n.patient] for n in notes]
    write_notes(folder / "any.jsonl", notes)
    for path in (
        write_workbook(folder / "any.xlsx", {"Léeme": [["Altas"]], "Datos": [names, *rows]}),
        write_parquet(folder / "any.parquet", {f: [getattr(n, f) for n in notes] for f in names}),
        folder / "any.jsonl",
    ):
        assert list(read_notes(path)) == notes


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, data):
    from tests.corpus.exports import INPUTS

    name = data.draw(
        st.sampled_from(
            [
                "excel-es.csv",
                "expected.jsonl",
                "altas.xlsx",
                "unicode-text.txt",
                "fhir/DocumentReference.ndjson",
                "mimic/discharge.csv.gz",
            ]
        )
    )
    content = (INPUTS / name).read_bytes()
    start = data.draw(st.integers(0, len(content)))
    end = start + data.draw(st.integers(0, 30) | st.just(len(content)))
    damage = data.draw(
        st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b";", b"null", b"[1]"])
    )
    path = tmp_path_factory.getbasetemp() / name.replace("/", "-")
    try:
        notes = list(read_notes(write(path, content[:start] + damage + content[end:])))
    except InputError as error:
        message = str(error)
    else:
        message = None
    assert path.name in message if message else all(note.id for note in notes)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("ID_INFORME;TEXTO_INFORME;DIAG1;DIAG2;PROC1;POA_01\n1;…;I10;-;B2111ZZ;S\n", {"1": "I10"}),
        ("Nº episodio,Informe de alta,C1,C2,C3\n1,…,I10,e119\n", {"1": "E11.9 I10"}),
        ("id|Historia clínica|Diagnóstico|CIE10\n1|…|Hipertensión|I10\n", {"1": "I10"}),
        (
            "Informe,Texto,Diag. principal,Diagnósticos secundarios\n1,…,I10,E11.9\n",
            {"1": "E11.9 I10"},
        ),
        ("id,text,label\n1,…,I10\n", {"1": "I10"}),
        (
            "id,text,codes\n1,…,[]\n2,…,\n3,…,0016070\n4,…,I10",
            {"1": (), "2": None, "3": None, "4": "I10"},
        ),
        ("id,text,code\n1,…,I10\n1,…,E11.9\n2,…,I10\n", {"1": "E11.9 I10", "2": "I10"}),
        ('id,text,codes\n"=""007""",…,I10\n12.0,…,I10\n', {"007": "I10", "12": "I10"}),
        (
            "id,text,codes\n1,…,4019;V27.0\n2,…,V27.0;I10\n3,…,I10",
            {"1": None, "2": "I10 V27.0", "3": "I10"},
        ),
        ("NHC;Fecha;Texto;D1\n7;2024-03-05;…;I10\n", {"7-2024-03-05": "I10"}),
        ("Fall;Text;ICD;Diagnosesicherheit\n1;…;I26.9;A\n2;…;I10;G\n", {"1": (), "2": "I10"}),
    ],
)
def test_columns_are_found_by_their_names(table, content, expected):
    system = "icd10gm" if "Fall" in content else "icd10cm"
    assert codes(table(content), system=system) == expected


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (
            "id,Informe,Evolutivo\n1,…,…\n",
            "Informe, Evolutivo.*--column text=",
            {"columns": {"text": ["Informe", "Evolutivo"]}},
        ),
        ("id,campo\n1,…\n", "--column text=campo", {"columns": {"text": "campo"}}),
        ("1,…\n", "--column text=2", {"columns": {"text": 2, "id": 1}}),
        ("text,codes\n…,I10\n", "--column 'id=#'", {"columns": {"id": "#"}}),
        ("id,text,x\n1,…,E11.9\n", "--column codes=x", {"columns": {"codes": "x"}}),
        ("id,text,codes\n1,…,HTA\n", "not ICD-10.*--column codes= ", {"columns": {"codes": []}}),
        ("id,text,codes\n1,…,J18.9 A\n", "row 2.*--system icd10gm", {"system": "icd10gm"}),
        ("id^text\n1^…\n", "--delimiter", {"delimiter": "^"}),
        ('id\ttext\n1\t"Dolor" leve\n', "row 2.*--no-quotes", {"quotes": False}),
        ("id,text,date\n1,…,12/31/2024\n", "row 2.*--month-first", {"month_first": True}),
        (
            "NHC,id,text\n7,1,…\n8,1,otra\n",
            "'1'.*--column id=",
            {"columns": {"id": ["NHC", "id"]}},
        ),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(table, content, message, remedy):
    with pytest.raises(InputError, match=message):
        read(table(content))
    assert read(table(content), **remedy)[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text,codes\n1,Fiebre, tos,R50.9\n", "row 2: this has 4 cells and the header 3"),
        ("id,text,codes\n1,Fiebre\ny tos,R50.9\n", "row 2: this has 2 cells"),
        ("id,text\n1,Fiebre\ny tos\n2,Disnea\n", "row 3: this has 1 cells"),
        (
            'id,text\n1,"Fiebre\ny tos"\n2,"Disn',
            r"row 3 \(line 4\): a quotation mark is not closed",
        ),
        ("id,text\n,…\n", "row 2: `id` is missing"),
        ("id;text\n1,23457E+11;…\n", "row 2.*spreadsheet has rounded"),
        ("id,text,codes\n1,…,I10\n2,…,2.70E+09\n", "row 3.*Export the file again"),
        ("id,text,codes\n1,…,V270;4019\n2,…,E8490;25000\n", "ICD-9"),
        ("id,text\n", "holds no notes"),
        ("", "holds no notes"),
        ('[{"id": 1, "text": "x"}]', "one JSON array"),
        ("<html><table>", "HTML"),
        ("%PDF-1.7", "PDF"),
    ],
)
def test_a_broken_file_is_refused_at_its_row(table, content, message):
    with pytest.raises(InputError, match=message):
        read(table(content))


def test_all_that_is_left_out_is_counted_with_its_rows(table):
    notes, told = read(
        table(
            "id,text,codes,date\n1,…,I10 8000/3,31/12/2024\n2,,I10,\nid,text,codes,date\n"
            "3,…,I10;HTA;0016070,ayer\n1,…,I10 8000/3,31/12/2024\n4,…,,05/03/24\n(5 rows)\n"
        )
    )
    assert [(note.id, note.date) for note in notes] == [
        ("1", "2024-12-31"),
        ("3", None),
        ("4", "2024-03-05"),
    ]
    for line in (
        "morphology codes: 2 (notes.csv row 2, notes.csv row 6)",
        "rows without text, and their codes: 1 (notes.csv row 3)",
        "repeats of the header: 1 (notes.csv row 4)",
        "entries that are not codes: 1 (notes.csv row 5)",
        "procedure codes: 1 (notes.csv row 5)",
        "dates that cannot be read: 1 (notes.csv row 5)",
        "rows that repeat an earlier one: 1 (notes.csv row 6)",
        "--month-first changes: 1 (notes.csv row 7)",
        "only pretraining uses: 1 (notes.csv row 7)",
        "stray lines below the table: 1 (notes.csv row 8)",
    ):
        assert line in told


@pytest.mark.parametrize(
    "written",
    ["2024-03-25T10:30:00+01:00", "25/03/2024 10:30", "25.3.24", "25032024 1030", "20240325",
     "45376", "25-MAR-24", "25 de marzo de 2024", "March 25, 2024"],
)  # fmt: skip
def test_dates_are_read_in_each_usual_form(table, written):
    notes, told = read(table(f"id;text;fecha;nhc\n1;…;{written};#N/A\n"))
    assert (notes, told) == ([Note("1", TEXT, date="2024-03-25")], "")


def test_the_encoding_is_told_when_guessed_and_refused_when_mixed(tmp_path, table):
    late = "id,text\n" + "".join(f"{n},plain\n" for n in range(9000)) + "x,…\n"
    notes, told = read(table(late, "cp1252"))
    assert (notes[-1].text, "Windows-1252" in told) == (TEXT, True)
    unmarked = table("id,text\n1,…\n", "utf-16-le")
    with pytest.raises(InputError, match=r"UTF-16 without a byte order mark.*--encoding"):
        read(unmarked)
    assert read(unmarked, encoding="utf-16-le") == ([Note("1", TEXT)], "")
    assert read(table("id,text\n1,…\n", "cp850"), encoding="cp850") == ([Note("1", TEXT)], "")
    for first, second in (("utf-8", "cp1252"), ("cp1252", "utf-8")):
        mixed = f"id,text\n1,{TEXT}\n".encode(first) + f"2,{TEXT}\n".encode(second)
        with pytest.raises(InputError, match=r"line 3.*mixes encodings"):
            read(write(tmp_path / "mixed.csv", mixed))


def test_typed_cells_are_read_as_their_user_sees_them(tmp_path):
    day = datetime.datetime(2024, 3, 5, 10, 30)
    expected = [Note("12", TEXT, ("I10",), "7", date="2024-03-05")]
    header = ["id", "text", "codes", "patient", "date"]
    book = write_workbook(tmp_path / "misnamed.csv", {"A": [header, [12, TEXT, "I10", 7.0, day]]})
    assert read(book) == (expected, "")
    columns = dict(zip(header, [[12], [TEXT.encode()], [["i10"]], [7.0], [day]], strict=True))
    assert read(write_parquet(tmp_path / "notes.parquet", columns)) == (expected, "")
    for damaged in (day, 2.7e9):
        write_workbook(tmp_path / "bad.xlsx", {"A": [[], ["", *header], ["", 12, TEXT, damaged]]})
        with pytest.raises(InputError, match=r"row 3.*spreadsheet"):
            read(tmp_path / "bad.xlsx")


def test_of_two_sheets_of_notes_neither_is_chosen_silently(tmp_path):
    sheets = {month: [["id", "texto"], [month, TEXT]] for month in ("Enero", "Febrero")}
    book = write_workbook(tmp_path / "notes.xlsx", sheets)
    with pytest.raises(InputError, match=r"'Enero', 'Febrero'.*--sheet"):
        read(book)
    assert codes(book, sheet="Febrero") == {"Febrero": None}


def test_a_field_that_first_appears_late_in_json_lines_is_read(tmp_path):
    rows = [{"id": n, "text": "x"} for n in range(300)]
    rows.append({"id": "z", "text": "x", "codes": "I10; E11.9", "patient_id": "p"})
    assert read(write_rows(tmp_path / "n.jsonl", rows))[0][-1] == Note(
        "z", "x", ("E11.9", "I10"), "p"
    )


def test_evidence_follows_its_words_and_predictions_get_the_text_as_given(tmp_path):
    text = unicodedata.normalize("NFD", "Varón con neumonía")
    evidence = [
        {"code": "j189", "spans": [[11, 20]]},
        {"code": "I10", "spans": [[0, 2]]},
        {"code": "J18.9", "spans": [[11, 99]]},
        {"code": "J18.9", "spans": "all"},
    ]
    row = {"id": "1", "text": text, "codes": ["J18.9"], "evidence": evidence}
    (note,), told = read(path := write_rows(tmp_path / "notes.jsonl", [row]))
    assert (note.evidence, note.text[10:18]) == ((Mention("J18.9", ((10, 18),)),), "neumonía")
    assert told.count("Left out evidence") == 3
    assert [note.text for note in read_texts(path)] == [text]
    assert [
        n.text for n in read_texts(write(tmp_path / "a.csv", 'id,text,codes\n1," a\r\nb",4019'))
    ] == [" a\r\nb"]


def test_a_long_note_is_read_and_one_past_a_limit_is_refused(tmp_path, table):
    assert len(read(table(f"id,text\n1,{'a' * 2_000_000}\n"))[0][0].text) == 2_000_000
    long = "a" * (limits.NOTE_CHARACTERS + 1)
    many = " ".join(f"A{n // 100:02}.{n % 100}" for n in range(limits.CODES_OF_A_NOTE + 1))
    for path, message in (
        (write(tmp_path / "a.csv", f"id,text\n1,{long}\n"), "row 2.*5,000,000 characters"),
        (write(tmp_path / "a.jsonl", json.dumps({"id": 1, "text": long})), "line 1.*5,000,000"),
        (write(tmp_path / "b.jsonl", "{" + " " * limits.LINE_BYTES), "line 1.*5,000,000"),
        (write(tmp_path / "notes" / "a.txt", long).parent, "a.txt.*5,000,000"),
        (write(tmp_path / "b.csv", f"id,text,codes\n1,a,{many}\n"), "row 2.*1,000 codes"),
    ):
        with pytest.raises(InputError, match=message):
            read(path)


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(tmp_path):
    bomb = gzip.compress(b"id,text\n1,a\n") + 2000 * gzip.compress(b"1,a\n" * 1_000_000)
    with pytest.raises(InputError, match="500 times its size"):
        read(write(tmp_path / "notes.csv.gz", bomb))
    book = write_workbook(tmp_path / "notes.xlsx", {"A": [["id", "text"], [1, TEXT]]})
    with zipfile.ZipFile(book) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    far = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    for ending, message in (
        (far, "30,000,000 cells"),
        (b" " * 10**8 + b"</sheetData>", "500 times"),
    ):
        with zipfile.ZipFile(book, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(
                    name, content.replace(b"</sheetData>", ending) if name == sheet else content
                )
        with pytest.raises(InputError, match=message):
            read(book)
