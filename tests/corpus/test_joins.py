import shutil

import pytest

from fedicd import InputError
from fedicd.corpus.notes import Mention, Note
from tests.corpus.exports import INPUTS, TEXT, codes, read, write, write_workbook


@pytest.fixture
def pair(tmp_path):
    def files(notes, code_rows):
        notes = write(tmp_path / "notes.csv", notes.replace("…", TEXT))
        return {"path": notes, "codes": write(tmp_path / "codes.csv", code_rows)}

    return files


@pytest.mark.parametrize(
    ("notes", "code_rows"),
    [
        ("id,text\na,…\nb,…\n", "a,I10\nb,R50.9\na,e119\n"),
        ("id,text\na,…\nb,…\n", "a;1;I10\nb;1;R50,9\na;2;E11,9\n"),
        ("id,text\na,…\nb,…\n", "b,R50.9\na,I10,E11.9\n"),
        ("id,text\na,…\nb,…\n", "b,R50,9\na,I10\na,E11,9\n"),
        ("id,text\na,…\nb,…\n", "I10\ta\nE11.9\ta\nR50.9\tb\n"),
        ("id,text\na,…\nb,…\n", "a I10 E11.9\nb R50.9\n"),
        (
            "id,text\na,…\nb,…\n",
            "id,episodio,codigo,descripcion\n1,a,I10,HTA\n2,a,E11.9,DM\n3,b,R50.9,F\n",
        ),
        ("id,text\na,…\nb,…\n", "id,note_id,code\n1,a,I10\n2,a,E11.9\n3,b,R50.9\n"),
        (
            "id,pat_id,cita_id,text\na,7,1,…\nb,7,2,…\n",
            "pat_id,cita_id,dx\n7,2,R509\n7,1,I10 E119\n",
        ),
        ("id,hadm_id,stay_id,text\na,2,1,…\nb,1,2,…\n", "stay_id,dx\n2,R509\n1,I10 E119\n"),
        ("note_id,visit,text\na,1,…\nb,1,…\n", "note_id,visit,dx\nb,1,R509\na,1,I10 E119\n"),
        (
            "id,nhc,cod_sala,fecha,text\na,7,1,2024-01-01,…\nb,7,1,2024-02-01,…\n",
            "nhc,cod_sala,fecha,dx\n7,1,2024-02-01,R509\n7,1,2024-01-01,I10 E119\n",
        ),
        (
            "id,centro,episodio,text\na,1,1,…\nb,2,1,…\n",
            "CENTRO;EPISODIO;D1;D2\n2;1;R50.9;-\n1;1.0;I10;E11.9\n",
        ),
        (
            "id,nhc,episodio,text\na,7,1,…\nb,8,1,…\n",
            "HISTORIA;EPISODIO;D1;D2\n8;1;R50.9;\n7;1;I10;E11.9\n",
        ),
        (
            "id,nhc,fecha,text\na,7,2024-03-05,…\nb,7,2024-04-01,…\n",
            "HISTORIA;FECALT;D1;D2\n7;05032024;I10;E11.9\n7;01042024;R50.9;\n",
        ),
    ],
)
def test_a_second_file_joins_on_what_both_have(pair, notes, code_rows):
    assert codes(**pair(notes, code_rows)) == {"a": "E11.9 I10", "b": "R50.9"}


def test_what_does_not_join_is_counted_and_the_patient_comes_with_the_codes(pair):
    notes, told = read(
        **pair("episodio,text\n1,…\n2,…\n", "episodio,nhc,D1,D2\n1,p,I10,\n3,q,I10,R05\n")
    )
    assert notes == [Note("1", TEXT, ("I10",), "p", principal="I10"), Note("2", TEXT)]
    assert "codes without a note: 2 (codes.csv row 3)" in told
    assert "only pretraining uses: 1 (notes.csv row 3)" in told


@pytest.mark.parametrize(
    ("notes", "code_rows", "message"),
    [
        ("id,text\n0012,…\n1000,…\n", "id,code\n12,I10\n1000,I10\n", "leading zeros"),
        ("id,text\n12,…\n1000,…\n", "id,code\n0012,I10\n1000,I10\n", "leading zeros"),
        ("id,text\n1,…\n", "id,code\n2,I10\n", "No code.*--column key="),
        ("id,nhc,text\n1,7,…\n", "nhc,code\n7,I10\n", "share no column.*--column key="),
        ("id,text\n1,…\n", "1\t4019\n", "ICD-9"),
        ("id,text\n1,…\n", "id,icd_code,icd_version\n1,V270,9\n", "only ICD-9"),
        ("episodio,text\n1,…\n", "nhc,episodio,D1\n7,1,I10\n8,1,R05\n", "row 3.*another nhc"),
        ("id,text\n1,…\n2,…\n", "id,nota_fk,code\n1,2,I10\n2,1,R05\n", "key=id:nota_fk"),
        ("note_id,text\n1,…\n2,…\n", "episodio,code\n2,I10\n1,R05\n", "key=note_id:episodio"),
        ("id,cita,text\n1,8,…\n2,9,…\n", "episodio,code\n9,I10\n8,R05\n", "key=cita:episodio"),
        ("nhc,acto,text\n7,1,…\n", "nhc,acto,code\n7,2,I10\n", "key=acto"),
        ("nhc,text\n7,…\n", "nhc,fecha,code\n7,2019,I10\n7,2024,R05\n", "another nhc, fecha"),
        ("id,text\n1,…\n", "CUENTA,PUESTO,VALOR\n1,1,I10\n", "share no column"),
        ("hadm_id,text\n1,…\n", "stay_id,code\n1,I10\n", "key=hadm_id:stay_id"),
        ("id,acto_id,text\n1,2,…\n", "id,acto_id,code\n1,2,I10\n", "key=acto_id"),
        (
            "nhc,fecha,text\n7,2024-01-01,…\n7,2024-02-01,…\n",
            "nhc,code\n7,I10\n",
            "share no column|has another note",
        ),
        ("nhc,text\n7,…\n", "nhc,episodio,code\n7,1,I10\n7,2,R05\n", "another nhc, episodio"),
        ("id,text\n1,…\n", "id,x,y z\n1,I10,R05\n", "--column codes=x --column 'codes=y z'"),
        ("id,text\n1,…\n", "id,edad\n1,70\n", "no column of codes"),
    ],
)
def test_a_doubtful_join_is_refused(pair, notes, code_rows, message):
    with pytest.raises(InputError, match=message):
        read(**pair(notes, code_rows))


def test_a_composite_key_is_found_and_keeps_the_patient(pair):
    files = pair("centro,episodio,text\nA,1,…\nB,1,…\n", "centro,episodio,D1\nB,1,R05\nA,1,I10\n")
    assert codes(**files) == {"A-1": "I10", "B-1": "R05"}
    stays = "nhc,fecing,fecalt,D1\n7,15012024,20012024,R05\n7,20012024,25012024,I10\n"
    files = pair("nhc,fecha ingreso,text\n7,20/01/2024,…\n", stays)
    (note,), _ = read(**files, columns={"id": ["nhc", "fecha ingreso"]})
    assert (note.patient, note.codes) == ("7", ("I10",))


def test_columns_that_look_useful_are_not_ignored_in_silence(pair):
    _, told = read(**pair("id,text,otro\n1,…,…\n", "id,D1,causa\n1,I10,W19XXXA\n"))
    assert "--column text=text --column text=otro" in told
    assert "--column codes=D1 --column codes=causa" in told


def test_the_key_can_be_named_and_both_tables_can_share_a_workbook(tmp_path, pair):
    files = pair("id,a,text\n1,x,…\n", "b,dx\nx,I10\n")
    assert codes(**files, columns={"key": "a:b"}) == {"1": "I10"}
    sheets = {"Notas": [["Episodio", "Texto"], [1, TEXT]], "CMBD": [["Episodio", "D1"], [1, "I10"]]}
    book = write_workbook(tmp_path / "altas.xlsx", sheets)
    assert codes(book, codes=book) == {"1": "I10"}


def test_codiesps_folder_brings_its_codes_and_evidence(tmp_path):
    write(tmp_path / "text_files" / "S1.txt", f"{TEXT}\n\n")
    write(tmp_path / "text_files" / "._S1.txt", b"\0\5")
    write(tmp_path / "text_files" / "S2.pdf", "%PDF")
    write(tmp_path / "text_files_en" / "S1.txt", "A man")
    write(tmp_path / "trainD.tsv", "S1\ti10\nS1\te11.9\n")
    write(tmp_path / "trainP.tsv", "S1\tbw40\n")
    spans = 'S1\tPROCEDIMIENTO\tbw40\t"eco\t0 5\nS1\tDIAGNOSTICO\te11.9\tdiabetes 2\t27 35;41 42\n'
    write(tmp_path / "trainX.tsv", spans + "S1\tPROCEDIMIENTO\tbw40\tvarón\t1 6\n")
    (note,), told = read(tmp_path)
    evidence = (Mention("E11.9", ((27, 35), (41, 42))), Mention("BW40", ((0, 5),)))
    found = {"evidence": evidence, "procedures": ("BW40",)}
    assert note == Note("S1", f"{TEXT}\n\n", ("E11.9", "I10"), **found)
    assert "damaged or have a password: 1 (S2.pdf)" in told
    assert "evidence whose offsets miss its words: 1" in told
    (alone,), _ = read(tmp_path / "text_files", codes=tmp_path / "trainX.tsv")
    assert (alone.codes, alone.evidence) == (("E11.9",), evidence)


def test_mimics_folder_is_split_by_subject(tmp_path):
    for part, name in (("note", "discharge.csv.gz"), ("hosp", "diagnoses_icd.csv.gz")):
        (tmp_path / part).mkdir()
        shutil.copy(INPUTS / "mimic" / name, tmp_path / part)
    notes, _ = read(tmp_path)
    assert [(note.patient, len(note.codes)) for note in notes] == [
        ("1", 3),
        ("2", 1),
        ("3", 2),
        ("1", 2),
    ]


@pytest.mark.parametrize(
    ("text", "written", "spans"),
    [
        ("x\r\n" * 40 + "Sin fiebre; hoy fiebre", "96 102", [(136, 142)]),
        ("á" * 12 + " fiebre, no fiebre", "25 31", [(13, 19)]),
        ("Con fiebre", "0 6", [(4, 10)]),
        ("Sin fiebre; hoy fiebre", "0 6", []),
    ],
)
def test_evidence_is_moved_to_its_words_only_where_that_is_sure(tmp_path, text, written, spans):
    write(tmp_path / "text_files" / "n.txt", text)
    write(tmp_path / "trainX.tsv", f"n\tDIAGNOSTICO\tr50.9\tfiebre\t{written}\n")
    (note,), _ = read(tmp_path)
    assert [span for mention in note.evidence for span in mention.spans] == spans
