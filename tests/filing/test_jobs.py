"""Procedures, principal diagnoses and sheets, through whole jobs."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from fedicd import Coder
from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.filing.drafter import by_rule
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.labels import LabelSet
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.heads.mention.site_phrases import SitePhrases
from fedicd.models.principal_inputs import slot_of
from fedicd.protocol.replies import CountTable, FinalScores, LabelList
from fedicd.server.aggregator import SiteRefusal
from fedicd.site.differencing.selection import _content
from fedicd.site.floor import respects_floor
from fedicd.site.history.kept import kept_models
from tests.protocol.test_private_jobs import dp
from tests.scenes import READERS, succeed, write_rows

pytestmark = pytest.mark.slow

DISEASES = {
    "J18.9": "neumonía",
    "N39.0": "infección urinaria",
    "I48.91": "fibrilación auricular",
    "S72.141A": "fractura pertrocantérea de fémur derecho",
}
OPERATIONS = {
    "0FT44ZZ": "colecistectomía laparoscópica",
    "0DJD8ZZ": "colonoscopia",
    "BW20": "TAC abdominal",
}
RARE, RARE_WORDS = "0TT10ZZ", "técnica de zurbarán"
JOB = {"rounds": 3, "local_epochs": 3, "batch_size": 8}


def generated(name, count):
    """The principal follows "debido a", at any place in the list."""
    dice = random.Random(name)
    for number in range(count):
        codes, done = (
            dice.sample(list(DISEASES), 3),
            dice.sample(list(OPERATIONS), dice.randint(0, 2)),
        )
        principal = dice.choice(codes)
        listed = [
            f"Hospitalización causada por {DISEASES[c]}" if c == principal else DISEASES[c]
            for c in codes
        ]
        text = "".join(f"Se realiza {OPERATIONS[code]}. " for code in done)
        yield {
            "id": f"{name}{number}",
            "patient": f"{name}{number}",
            "text": text + "\nDiagnósticos:\n" + ".\n".join(listed) + ".",
            "codes": codes,
            "principal": principal,
            "procedures": done,
        }


def bare(row):
    return {key: row[key] for key in ("id", "patient", "text", "codes")}


@pytest.fixture
def files(tmp_path):
    """Site c records neither, and four of a's patients have a procedure that nobody else has."""
    rows = {site: list(generated(site, 60)) for site in "abc"}
    rare = {
        "text": f"Se realiza {RARE_WORDS}. Neumonía.",
        "codes": ["J18.9"],
        "procedures": [RARE],
        "split": "train",
    }
    rows["a"] += [rare | {"id": f"r{n}", "patient": f"r{n}"} for n in range(4)]
    rows["c"] = list(map(bare, rows["c"]))
    return {site: write_rows(tmp_path / f"{site}.jsonl", own) for site, own in rows.items()}


def procedures_of(model, text):
    (prediction,) = Coder.load(model).predictions([text], top=0)
    return [own.code for own in prediction.procedures]


def bundle_of(folder):
    return Bundle.from_files(read_bundle_files(folder), "")


def test_one_job_learns_procedures_and_principals_under_the_floor(
    scene, files, own_models, tmp_path
):
    federation = scene(notes=files)
    metrics = federation.run(**JOB)
    shared, own = federation.result / "model", kept_models(federation.site_state("a"))[-1]
    assert bundle_of(shared).labels.procedures.codes == sorted(OPERATIONS)
    assert RARE not in procedures_of(shared, f"Se realiza {RARE_WORDS}.")
    assert procedures_of(own.for_coders, f"Se realiza {RARE_WORDS}.") == [RARE]
    sent = b"".join(
        reply.model_dump_json(exclude={"arrays"}).encode()
        for reply in federation.replies((LabelList, FinalScores))
    )
    assert RARE.encode() not in sent
    assert all(table.columns()[1].min() >= 5 for table in federation.replies(CountTable))

    coder, unseen = Coder.load(shared), list(generated("unseen", 40))
    texts = [row["text"] for row in unseen]

    def right():
        return np.mean(
            [
                s.principal == r["principal"]
                for s, r in zip(coder.sheets(texts), unseen, strict=True)
            ]
        )

    learnt = right()
    coder._model.weigh = by_rule
    assert right() < 0.6 < 0.85 < learnt

    text = "Se realiza colonoscopia. Se realiza TAC abdominal. "
    text += "Fractura pertrocantérea de fémur izquierdo."
    (sheet,) = coder.sheets([text])
    # It has seen only right hips.
    assert (sheet.diagnoses, sheet.procedures) == (["S72.142A"], ["0DJD8ZZ"])
    assert [(question.code, question.about) for question in sheet.questions] == [
        ("BW20", "procedure")
    ]

    assert min(metrics[part]["micro_f1"] for part in ("sheet", "procedures")) > 0.85
    assert metrics["principal"]["notes"] < metrics["sheet"]["notes"]
    assert "Suggested procedures" in (federation.result / "report.html").read_text()
    assert json.loads((own.result / "metrics.json").read_text())["own_filing"].keys() == {
        "sheet",
        "principal",
        "procedures",
    }
    assert "ICD-10-CM of the United States" in (shared / "README.md").read_text()
    scores = json.loads(succeed("evaluate", shared, write_rows(tmp_path / "unseen.jsonl", unseen)))
    assert scores["principal"]["accuracy"] == pytest.approx(learnt)
    assert scores["procedures"]["map"] > 0.9

    later = scene(notes=files)
    later.run(init_from="coder", model_files=read_bundle_files(shared), learning_rate=1e-5)
    assert procedures_of(later.result, "Se realiza colonoscopia.") == ["0DJD8ZZ"]


def test_too_few_patients_with_a_principal_or_procedures_give_no_scores_of_those(scene, tmp_path):
    rows = {site: list(map(bare, generated(site, 40))) for site in "abc"}
    rows["a"] += [row | {"split": "test", "procedures": ["BW20"]} for row in generated("few", 4)]
    federation = scene(
        notes={s: write_rows(tmp_path / f"{s}.jsonl", own) for s, own in rows.items()}
    )
    metrics = federation.run()
    assert metrics.keys() & {"sheet", "principal", "procedures"} == {"sheet"}


def test_a_site_with_too_few_such_patients_trains_neither_part(scene, tmp_path):
    """Their procedure reaches the floor only over both sites."""
    rows = {site: list(map(bare, generated(site, 40))) for site in "abc"}
    for site in "ab":
        rows[site] += [
            row | {"split": "train", "procedures": ["BW20"]} for row in generated(site * 2, 4)
        ]
    federation = scene(
        notes={s: write_rows(tmp_path / f"{s}.jsonl", own) for s, own in rows.items()}
    )
    federation.run()
    weights = bundle_of(federation.result / "model").tensors
    assert not any(weights[name].any() for name in weights if name.startswith("principal."))
    assert weights["procedures.bias"] == -5


def test_one_validation_patients_procedure_gives_no_score(scene, tmp_path):
    rows = {s: [row | {"split": "train"} for row in generated(s, 30)] for s in "abc"}
    for site in "abc":
        rows[site] += [
            r | {"split": "validation", "procedures": []} for r in generated(site * 2, 6)
        ]
    rows["a"][-1]["procedures"] = ["BW20"]
    federation = scene(
        notes={s: write_rows(tmp_path / f"{s}.jsonl", own) for s, own in rows.items()}
    )
    assert "procedure_f1" not in federation.run()["rounds"][0]["validation"]


def test_a_phrase_moves_no_weight_unless_five_who_are_coded_for_procedures_have_it(notes):
    read = list(read_notes(notes["a"]))
    labels = LabelSet("full", [], {}, 5, closed=False)
    phrases = SitePhrases(read, labels, DIAGNOSES, READERS.read, lambda *_: [])
    subjects = sorted({note.subject for note in read})
    phrases.train_on(subjects[:4])
    assert len(phrases.table.keys) > 0 == len(phrases.trainable.keys)
    phrases.train_on(subjects[:30])
    assert 0 < len(phrases.trainable.keys) < len(phrases.table.keys)


def test_the_gate_holds_procedures_to_the_floor():
    procedures = LabelSet("full", [RARE], {RARE: 4}, 5, closed=False)
    labels = LabelSet("full", ["I10"], {"I10": 9}, 5, closed=False, procedures=procedures)
    assert not respects_floor(LabelList(labels=labels), 5)
    assert respects_floor(LabelList(labels=replace(labels, procedures=None)), 5)


def test_a_rare_word_moves_no_weight_for_the_principal(scene, files, tmp_path):
    """Nor can a job's synonym bring a fifth patient's word to the floor."""
    rows = list(generated("a", 60))
    for row in rows[:4]:
        row |= {"split": "train", "text": row["text"].replace("causada por", "causada por grave")}
    rows[4] |= {"split": "train", "text": rows[4]["text"] + " Grave zurbarán."}
    federation = scene(notes=files | {"a": write_rows(tmp_path / "rare.jsonl", rows)})
    federation.run(synonyms={rows[4]["principal"]: ["zurbarán"]})
    words = bundle_of(federation.result / "model").tensors["principal.words"]
    assert words[slot_of("por")] > 0 == words[slot_of("grave")]


@pytest.mark.parametrize(
    "settings", [{"head": "linear", "encoder": "tiny"}, {"hierarchy": "fuzzy"}]
)
def test_other_heads_learn_procedures_too(scene, files, settings):
    federation = scene(notes=files)
    assert "procedures" in federation.run(**settings)
    assert Coder.load(federation.result).predictions(["Colonoscopia."])[0].procedures


def test_a_job_can_do_without_procedures(scene, files):
    federation = scene(notes=files)
    assert "procedures" not in federation.run(labels={"procedures": False})
    assert not Coder.load(federation.result).predictions(["Colonoscopia."])[0].procedures


def test_under_dp_a_table_stands_for_the_counts_and_the_own_model_learns_anyway(
    scene, files, own_models
):
    table = {"0FT44ZZ": "Resection of gallbladder", "0DJD8ZZ": "Inspection of lower tract"}
    with_table, without = scene(notes=files, policy="dp"), scene(notes=files, policy="dp")
    assert not {"sheet", "procedures"} & with_table.run(procedure_titles=table, **dp(8)).keys()
    assert bundle_of(with_table.result / "model").labels.procedures.patients == {}
    without.run(**dp(8))
    assert bundle_of(without.result / "model").labels.procedures is None
    own = kept_models(without.site_state("b"))[-1].for_coders
    assert procedures_of(own, "Se realiza colonoscopia.") == ["0DJD8ZZ"]


@pytest.mark.parametrize("tables", [{"edition": ["I10"]}, {"procedure_titles": {RARE: "Zurbarán"}}])
def test_a_table_makes_a_job_wait_and_staff_can_read_it(scene, files, tables):
    federation = scene(notes=files, approves=False)
    with pytest.raises(SiteRefusal):
        federation.run(**tables)
    (case,) = federation.desk("a").cases()
    assert [file.first_lines for file in case.request.files] in ([["I10"]], [[f"{RARE} Zurbarán"]])


@pytest.mark.parametrize(
    "change", [{"procedures": ("BW20",)}, {"procedures": ()}, {"principal": "I10"}]
)
def test_two_jobs_cannot_differ_unnoticed_by_one_notes_procedures_or_principal(change):
    note = Note("n1", "HTA", ("I10",))
    assert _content(note, pretrains=False) != _content(replace(note, **change), pretrains=False)
