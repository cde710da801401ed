import csv
import json
import statistics
from pathlib import Path
from unittest import mock

import pytest

from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.settings import DpSettings, LabelSettings
from fedicd.site.alone import Alone, Trained
from fedicd.site.policy import find_policy
from fedicd.study.division import ONE_CORPUS, Corpus, together
from fedicd.study.plan import Design, Plan, cells_of, find_plan, with_flags
from fedicd.study.runs import Workshop
from tests.browser import chromium, serious_findings
from tests.scenes import (
    MARKER,
    fedicd,
    files_with_marker,
    read_rows,
    site_flags,
    small_catalogue,
    succeed,
    write_rows,
)

pytestmark = pytest.mark.slow

QUICK = ["--set=encoder=none", "--set=rounds=2", "--set=split.test=0.2"]
HOSTILE = "=cmd()<script>alert(1)</script>"


@pytest.fixture(autouse=True)
def _small_catalogue():
    with small_catalogue():
        yield


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, few_notes):
    rows = [row | {"centre": site} for site, path in few_notes.items() for row in read_rows(path)]
    for number, row in enumerate(rows):
        row["service"], row["date"] = ["Uro", "Cardio"][number % 2], f"{2022 + number % 3}-01-02"
        row["label"] = HOSTILE if any(code[0] == "E" for code in row["codes"]) else "otro"
    return write_rows(tmp_path_factory.mktemp("corpus") / "all.jsonl", rows)


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def counting_runs():
    return mock.patch.object(Workshop, "make", autospec=True, side_effect=Workshop.make)


def test_a_study_compares_the_arms_shares_their_runs_and_resumes(tmp_path, few_notes):
    command = ["study", "icd-head", *site_flags(few_notes), *QUICK, "--seeds=2", "--out", tmp_path]
    command += [
        # Trained further, every seed reaches the same F1, and a wrong deviation would not show.
        "--set=rounds=1",
        "--set=learning_rate=0.003",
        "--grid=fedprox_mu=0,100",
        f"--set=labels.descriptions={few_notes['a'].with_name('titles.tsv')}",
    ]
    with (
        mock.patch.object(
            Alone, "train_head", autospec=True, side_effect=Alone.train_head
        ) as local,
        mock.patch.object(Workshop, "_federated", side_effect=RuntimeError("power cut")),
    ):
        assert fedicd(*command).status == 1
    assert local.call_count == 3
    with counting_runs() as made:
        assert "Resuming: 3 of 12 runs are done" in succeed(*command)
        assert made.call_count == 9
        study = json.loads((tmp_path / "study.json").read_text())
        next((tmp_path / "runs").iterdir()).write_text("{")
        succeed(*command)
        assert made.call_count == 10
    again = json.loads((tmp_path / "study.json").read_text())
    assert [cell["arms"] for cell in again["cells"]] == [cell["arms"] for cell in study["cells"]]

    cell, runs = study["cells"][0], table(tmp_path / "runs.csv")
    own = [row for row in runs if (row["cell"], row["view"]) == ("1", "per_row")]
    assert {row["notes"] for row in own} == {str(cell["notes"]["test"])}

    def f1(arm, seed):
        return max(float(r["micro_f1"]) for r in own if (r["arm"], r["seed"]) == (arm, str(seed)))

    for found, values in (
        (cell["arms"]["federated"], [f1("federated", s) for s in (0, 1)]),
        (cell["gain"], [f1("federated", s) - f1("alone", s) for s in (0, 1)]),
        (cell["locality_cost"], [1 - f1("federated", s) / f1("pooled", s) for s in (0, 1)]),
    ):
        expected = {"mean": statistics.mean(values), "sd": statistics.stdev(values)}
        assert found["per_row"]["micro_f1"] == pytest.approx(expected, abs=5.1e-5)
    assert f1("federated", 0) != f1("federated", 1)
    assert cell["arms"]["federated"] != study["cells"][1]["arms"]["federated"]
    assert list(cell["on_own_patients"]) == list("abc")
    assert not files_with_marker(tmp_path)


def test_the_federated_arm_is_the_model_that_simulate_trains(tmp_path, notes):
    flags = ["icd-head", *site_flags(notes), *QUICK, "--policy=standard", "--out"]
    succeed("study", *flags, tmp_path / "study", "--seeds=1", "--arms=federated")
    succeed("simulate", *flags, tmp_path / "run", "--engine=inprocess")
    (run,) = json.loads((tmp_path / "study" / "study.json").read_text())["cells"][0]["runs"]
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["test"].items() <= (run["per_row"] | {"threshold": run["threshold"]}).items()


def test_classes_of_one_corpus_stay_text_in_every_file(tmp_path, corpus, encoder):
    flags = [f"--set=labels.classes={HOSTILE},otro", f"--set=encoder={encoder.folder}"]
    flags += ["--set=rounds=1", "--set=baseline.rounds=2", "--set=tune=none", "--seeds=1"]
    flags += ["--set=fedprox_mu=0", "--grid=partition=even:2,column:centre", "--out", tmp_path]
    with counting_runs() as made:
        succeed("study", "cieslak", "--data", corpus, *flags)
    assert made.call_count == 3
    even, by_centre = json.loads((tmp_path / "study.json").read_text())["cells"]
    assert list(by_centre["notes"]["train"]) == list("abc")
    assert [len(run["rounds"]) for run in even["runs"]] == [1, 2]
    assert even["metric"] == "macro_f1"
    assert list(even["arms"]["pooled"]["services"]) == ["cardio", "uro"]
    assert {row["code"] for row in table(tmp_path / "codes.csv")} == {f"'{HOSTILE}", "otro"}
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert page.count("<script") == 1, "Only the one that chooses the language."


def test_pretraining_is_shared_and_a_reduced_label_set_is_the_same_for_all(
    tmp_path, few_notes, encoder, monkeypatch
):
    monkeypatch.chdir(tmp_path.parent)
    flags = [f"--set=encoder={encoder.folder}", "--set=rounds=1", "--set=pretrain.rounds=1"]
    flags += ["--set=pretrain.local_steps=2", "--set=labels.min_share=0.15", "--seeds=1"]
    flags += ["--set=pretrain.learning_rate=0.05"]
    succeed("study", "lebena", *site_flags(few_notes)[:2], *flags, "--out", tmp_path.name)
    cells = json.loads((tmp_path / "study.json").read_text())["cells"]
    assert len(list((tmp_path / "encoders").iterdir())) == 4
    assert cells[0]["arms"]["pooled"] != cells[2]["arms"]["pooled"]
    for cell in cells:
        assert 0 < len(cell["codes"]) <= cell["labels"]["codes"] < 15
        assert {run["per_row"]["outside_label_set"] for run in cell["runs"]} == {0}


def test_only_the_federated_arm_has_noise(tmp_path, few_notes):
    flags = [*QUICK, "--grid=dp.epsilon=none,4", "--arms=federated,pooled", "--seeds=1"]
    with counting_runs() as made:
        succeed("study", "icd-head", *site_flags(few_notes), *flags, "--out", tmp_path)
    assert made.call_count == 3
    cells = json.loads((tmp_path / "study.json").read_text())["cells"]
    assert [cell["epsilon"] for cell in cells] == [None, pytest.approx(4, abs=0.01)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--grid=partition=even:2,dirichlet:60:0.01"],
            "dirichlet:60:0.01:\nWith seed 0, the partition leaves site-",
        ),
        (
            ["--partition=even:2", "--grid=head=mention,linear"],
            "cell head=linear:\nSettings: this job needs an encoder",
        ),
        (["--partition=even:2", "--grid=haed=mention"], "Did you mean `head`"),
        (["--partition=even:2", "--grid=policy=open-data,standard"], "`min_sites`"),
        (["--partition=even:3", "--grid=policy=open-data,dp"], "`dp_required`"),
        (["--partition=even:2", "--grid=labels.min_share=0,1"], "No code meets"),
        (["--partition=even:2", "--grid=split.service=uro,nefro"], "to one of: cardio, uro."),
        (["--partition=even:2", "--set=split.service=uro", "--column=service="], "service=NAME"),
        (["--partition=even:2", "--set=split.validation=1e-9"], "held out for validation"),
        (["--partition=column:ward"], "no column 'ward' for the partition. Give a name"),
        (["--partition=even:2", "--column=codes="], "set `labels.classes`"),
        (["--partition=even:2", "--grid=labels.classes=a,b"], "cannot hold `labels.classes`"),
        (["--partition=even:2", "--set=baseline.encoder=x"], "different tasks"),
        (
            ["--partition=even:2", "--set=stage=pretrain", "--set=tune=full", "--set=encoder=x"],
            "trains a head",
        ),
        ([], "with --partition"),
    ],
)
def test_a_study_that_cannot_finish_is_refused_before_any_training(
    tmp_path, corpus, flags, message
):
    with counting_runs() as made:
        ended = fedicd(
            "study", "icd-head", "--data", corpus, *QUICK, *flags, "--out", tmp_path / "s"
        )
    assert (ended.status, made.call_count, (tmp_path / "s").exists()) == (2, 0, False)
    assert message in ended.err


def test_one_services_model_is_scored_on_the_same_codes_as_the_general_one(tmp_path, corpus):
    flags = ["--partition=even:2", "--grid=split.service=null,uro", "--set=labels.min_share=0.12"]
    flags += ["--seeds=1", "--arms=federated", "--out", tmp_path]
    succeed("study", "icd-head", "--data", corpus, *QUICK, *flags)
    cells = json.loads((tmp_path / "study.json").read_text())["cells"]
    general, own = ({row["code"]: row["test_notes"] for row in cell["codes"]} for cell in cells)
    assert general == own != {}


def test_a_test_file_takes_its_patients_out_of_training_but_not_its_ids(tmp_path):
    rows = [{"id": n, "text": f"nota {n}", "codes": ["I10"]} for n in range(60)]
    rows[0]["patient"] = "p"
    tested = [rows[1], rows[0] | {"id": "x"}, *(row | {"text": "otra"} for row in rows[2:30])]
    data, test = (
        Source(notes=write_rows(tmp_path / n, r)) for n, r in (("a", rows), ("b", tested))
    )
    warnings = []
    notes = Corpus({ONE_CORPUS: data}, test, warnings.append)
    division = notes.divide(Design(partition="even:2"), LabelSettings(), 0)
    kept = {note.id for part in (division.train, division.validation) for note in together(part)}
    assert (kept, warnings[0][-3:]) == ({str(n) for n in range(2, 60)}, ": 2")


def test_a_folder_of_other_files_is_not_written_into(tmp_path, notes):
    (tmp_path / "report.html").write_text("mine")
    assert fedicd("study", "icd-head", *site_flags(notes), *QUICK, "--out", tmp_path).status == 2


@pytest.mark.parametrize("none", ["none", "null"])
def test_a_cell_without_dp_drops_the_other_dp_settings_and_the_jobs_own(tmp_path, none):
    succeed("job", "new", "icd-head-dp", "--set=dp.evaluations=2", "--out", tmp_path / "job")
    plan = with_flags(find_plan(str(tmp_path / "job")), ["dp.clip=3"], [f"dp.epsilon={none},4"])
    assert [cell.local.job.settings.dp for cell in cells_of(plan, tmp_path)] == [
        DpSettings(),
        DpSettings(epsilon=4, clip=3, evaluations=2),
    ]


def test_paths_start_at_the_study_file_and_those_of_flags_at_the_working_folder(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    succeed("job", "new", "icd-head", "--set=rounds=7", "--out", "plans/job")
    files = {
        "codes.txt": "J18.9",
        "plans/codes.txt": "I10",
        "plans/titles.tsv": "I10\tTensión alta",
        "plans/own.yaml": find_policy("standard").read_text(),
        "plans/study.yaml": """
            job: job
            settings:
              labels: {list: codes.txt, descriptions: titles.tsv}
            grid:
              policy: [standard, own.yaml]
              encoder: [org/name, ./folder]
        """,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    plan = find_plan("plans/study.yaml")
    first, *_, last = cells_of(plan, tmp_path / "scratch")
    job = first.local.job
    assert (job.settings.rounds, job.label_list) == (7, ["I10"])
    assert job.titles == {"I10": "Tensión alta"}
    assert (first.policy, first.local.encoder) == (find_policy("standard"), "org/name")
    assert (last.policy, Path(last.local.encoder)) == (Path("plans/own.yaml"), Path("plans/folder"))
    flagged = next(cells_of(with_flags(plan, ["labels.list=codes.txt"], ()), tmp_path / "flagged"))
    assert flagged.local.job.label_list == ["J18.9"]


def test_a_study_file_may_nest_its_keys_as_a_job_does(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("job: icd-head\nsettings: {labels: {classes: [a, b]}}\ngrid: {dp: {clip: [1]}}")
    expected = Plan(job="icd-head", settings={"labels.classes": "a,b"}, grid={"dp.clip": [1]})
    assert find_plan(str(path)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("settings: {head: [linear, mlp]}", "one value for `head`.*move it to `grid`"),
        ("settings: {dp: {clip: 1}, dp.clip: 2}", "`dp.clip` twice"),
        ("settings: [rounds=2]", "`key: value` pairs"),
        ("grid: {labels: {level: full}}", "a list of plain values for `labels.level`"),
    ],
)
def test_a_misshapen_study_file_gets_one_line_that_names_the_key(tmp_path, content, message):
    (tmp_path / "study.yaml").write_text(f"job: icd-head\n{content}")
    with pytest.raises(InputError, match=f"^.*{message}.*$"):
        find_plan(str(tmp_path / "study.yaml"))


@pytest.mark.parametrize(
    ("flags", "key", "name"),
    [([], "micro_f1", "micro-F1"), (["--set=labels.classes=a,b"], "macro_f1", "macro-F1")],
)
def test_the_compare_job_shows_the_scores_alone_and_federated(
    tmp_path, few_notes, flags, key, name
):
    sites = {
        site: write_rows(
            tmp_path / f"{site}.jsonl",
            [row | {"label": "aab"[len(row["text"]) % 3]} for row in read_rows(path)],
        )
        for site, path in few_notes.items()
    }
    out = tmp_path / "run"
    flags = [*site_flags(sites), *QUICK, *flags, "--engine=inprocess", "--out", out]
    printed = succeed("simulate", "compare", *flags)
    metrics = json.loads((out / "metrics.json").read_text())
    (line,) = (line for line in printed.splitlines() if line.startswith("Alone"))
    assert f"{name} {metrics['alone'][key]:.3f}" in line
    compared = (out / "report.html").read_text().partition("Alone against federated")[2]
    table = compared.partition("</table>")[0]
    assert all(f"{metrics[model][key]:.3f}" in table for model in ("alone", "test"))


@pytest.mark.parametrize(("name", "cells"), [("lebena", 8), ("blanco", 24), ("cieslak", 12)])
def test_every_cell_of_the_ready_studies_is_valid(tmp_path, name, cells):
    classes = ["labels.classes=a,b"] if name == "cieslak" else []
    assert len(list(cells_of(with_flags(find_plan(name), classes, ()), tmp_path))) == cells


@pytest.mark.parametrize(
    "split", [{}, {"method": "stratified"}, {"test_from": 2024}, {"service": "URO"}], ids=str
)
def test_only_training_notes_are_partitioned_and_no_patient_is_in_two_splits(corpus, split):
    notes = Corpus({ONE_CORPUS: Source(notes=corpus)}, None, lambda warning: None)
    design = Design(partition="dirichlet:3:1", split=split)
    first, second = (notes.divide(design, LabelSettings(), seed) for seed in (0, 1))
    assert first.train != second.train
    parts = [together(part) for part in (first.train, first.validation, first.test)]
    assert parts == [together(part) for part in (second.train, second.validation, second.test)]
    patients = [{note.patient for note in part} for part in parts]
    assert sum(map(len, patients)) == len(set().union(*patients))
    assert all(MARKER in patient for own in patients for patient in own)
    years, services = (
        [{getattr(n, field) for n in part} for part in parts] for field in ("date", "service")
    )
    assert ("2024-01-02" not in years[0] and years[2] == {"2024-01-02"}) == ("test_from" in split)
    assert (services[0], services[2]) == (
        {"Uro"} if "service" in split else {"Uro", "Cardio"},
        {"Uro", "Cardio"},
    )


def test_the_headline_says_that_a_hospital_loses_although_the_mean_gains(tmp_path):
    """c codes a cough in its own way. Its own model is made to forget that."""

    def write(site, training, cough):
        rows = [
            {"id": n, "patient": f"{site}{n}", "text": text, "codes": [code], "split": split}
            for n, split in enumerate(["train"] * training + ["validation"] * 6 + ["test"] * 40)
            for text, code in [[("Tos seca", cough), ("Fiebre", "R50.9")][n % 2]]
        ]
        return write_rows(tmp_path / f"{site}.jsonl", rows)

    files = {"a": write("a", 40, "I10"), "b": write("b", 40, "I10"), "c": write("c", 20, "E11.9")}
    # With no cough in its training notes, d cannot learn alone.
    files["d"] = write_rows(
        tmp_path / "d.jsonl",
        [r for r in read_rows(write("d", 12, "I10")) if r["split"] == "test" or r["id"] % 2],
    )

    def forgetful(alone, shared, bundle, *_):
        return Trained(shared, bundle.decision, [], None)

    with mock.patch("fedicd.site.own_result.train_own_model", forgetful):
        flags = ["--seeds=1", "--arms=alone,federated", "--set=rounds=3", "--set=batch_size=2"]
        said = succeed("study", "icd-head", *site_flags(files), *flags, "--out", tmp_path / "out")
    (cell,) = json.loads((tmp_path / "out/study.json").read_text())["cells"]
    federated, alone = (cell["arms"][arm]["per_row"]["micro_f1"] for arm in ("federated", "alone"))
    assert federated["mean"] > alone["mean"]
    page = (tmp_path / "out/report.html").read_text()
    for text in (said, page):
        assert "Hospital c loses by joining. Hospital d gains." in text
    assert page.index("loses by joining") < page.index("the shared model reaches")
    with chromium() as browser:
        for locale, verdict in [("en-GB", "Hospital d gains."), ("es-ES", "El hospital d gana.")]:
            shown = browser.new_page(locale=locale)
            shown.goto((tmp_path / "out/report.html").as_uri())
            assert verdict in shown.text_content(".verdict")
            assert serious_findings(shown) == []
