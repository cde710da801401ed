"""From a coder's corrections to the next model."""

from dataclasses import replace

import psutil
import pytest

from fedicd import Coder
from fedicd.corpus.notes import Mention, Note
from fedicd.corpus.reading import read_notes
from fedicd.errors import InputError
from fedicd.filing.sheet import Sheet
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.hardware import Hardware
from fedicd.review.corrections import Drafted, taught_wordings
from fedicd.review.fitter import FEWEST_TO_RETRAIN, Fitter
from fedicd.review.refitting import refit
from fedicd.review.store.patients import Patients
from fedicd.review.store.refits import Refits
from fedicd.site.history.patient import patient_use
from fedicd.site.opt_out import change_list
from fedicd.text.wordings import Wording
from tests.consortium import until
from tests.review.serving import Served, change, sheet_of, store
from tests.scenes import fedicd

WORDING, CODE = "síndrome de Zorbaquén", "M10.9"
OTHERS = {
    "HTA": "I10",
    "anemia": "D64.9",
    "epilepsia": "G40.909",
    "obesidad": "E66.9",
    "migraña": "G43.909",
}
NEW = f"Mujer de 40 años con hipotiroidismo. Acude con {WORDING.upper()}."


@pytest.mark.slow
def test_a_corrected_wording_is_suggested_after_a_refit_with_no_restart(model, tmp_path):
    (link := tmp_path / "model").symlink_to(model)
    with Served(link, tmp_path / "state") as service:
        program, supervisor = service.program(), service.person(role="supervisor")

        def drafted(text=NEW):
            answer = program.post("/v1/suggest", json={"notes": [{"id": "1", "text": text}]})
            return answer.status_code == 200 and answer.json()["notes"][0]["sheet"]["diagnoses"]

        assert drafted() == ["E03.9"]
        for place, (words, code) in enumerate(OTHERS.items()):
            identifier, _ = service.add(
                f"Antecedentes de {words}. Presenta {WORDING}.", patient=f"p{place}"
            )
            sheet = {"version": 0, "codes": [code, CODE], "principal": CODE}
            assert program.put(f"/v1/notes/{identifier}/review", json=sheet).status_code == 200
        (unread, _), (read, page) = service.add(NEW), service.add(NEW)
        supervisor.get(page)

        told = service.review("refit")

        name = told.split()[-1]
        assert [line.split()[-2:] for line in told.splitlines() if CODE in line] == [["1", "0"]]
        assert "zorbaquen" in supervisor.get("/models").text
        assert drafted() == ["E03.9"]
        assert supervisor.post("/models", data={"name": name}).status_code == 303
        until(lambda: CODE in drafted())
        assert CODE not in drafted(f"Juicio clínico: anemia. Se descarta {WORDING}.")
        sheets = [program.get(f"/v1/notes/{own}/review").json() for own in (unread, read)]
        assert [CODE in own["codes"] for own in sheets] == [True, False]
        refitted = service.state / "models" / name
        assert Coder.load(refitted).evaluate([Note("1", NEW, (CODE, "E03.9"))])["micro_f1"] == 1

        service.review("delete-patient", "p0", "--yes")
        assert not refitted.exists()
        until(lambda: drafted() == ["E03.9"])
        (worker,) = psutil.Process(service.process.pid).children()
        worker.kill()
        until(lambda: not worker.is_running() and drafted() == ["E03.9"])
        link.unlink()
        until(lambda: drafted() is False)
        assert supervisor.get(page).status_code == 200


@pytest.mark.slow
def test_the_next_job_trains_on_the_signed_sheets_and_on_no_draft_or_objector(
    scene, notes, tmp_path, database
):
    rows = list(read_notes(notes["a"]))
    for place, note in enumerate(rows):
        number = store(database, note.id, note.patient, f"{note.text} Presenta gota.")
        change(database, number, sheet_of(*note.codes, CODE), "signed" if place >= 10 else "saved")
    made = scene(notes=notes | {"a": database.folder})
    change_list(made.site_state("a"), [rows[-1].patient], [])

    made.run()

    usable = [note for note in rows[10:] if note.patient != rows[-1].patient]
    learnt = Bundle.from_files(read_bundle_files(made.result / "model"), "").labels.patients
    splitter = made.site_state("a").splitter()
    assert learnt[CODE] == len({n.subject for n in usable if splitter.place(n.subject) == "train"})
    assert "delete-patient" in patient_use(made.site_state("a"), rows[-1].patient).warnings[0]


@pytest.mark.slow
def test_with_many_sheets_the_model_itself_is_trained_and_each_patient_counts_once(model, notes):
    bundle = Bundle.from_files(read_bundle_files(model), "")
    more = [*read_notes(notes["b"]), *read_notes(notes["c"])]
    assert len({note.subject for note in more}) == FEWEST_TO_RETRAIN
    fitter = Fitter(bundle, model, Hardware.choose("cpu"), lambda *_: None)

    many, few = fitter.fitted(more), fitter.fitted(more[:20])

    added = len({note.subject for note in more if "I10" in note.codes})
    assert many.labels.patients["I10"] == bundle.labels.patients["I10"] + added
    assert (many.tensors["bias"] != bundle.tensors["bias"]).all()
    assert (few.tensors, few.own, many.own) == (bundle.tensors, True, True)


def taught(*texts, known=lambda words: 0, marked=None, others=()):
    def mention(text):
        return (
            (Mention(CODE, ((text.index(marked), text.index(marked) + len(marked)),)),)
            if marked
            else ()
        )

    notes = [Note(str(n), text, (CODE,), evidence=mention(text)) for n, text in enumerate(texts)]
    notes += [Note(f"other{n}", text, ()) for n, text in enumerate(others)]
    return [own.words for own in taught_wordings([Drafted(n, Sheet()) for n in notes], known, 0.5)]


def test_a_wording_needs_two_marks_or_three_patients_and_to_be_new_and_precise():
    three = ["Tiene pie de fuego.", "Hoy, pie de fuego", "Con PIE DE FUEGO"]

    def known(words):
        return 0 if "pie de fuego" in words else 50

    assert taught(*three, known=known) == ["pie de fuego"]
    assert taught(*three[:2], known=known) == []
    assert taught(*three[:2], known=known, marked="pie de fuego") == ["pie de fuego"]
    assert taught(*three, known=lambda words: 50) == []
    assert taught(*three, known=known, others=["Pie de fuego."]) == []
    assert taught(*three, known=lambda words: None) == []
    assert taught(*["uno dos tres cuatro cinco seis siete ocho nueve"] * 3) == []


def test_a_shared_model_cannot_carry_wordings(model, tmp_path):
    bundle = Bundle.from_files(read_bundle_files(model), "")
    drafts = [Drafted(Note(str(n), "zorba", (CODE,)), Sheet()) for n in range(3)]
    wordings = tuple(taught_wordings(drafts, lambda words: 0, 0.5))
    replace(bundle, own=False, wordings=wordings).write(tmp_path, "")

    assert "damaged" in fedicd("serve", tmp_path, f"--state={tmp_path / 'state'}", "--port=0").err


@pytest.mark.parametrize("procedure", [False, True])
def test_a_wording_of_something_that_is_no_code_is_refused_at_loading(model, procedure):
    bundle = Bundle.from_files(read_bundle_files(model), "")
    wording = Wording(code="E11.1234567", procedure=procedure, words="zorba", score=0.5)
    with pytest.raises(InputError, match="damaged"):
        Bundle.from_files(replace(bundle, own=True, wordings=(wording,)).to_files(), "")


def test_a_refit_is_not_kept_if_its_patient_objects_meanwhile(model, database):
    change(database, store(database, "n1", "p1"), sheet_of("I10"))
    Refits(database).serve(model)

    def object_now(line):
        Patients(database).set_objection(["p1"], "the officer", objects=True)

    with pytest.raises(InputError, match="objected"):
        refit(database, None, "cpu", object_now, lambda *_: None)
    assert (Refits(database).all(), list(database.models.iterdir())) == ([], [])
