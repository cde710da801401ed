"""A system that the product lacks, shaped as ICD-10-PCS is, goes through the generic code."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fedicd.corpus.notes import Note, labelled
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.errors import InputError
from fedicd.evaluation.ranking import Decision, Ranking
from fedicd.icd import labels
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.classes import Classes
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.label_system import NUMBER_BITS, LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.job import Job
from fedicd.models.bundle import Bundle
from fedicd.models.coder import Coder
from fedicd.settings import LabelSettings, Settings
from fedicd.site.sums.label_walk import walk_together
from tests.scenes import Scene, write_rows

TITLES = {
    "0QS636Z": "reposition femur",
    "0QS736Z": "reposition tibia",
    "0DTJ4ZZ": "resection appendix",
    "B020ZZZ": "tomography brain",
}


class Procedures(LabelSystem):
    """Seven characters with no dot, or the start of those. Notes list them in their `label`."""

    noun, plural, lacking = "procedure", "procedures", "has no procedures."
    alphabet = "0123456789ABCDEFGHJKLMNPQRSTUVWXYZ"
    roots, longest = list(alphabet), 7
    levels = {"full": None, "operation": 3, "body_system": 2, "section": 1}  # noqa: RUF012

    @staticmethod
    def parse(spelling):
        return spelling.upper() if re.fullmatch("(?i)[0-9A-HJ-NP-Z]{1,7}", spelling) else None

    def gold(self, note):
        return tuple(note.label.split()) if note.label else None

    def catalogue(self, edition, titles, synonyms, languages):
        return Catalogue({code: [title] for code, title in TITLES.items()}, {})


PROCEDURES = Procedures()


@pytest.fixture
def procedures(monkeypatch):
    """Its row in the table, and the choice of it, for which no setting exists."""
    monkeypatch.setattr(labels, "SYSTEMS", [*labels.SYSTEMS, Procedures])
    monkeypatch.setattr(LabelSettings, "label_system", PROCEDURES)


@pytest.mark.parametrize("system", [*labels.SYSTEMS, Procedures])
def test_a_systems_longest_label_fits_in_a_sparse_key(system):
    assert (len(system.alphabet) + 1) ** system.longest <= 2**NUMBER_BITS


@pytest.mark.parametrize(
    ("level", "kept"),
    [
        ("full", {"0QS": 3, "0QS636Z": 4}),
        ("operation", {"0DT": 4, "0QS": 7}),
        ("section", {"0": 11}),
    ],
)
def test_the_label_walk_finds_what_reaches_the_floor_at_a_systems_own_levels(
    procedures, level, kept
):
    held = 4 * ["0QS636Z"] + 3 * ["0QS"] + 2 * ["0DTJ4ZZ", "0DTJ0ZZ"] + 2 * ["B020ZZZ"]
    given = (Note(str(n), "text", ("I10",), label=code) for n, code in enumerate(held))
    notes = list(labelled(given, PROCEDURES))
    asked = Settings().model_copy(update={"labels": LabelSettings.model_construct(level=level)})
    assert walk_together(Job(asked), [notes[::2], notes[1::2]], 3).patients == kept


def test_a_whole_procedure_displaces_its_start():
    ranking, _ = Ranking.of(["0QS6", "0QS636Z", "0D"], np.array([3.0, 2.0, 1.0]), PROCEDURES)
    assert ranking.suggested(0.5).tolist() == [False, True, True]


def test_sites_train_score_and_keep_a_hierarchical_model_of_another_system(
    procedures, encoder, tmp_path
):
    codes = list(TITLES)
    rows = [
        {"id": str(n), "text": f"day {n}: {TITLES[codes[n % 4]]}", "label": codes[n % 4]}
        for n in range(180)
    ]
    notes = {site: tmp_path / f"{site}.jsonl" for site in "abc"}
    for start, path in enumerate(notes.values()):
        write_rows(path, [row | {"patient": row["id"], "codes": ["I10"]} for row in rows[start::3]])
    scene = Scene(tmp_path, notes, encoder)
    metrics = scene.run(hierarchy="hard", rounds=3, local_epochs=8, learning_rate=0.03)

    assert "Label set: 4 procedures at the full level" in scene.lines
    assert list(metrics["levels"]) == ["operation", "body_system", "section"]
    assert metrics["test"]["micro_f1"] == metrics["levels"]["section"]["micro_f1"] == 1
    assert {row["code"] for row in metrics["codes"]} & TITLES.keys()
    ((best,),) = Coder.load(scene.result).predict(["reposition femur"], top=0)
    assert (best.code, best.description) == ("0QS636Z", "reposition femur")
    assert [parent.code for parent in best.parents] == ["0QS", "0Q", "0"]


@pytest.mark.parametrize(
    "codes", [["I10", "0QS636Z"], ["e11"], ["E119"], ["I10", "001"], ["García"]]
)
def test_a_label_set_holds_the_exact_labels_of_one_known_system(codes):
    with pytest.raises(ValueError, match="not a code"):
        LabelSet("full", codes, {}, 5, closed=True)


@pytest.mark.parametrize("part", ["labels", "terms", "titles", "synonyms", "wordings"])
def test_a_bundle_holds_only_labels_of_its_own_system(part):
    def reopened(code):
        words = {part: {code: "word" if part == "titles" else ["word"]}} if part != "labels" else {}
        catalogue = replace(Catalogue({}, {}), **words)
        listed = LabelSet("full", [] if words else [code], {}, 5, closed=True)
        bundle = Bundle(Settings(), listed, catalogue, {}, Decision(0.5), None, UNBOUNDED)
        return Bundle.from_files(bundle.to_files(), "model")

    reopened("I10")
    with pytest.raises(InputError, match="damaged"):
        reopened("001")


def test_a_class_is_its_place_in_the_list_and_leaves_no_diagnosis_behind():
    system = Classes(["Benign", "Malignant"])
    notes = [Note("", "", ("I10",), label=name) for name in (" MALIGNANT", "other", None)]
    assert [note.codes for note in labelled(notes, system)] == [("001",), ("999",), None]
    assert list(map(system.shown, ["001", "999"])) == ["Malignant", "(not listed)"]
    assert list(labelled(notes, DIAGNOSES)) == notes
