"""What whole jobs release beside their overall scores, and jobs of classes."""

from collections import Counter
from unittest import mock

import pytest
from sklearn.metrics import f1_score

from fedicd import Coder
from fedicd.corpus.duplicates import text_key
from fedicd.documents import validate
from fedicd.errors import InputError
from fedicd.evaluation.scorecard import Part
from fedicd.evaluation.validation import CodeThreshold
from fedicd.models.bundle import read_bundle_files
from fedicd.protocol.replies import FinalScores, LabelList
from fedicd.secagg import sparse
from fedicd.settings import Settings, SplitShares
from fedicd.site.alone import Alone
from fedicd.site.audit import AuditLog
from fedicd.site.gate import Gate
from fedicd.site.sums import group_names
from tests.scenes import MARKER, files_with_marker, read_rows, titles_of, write_rows

pytestmark = pytest.mark.slow

BY_CODE = ("macro_", "weighted_")
CLASSES = ["other", "<b>diabetes</b>", "=otros"]


@pytest.fixture(scope="module")
def detailed(tmp_path_factory, notes):
    """With services, dates, classes and repeated texts. One service is a name, and is rare."""
    folder, files = tmp_path_factory.mktemp("detailed"), {}
    for site, path in notes.items():
        rows = read_rows(path)
        patients = sorted({row["patient"] for row in rows})
        for row in rows:
            number = patients.index(row["patient"])
            row["service"] = (
                f"Dr. {MARKER}" if number < 4 else ["Cardiología", "MED. INTERNA"][number % 2]
            )
            row["date"] = f"{2023 + number % 3 // 2}-05-01"
            kind = len(row["text"]) % 3
            row["label"] = CLASSES[kind].upper()
            row["text"] += f" Pasa a {['planta', 'quirófano', 'domicilio'][kind]}."
            row |= {"split": "test"} if number < 4 else {}
        first, *_, last = (row for row in rows if "split" in row)
        copies = [first | {"id": "again"}, last | {"id": "conflict", "codes": ["A00.0"]}]
        leaked = [first | {"id": "leak", "patient": "other", "split": "train", "service": ""}]
        files[site] = write_rows(folder / f"{site}.jsonl", rows + copies + leaked)
    return files


def test_pooled_views_equal_those_of_the_concatenated_notes(scene, detailed, notes):
    federation = scene(notes=detailed, split=SplitShares(validation=0.4, test=0.2))
    with mock.patch.object(group_names, "_packed", wraps=group_names._packed) as named:
        metrics = federation.run(
            titles=titles_of(notes), thresholds="per_code", select_by="macro_f1", local_epochs=12
        )
    tested = federation.split("test")
    coder = Coder.load(federation.result)
    offline = coder.evaluate(tested)
    assert metrics["test"].items() <= offline.items()
    for scores in (
        offline["per_text"],
        *offline["services"].values(),
        *offline["periods"].values(),
    ):
        for name in [name for name in scores if name.startswith(BY_CODE)]:
            del scores[name]
    for view in ("levels", "periods", "per_text"):
        assert metrics[view] == offline[view]
    assert list(metrics["services"]) == ["cardiologia", "med interna", "(other)"]
    assert metrics["services"]["med interna"] == offline["services"]["med interna"]
    assert metrics["services"]["(other)"] == offline["services"][f"dr {MARKER}"]
    assert MARKER not in repr(named.call_args_list)
    assert not files_with_marker(federation.result)

    texts = len({text_key(note.text) for note in tested})
    assert list(metrics["duplicates"].values()) == [texts + 6, texts, 3, 6, 3]
    assert "distinct within each site" in (federation.result / "report.html").read_text()

    validated = federation.split("validation")
    patients = Counter(c for c, _ in {(c, note.subject) for note in validated for c in note.codes})
    assert min(patients[code] for code in metrics["thresholds"]) >= 5
    for row in coder.predict([note.text for note in tested], top=20):
        for each in (each for each in row if each.code in metrics["thresholds"]):
            assert each.suggested == (each.score >= metrics["thresholds"][each.code])
    assert "macro_f1" in metrics["rounds"][0]["validation"]
    kept = federation.site_state("a").newest_model("coder")
    assert read_bundle_files(kept) == read_bundle_files(federation.result / "model")


@pytest.mark.usefixtures("quick_head")
def test_a_service_that_each_site_names_in_its_own_way_shows_no_sites_scores(
    scene, notes, tmp_path
):
    files = {
        site: write_rows(tmp_path / site, [row | {"service": site * 3} for row in read_rows(path)])
        for site, path in notes.items()
    }
    assert "services" not in scene(notes=files).run()
    assert list(scene(notes=files, policy="open-data").run()["services"]) == ["aaa", "bbb", "ccc"]


def with_services(notes, folder, service):
    """`service` is given the site and the patient's number there."""
    files = {}
    for site, path in notes.items():
        rows = read_rows(path)
        patients = sorted({row["patient"] for row in rows})
        rows = [row | {"service": service(site, patients.index(row["patient"]))} for row in rows]
        files[site] = write_rows(folder / f"{site}.jsonl", rows)
    return files


@pytest.mark.usefixtures("quick_head")
def test_other_hospitals_cannot_read_the_name_of_a_service_that_one_has(scene, notes, tmp_path):
    files = with_services(notes, tmp_path, lambda s, n: "Ruiz" if s == "a" and n % 2 else "Neuro")
    federation, opened, unpack = scene(notes=files), [], sparse.unpack
    with mock.patch.object(sparse, "unpack", lambda t: opened.append(unpack(t)) or opened[-1]):
        federation.run(labels={"level": "letter"})
    read = b"".join(keys.astype(">u8").tobytes() for keys, _ in opened)
    assert b"\x01neu" in read
    assert b"\x01rui" not in read


def views_counted_by_code(federation):
    """In the last sparse sum that a site opened, which is that of the final scores."""
    opened, unpack = [], sparse.unpack

    def record(table):
        opened.append(unpack(table))
        return opened[-1]

    with mock.patch.object(sparse, "unpack", record):
        federation.run(labels={"level": "letter"})
    return len({key >> 39 for key in opened[-1][0].tolist()})


@pytest.mark.usefixtures("quick_head")
def test_other_hospitals_get_no_counts_by_code_for_a_group(scene, notes, tmp_path):
    files = with_services(notes, tmp_path, lambda site, number: ["uro", "neuro"][number % 2])
    federation = scene(notes=files, split=SplitShares(validation=0.2, test=0.4))
    assert views_counted_by_code(federation) == len(["per_row", "per_text"])
    assert set(federation.metrics["services"]) == {"uro", "neuro"}
    assert "macro_f1" not in federation.metrics["services"]["uro"]


@pytest.mark.parametrize(
    ("repeating", "shown", "by_code"),
    [({"a": 4}, False, False), ({"a": 4, "b": 1}, True, False), ({"a": 5}, True, True)],
)
@pytest.mark.usefixtures("quick_head")
def test_scores_by_text_do_not_give_away_the_few_patients_whose_notes_repeat(
    scene, notes, tmp_path, repeating, shown, by_code
):
    files = dict(notes)
    for site, patients in repeating.items():
        rows = read_rows(notes[site])
        rows += [
            {"id": f"{n}-{copy}", "patient": f"again-{n}", "text": f"Control {n}", "codes": ["I10"]}
            | {"split": "test"}
            for n in range(patients)
            for copy in range(2)
        ]
        files[site] = write_rows(tmp_path / f"{site}.jsonl", rows)
    federation = scene(notes=files)
    assert views_counted_by_code(federation) == 1 + by_code
    assert ("per_text" in federation.metrics) == shown
    assert ("macro_f1" in federation.metrics.get("per_text", {})) == by_code


@pytest.mark.usefixtures("quick_head")
def test_a_service_that_is_mostly_one_hospitals_has_no_scores_of_its_own(scene, notes, tmp_path):
    files = with_services(notes, tmp_path, lambda site, number: ["uro", "neuro"][number % 2])
    for site, patients in {"a": 20, "b": 1, "c": 1}.items():
        rows = read_rows(files[site])
        rows += [
            rows[n] | {"id": f"t{n}", "patient": f"t{n}", "service": "trasplantes", "split": "test"}
            for n in range(patients)
        ]
        write_rows(files[site], rows)
    federation = scene(notes=files, split=SplitShares(validation=0.2, test=0.4))
    services = federation.run(labels={"level": "letter"})["services"]
    assert "trasplantes" not in services
    # Nor can it be had as what is left over.
    assert len(services) == 2
    assert services["(other)"]["notes"] > 22


def test_a_real_job_scores_each_sites_own_head_and_releases_only_the_pooled_result(scene, notes):
    federation, heads, train_head = scene(), [], Alone.train_head

    def record(*arguments):
        heads.append(train_head(*arguments))
        return heads[-1]

    with mock.patch.object(Alone, "train_head", record):
        metrics = federation.run(compare_alone=True, titles=titles_of(notes), local_epochs=6)
    counts = Counter()
    for site, own in zip("abc", heads, strict=True):
        assert own.model.labels == federation.replies(LabelList)[0].labels
        tested = federation.split("test", site)
        for note, row in zip(
            tested, Coder(own.model, own.decision).predict([n.text for n in tested], 0), strict=True
        ):
            chosen = {each.code for each in row}
            counts.update(true=len(chosen & set(note.codes)), both=len(chosen) + len(note.codes))
    assert metrics["alone"]["micro_f1"] == round(2 * counts["true"] / counts["both"], 4) > 0.5
    assert [p.name for p in federation.replies(FinalScores)[0].parts if p.kind == "alone"] == [""]
    assert "Alone against federated" in (federation.result / "report.html").read_text()


def test_with_hard_masking_no_code_is_suggested_without_its_parents(scene, notes):
    federation = scene()
    federation.run(hierarchy="hard", titles=titles_of(notes), local_epochs=6)
    rows = Coder.load(federation.result).predict([n.text for n in federation.split("test")])
    suggested = [each for row in rows for each in row if each.suggested]
    assert len(suggested) > 20
    for each in suggested:
        assert [(p.code, p.suggested) for p in each.parents] == [
            (each.code[:3], True),
            (each.code[0], True),
        ]
    assert not all(p.suggested for row in rows for each in row for p in each.parents)


@pytest.mark.parametrize("head", ["mention", "linear", "attention", "mlp"])
def test_classes_are_learnt_with_a_softmax_and_chosen_by_macro_f1(scene, detailed, head):
    federation = scene(notes=detailed)
    options = {"head": head, "encoder": "none" if head == "mention" else "tiny"}
    # Over a random encoder, attention stays near chance until it has found the telling word.
    options["local_epochs"] = 16 if head == "attention" else 4
    metrics = federation.run(labels={"classes": CLASSES}, rounds=3, **options)
    rounds = [entry["validation"] for entry in metrics["rounds"]]
    assert rounds[-1]["loss"] < rounds[0]["loss"]
    assert rounds[metrics["best_round"] - 1]["macro_f1"] == max(r["macro_f1"] for r in rounds)
    tested = federation.split("test")
    rows = Coder.load(federation.result).predict([note.text for note in tested])
    for row in rows:
        assert [each.suggested for each in row] == [True, False, False]
        assert sum(each.score for each in row) == pytest.approx(1, abs=1e-4)
    gold, chosen = [note.label for note in tested], [row[0].code.upper() for row in rows]
    assert metrics["test"]["macro_f1"] == round(f1_score(gold, chosen, average="macro"), 4)
    assert head != "mention" or metrics["test"]["macro_f1"] > 0.6
    assert {row["code"] for row in metrics["codes"]} == set(CLASSES)
    assert "<b>" not in (federation.result / "report.html").read_text()

    federation.restart()
    federation.result = federation.folder / "again"
    again = federation.run(stage="evaluate", model="coder", name="scores")
    assert (again["test"], again["codes"]) == (metrics["test"], metrics["codes"])


def test_under_dp_the_listed_classes_do_not_change_who_is_counted(scene, detailed):
    def run(classes):
        federation = scene(notes=detailed, policy="dp")
        return federation.run(labels={"classes": classes}, dp={"epsilon": 8})

    whole, part = run(CLASSES), run([CLASSES[0], "unheard of"])
    assert whole["patients"] == part["patients"]
    assert not whole.keys() & {"duplicates", "per_text", "services", "periods"}


@pytest.mark.parametrize(
    ("content", "dp_required"),
    [
        ({"parts": [Part("services", "uro", 9, 4, {})]}, False),
        ({"thresholds": [CodeThreshold("I10", 4, 0.3)]}, False),
        ({"parts": [Part("services", "uro", 9, 9, {})]}, True),
    ],
)
def test_the_gate_checks_groups_and_thresholds_again(tmp_path, content, dp_required):
    (tmp_path / "audit").touch()
    gate = Gate(5, AuditLog(tmp_path / "audit"), "job", dp_required=dp_required)
    for reply, passes in (({}, True), (content, False)):
        packet = gate.expect(FinalScores(split="test", scores={}, rows=[], **reply), "codes")
        assert (gate.release(packet)["digest"] == packet["digest"]) == passes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dp": {"epsilon": 1}, "compare_alone": True}, "without noise"),
        ({"dp": {"epsilon": 1}, "thresholds": "per_code"}, "counts codes"),
        ({"dp": {"epsilon": 1}, "select_by": "auc"}, "only `micro_f1`"),
        ({"stage": "pipeline", "compare_alone": True}, "from the start"),
        ({"hierarchy": "hard", "thresholds": "per_code"}, "without its parent"),
        ({"labels": {"classes": "a,b", "level": "letter"}}, "are not codes"),
        ({"labels": {"classes": "a, A"}}, "different names"),
    ],
)
def test_settings_that_cannot_hold_together_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        validate(Settings, settings, "Settings")
