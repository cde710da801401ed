import json
import shutil

import pytest

from tests.corpus.exports import INPUTS, TEXT, as_csv, write
from tests.scenes import fedicd, read_rows, small_catalogue, succeed


@pytest.mark.parametrize(
    "case", json.loads((INPUTS / "cases.json").read_text()), ids=lambda case: case["args"][0]
)
def test_each_kind_of_export_gives_the_same_notes_or_its_refusal(tmp_path, monkeypatch, case):
    monkeypatch.chdir(INPUTS)
    ended = fedicd("data", "convert", *case["args"], "--out", tmp_path / "out.jsonl")
    if "refusal" in case:
        assert (ended.status, case["refusal"] in ended.err) == (2, True)
        assert not list(tmp_path.iterdir())
    else:
        rows = read_rows(tmp_path / "out.jsonl")
        kept = [{name: row[name] for name in ("id", "text", "codes")} for row in rows]
        assert kept == read_rows(INPUTS / case["expected"])


def test_convert_never_writes_over_what_it_reads(tmp_path):
    notes = shutil.copy(INPUTS / "expected.jsonl", tmp_path)
    ended = fedicd("data", "convert", notes, "--out", notes)
    assert (ended.status, "among the files to read" in ended.err) == (2, True)


ROWS = [
    ["id", "text", "codes", "patient", "split", "service"],
    ["1", TEXT, "I10 E11.99", "p1", "train", "\x1b[2Jcardio"],
    ["2", TEXT.upper() + " ", "I10", "p2", "test", ""],
    ["3", "Fiebre", "R50.9 8000/3", "p1", "train", ""],
    ["4", "fiebre", "R50.9", "p1", "train", ""],
    ["5", "Tos", "", "", "validation", ""],
]


def test_check_counts_what_there_is_and_what_is_doubtful(tmp_path):
    path = write(tmp_path / "n.csv", as_csv(ROWS))
    found = json.loads(succeed("data", "check", path, "--json"))
    assert [found[n] for n in ("notes", "coded_notes", "patients", "distinct_codes")] == [
        5,
        4,
        2,
        3,
    ]
    assert found["words"] == {"least": 1, "median": 1, "most": 10}
    assert found["splits"] == {"train": 3, "validation": 1, "test": 1}
    assert found["duplicates"] == {
        "repeated": {"count": 2, "places": ["n.csv row 2", "n.csv row 4"]},
        "conflicting": {"count": 1, "places": ["n.csv row 2"]},
        "straddling": {"count": 1, "places": ["n.csv row 2"]},
    }
    shown = succeed("data", "check", path)
    for line in ("morphology codes: 1 (n.csv row 4)", "(E11.99 in n.csv row 2)", "name no patient"):
        assert line in shown
    assert "\x1b" not in shown
    assert "Varón" not in shown


def test_saved_flags_serve_every_later_command_from_any_folder(tmp_path, monkeypatch):
    write(tmp_path / "in" / "n.csv", f"clave^campo\n1^{TEXT}\n")
    write(tmp_path / "in" / "c.csv", "1,I10X\n")
    monkeypatch.chdir(tmp_path / "in")
    flags = ["--delimiter=^", "--column=id=clave", "--column=text=campo", "--system=icd10who"]
    succeed("data", "check", "n.csv", "--codes=c.csv", *flags, "--save=../altas.yaml")
    monkeypatch.chdir(tmp_path)
    succeed("data", "convert", "altas.yaml", "--out=n.jsonl")
    assert read_rows(tmp_path / "n.jsonl") == [{"id": "1", "text": TEXT, "codes": ["I10"]}]
    write(tmp_path / "policy.yaml", "min_sites: 3\n")
    assert fedicd("data", "check", "altas.yaml", "--save=policy.yaml").status == 2
    assert (tmp_path / "policy.yaml").read_text() == "min_sites: 3\n"


def test_titles_in_another_language_need_a_multilingual_encoder(tmp_path, notes, encoder):
    def warns(*flags):
        return "The notes are in Spanish" in succeed("data", "check", notes["a"], *flags)

    spanish = [(f"A0{n}", "Otras infecciones del intestino") for n in range(9)]
    titles = write(tmp_path / "titles.csv", as_csv(spanish))
    wide = shutil.copytree(encoder.folder, tmp_path / "wide") / "config.json"
    wide.write_text(json.dumps(json.loads(wide.read_text()) | {"vocab_size": 119_547}))
    assert warns("--encoder", encoder.folder)
    assert warns("--encoder=none")
    assert not warns("--encoder=none", "--titles", titles)
    assert not warns("--encoder", wide.parent)


@pytest.mark.slow
def test_exports_train_predict_and_evaluate_as_json_lines_do(tmp_path, few_notes):
    flags = []
    for site, path in few_notes.items():
        rows = read_rows(path)
        texts = [
            ["Episodio", "NHC", "Informe"],
            *([r["id"], r["patient"], r["text"]] for r in rows),
        ]
        code_rows = [[row["id"], code.replace(".", "")] for row in rows for code in row["codes"]]
        write(tmp_path / f"{site}.csv", as_csv(texts, delimiter=";"), "cp1252")
        write(tmp_path / f"{site}.tsv", as_csv(code_rows, delimiter="\t"))
        flags += [f"--site={site}={tmp_path / site}.csv", f"--codes={site}={tmp_path / site}.tsv"]
    job = ["simulate", "icd-head", "--engine=inprocess", "--set=encoder=none", "--set=rounds=1"]
    with small_catalogue():
        shown = succeed(*job, *flags, "--out", tmp_path / "csv")
        succeed(
            *job, *(f"--site={s}={p}" for s, p in few_notes.items()), "--out", tmp_path / "jsonl"
        )
    assert "a: a.csv is not UTF-8" in shown
    assert "Warning: The notes are in Spanish, the codes' titles are in English" in shown
    model, other = (tmp_path / run / "model" for run in ("csv", "jsonl"))
    assert (model / "head.safetensors").read_bytes() == (other / "head.safetensors").read_bytes()

    exported = [tmp_path / "a.csv", "--codes", tmp_path / "a.tsv"]
    assert succeed("evaluate", model, *exported) == succeed("evaluate", model, few_notes["a"])
    assert fedicd("evaluate", model, *exported, "--system=icd10gm").status == 2
    for name, source in (("1.jsonl", tmp_path / "a.csv"), ("2.jsonl", few_notes["a"])):
        succeed("predict", model, source, "--out", tmp_path / name)
    assert read_rows(tmp_path / "1.jsonl") == read_rows(tmp_path / "2.jsonl")


@pytest.mark.slow
def test_a_federation_uses_one_edition(tmp_path, few_notes):
    titles = few_notes["a"].with_name("titles.tsv")
    job = ["simulate", "icd-head", "--engine=inprocess", "--set=encoder=none", "--set=rounds=1"]
    job += [f"--site={site}={few_notes[site]}" for site in "ab"]
    who = write(tmp_path / "c.yaml", f"notes: {few_notes['c']}\nsystem: icd10who\n")
    ended = fedicd(*job, f"--site=c={who}", "--out", tmp_path / "mixed")
    assert (ended.status, "c refused by the rule `code_system`" in ended.err) == (2, True)
    job += [f"--site=c={who}", "--set=labels.system=icd10who", "--out", tmp_path / "who"]
    assert "`labels.descriptions`" in fedicd(*job).err
    succeed(*job, f"--set=labels.descriptions={titles}")
    succeed("predict", tmp_path / "who", few_notes["a"], "--out", tmp_path / "p.jsonl", "--top=500")
    ranked = {entry["code"] for entry in read_rows(tmp_path / "p.jsonl")[0]["codes"]}
    listed = {line.split("\t")[0] for line in titles.read_text().splitlines()}
    assert listed <= ranked <= listed | {code[:3] for code in listed}
