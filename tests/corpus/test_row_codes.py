"""What a row says beside its diagnoses: the principal, procedures, the edition and certainty."""

import pytest

from fedicd import InputError
from fedicd.corpus.reading import read_notes
from fedicd.corpus.writing import write_notes
from tests.corpus.exports import TEXT, read, write

CMBD = (
    "CEN_SAN;CIP SNS Recodificado;Número de registro anual;Fecha de Fin Contacto;CIE;"
    "Diagnóstico Principal;POA Diagnóstico Principal;Diagnóstico 2;Procedimiento 1\n"
    "28;p;1;05032024;10;J189;S;I10;0DTJ4ZZ\n28;p;2;05032015;9;V270;S;;7359\n"
)


def joined(folder, code_rows, notes="episodio,text\n1,…\n", **stated):
    path = write(folder / "notes.csv", notes.replace("…", TEXT))
    return read(path, codes=write(folder / "codes.csv", code_rows), **stated)


@pytest.mark.parametrize(
    ("code_rows", "principal"),
    [
        ("episodio,D2,D1\n1,I10,J189\n", "J18.9"),
        ("episodio,Diagnósticos secundarios,Diagnóstico principal\n1,I10,J189\n", "J18.9"),
        ("episodio,codes,principal\n1,I10 J189,J189\n", "J18.9"),
        ("episodio,DS1,DP\n1,I10,J189\n", "J18.9"),
        ("episodio,seq_num,icd_code\n1,2,I10\n1,1,J189\n", "J18.9"),
        ("episodio,rank,code\n1,1,I10\n1,0,J189\n", "J18.9"),
        ("episodio,seq_num,code,PRIMARY_DX_YN\n1,1,I10,N\n1,2,J189,Y\n", "J18.9"),
        ("episodio,code,principal\n1,I10,0\n1,J189,1\n", "J18.9"),
        ("episodio,ICD,Diagnoseart\n1,I10,ND\n1,J189,HD\n", "J18.9"),
        ("episodio,code,condition_status_concept_id\n1,I10,32908\n1,J189,32902\n", "J18.9"),
        ("episodio,dx0,dx1\n1,J189,I10\n", "J18.9"),
        ("episodio,diagnostico,diag1\n1,J189,I10\n", None),
        ("episodio,code,condition_status_concept_id\n1,I10,0\n1,J189,32908\n", None),
        ("episodio,code\n1,J189\n1,I10\n", None),
        ("episodio,codes\n1,J189 I10\n", None),
        ("episodio,seq_num,code\n1,1,I10\n1,1,J189\n", None),
        ("episodio,rank,code,score,suggested\n1,1,I10,1,true\n1,2,J189,1,true\n", None),
    ],
)
def test_the_principal_diagnosis_is_kept_where_the_export_says_which(
    tmp_path, code_rows, principal
):
    (note,), _ = joined(tmp_path, code_rows)
    assert (note.codes, note.principal) == (("I10", "J18.9"), principal)


def test_the_ministrys_export_gives_its_patient_date_principal_and_procedures(tmp_path):
    notes, told = joined(tmp_path, CMBD, "CEN_SAN;Número de registro anual;Texto\n28;1;…\n28;2;…\n")
    assert [(n.patient, n.date, n.codes, n.principal, n.procedures) for n in notes] == [
        ("p", "2024-03-05", ("I10", "J18.9"), "J18.9", ("0DTJ4ZZ",)),
        (None, None, None, None, None),
    ]
    assert "ICD-9 codes: 1" in told
    write_notes(tmp_path / "again.jsonl", notes)
    assert list(read_notes(tmp_path / "again.jsonl")) == notes


@pytest.mark.parametrize(
    "tables",
    [
        {
            "a/b/c/d/discharge.csv": "note_id,subject_id,hadm_id,text\nn,7,1,…\n",
            "e/diagnoses_icd.csv": "hadm_id,seq_num,icd_code,icd_version\n1,1,I10,10\n",
            "e/procedures_icd.csv": "hadm_id,icd_code,icd_version\n1,0016070,10\n2,0066,9\n",
            "LICENSE.txt": "Terms",
        },
        {
            "NOTE.csv": "note_id,person_id,note_text,visit_occurrence_id\nn,7,…,1\n",
            "CONDITION_OCCURRENCE.csv": "visit_occurrence_id,condition_source_value\n1,I10\n",
            "PROCEDURE_OCCURRENCE.csv": "visit_occurrence_id,procedure_source_value\n1,0016070\n",
        },
    ],
)
def test_a_known_layout_brings_its_procedures(tmp_path, tables):
    for name, content in tables.items():
        write(tmp_path / name, content.replace("…", TEXT))
    (note,), _ = read(tmp_path)
    assert (note.id, note.patient, note.codes, note.procedures) == (
        "n",
        "7",
        ("I10",),
        ("0016070",),
    )
    (tmp_path / next(iter(tables))).unlink()
    with pytest.raises(InputError, match=r"no table .* of notes"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("code_rows", "stated"),
    [
        ("episodio,x,code\n1,ICD-10,I10\n1,ICD-9-CM,V700\n", {}),
        ("episodio,code_type,code\n1,10,I10\n1,9,E871\n", {}),
        ("episodio,icd9,icd10\n1,V700,I10\n", {}),
        ("episodio,code\n1,4019 I10 V58.61\n", {}),
        ("episodio,code,estado\n1,I10,confirmado\n1,C61,descartado\n", {}),
        ("episodio,code,x\n1,I10,Final\n1,C61,Ruled out\n2,R05,NULL\n", {}),
        ("episodio,code,code_type\n1,I10,I10\n1,V700,I9\n", {}),
        ("episodio,code,is_icd10\n1,I10,1\n1,V700,0\n", {}),
        ("episodio,D1,D2,Sicherheit2,cod_servicio\n1,I10,C61,A,9\n", {}),
        ("episodio,code,condition_type_concept_id\n1,I10,32817\n1,C61,32840\n", {}),
        ("episodio,code,Ausschluss\n1,I10,\n1,C61,X\n", {}),
        ("episodio,ICD1,S1,ICD2,S2\n1,C61,A,I10,G\n2,C61,G,I10,V\n", {"system": "icd10gm"}),
        ("episodio,code,x\n1,I10,\n1,C61,A\n", {"columns": {"certainty": "x"}}),
    ],
)
def test_what_a_row_declares_to_be_icd9_or_excluded_is_no_code(tmp_path, code_rows, stated):
    (note,), told = joined(tmp_path, code_rows, **stated)
    assert (note.codes, "Left out" in told) == (("I10",), True)


@pytest.mark.parametrize("header", ["x", "certainty"])
def test_a_certainty_that_is_unclear_is_refused(tmp_path, header):
    rows = f"episodio,code,{header}\n1,I10,{'A' if header == 'x' else 'quizá'}\n"
    with pytest.raises(InputError, match="--column certainty="):
        joined(tmp_path, rows, system="icd10gm")


def test_a_named_column_may_be_in_either_file_and_none_means_in_neither(tmp_path):
    rows = "episodio,quien,servicio,code\n1,p,UCI,I10\n"
    (note,), _ = joined(tmp_path, rows, columns={"patient": "quien", "service": []})
    assert (note.patient, note.service) == ("p", None)
    with pytest.raises(InputError, match=r"patient=nadie names no column of .*notes.* nor .*codes"):
        joined(tmp_path, rows, columns={"patient": "nadie"})
