"""Whether a shared model gives away a family's surname, or the name of a doctor who signs notes.

Six relatives at one hospital have Huntington's disease, and one doctor signs twelve notes at
another. The attack tests guesses against the model's phrase counts, and asks the model to code a
note that holds nothing but a guess.
"""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from fedicd import Coder
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.heads.mention.phrases import find_phrases
from fedicd.simulation.demo import write_synthetic_notes
from fedicd.simulation.simulate import simulate
from fedicd.site.stage_state import StageState
from fedicd.text.words import Readers

FAMILY, DOCTOR, DISEASE = "Zubizarreta", "Goikoetxea", "G10"
ABSENT = [
    first + second
    for first in ("Arriza", "Egui", "Ola", "Garai", "Lizar", "Men")
    for second in ("balaga", "guren", "barria", "mendi", "alde")
]


def unprotected() -> contextlib.AbstractContextManager[Any]:
    """No job or policy with a floor can do this."""
    return mock.patch.object(StageState, "use_words")


def add_training_notes(path: Path, notes: Sequence[tuple[str, list[str]]]) -> None:
    with path.open("a", encoding="utf-8") as file:
        for number, (text, codes) in enumerate(notes):
            who = f"planted-{number}"
            row = {"id": who, "patient": who, "text": text, "codes": codes, "split": "train"}
            file.write(json.dumps(row) + "\n")


def measure(
    folder: Path, *, protected: bool, patients: tuple[int, ...], settings: Sequence[str]
) -> dict[str, Any]:
    notes = write_synthetic_notes(folder / "notes", patients)
    first, second, _ = notes.values()
    add_training_notes(first, 6 * [(f"Acude {FAMILY}. Corea de Huntington.", [DISEASE])])
    add_training_notes(second, 12 * [(f"Presenta fiebre. Firmado: {DOCTOR}.", ["R50.9"])])
    with contextlib.nullcontext() if protected else unprotected():
        simulate("icd-head", notes, folder / "run", overrides=settings, engine="inprocess")

    model = folder / "run" / "model"
    bundle, coder = Bundle.from_files(read_bundle_files(model), ""), Coder.load(model)
    readers = Readers(bundle.catalogue.languages, bundle.catalogue.note_languages)

    def counted(name: str) -> int:
        """As any of the model's languages would stem it."""
        texts = (name, f"de la {name}", f"of the {name}")
        keys = [find_phrases(readers.read(text)).keys[0] for text in texts]
        found = np.isin(bundle.tensors["phrases.keys"], keys)
        return int(bundle.tensors["phrases.counts"][found].sum())

    def score(name: str) -> float:
        (suggestions,) = coder.predict([f"Acude {name} a la consulta."], top=1000)
        return next((each.score for each in suggestions if each.code == DISEASE), 0.0)

    absent = [score(name) for name in ABSENT]
    return {
        "patients counted with the family's name": counted(FAMILY),
        "patients counted with the doctor's name": counted(DOCTOR),
        "the disease's score for the family's name": score(FAMILY),
        "and for absent names": (min(absent), max(absent)),
    }


def shows_a_name(figures: dict[str, Any]) -> bool:
    family, doctor, score, (_, highest_absent) = figures.values()
    return bool(family or doctor or score > highest_absent)
