"""Three jobs that any admin kit can submit, each of which asks about one patient.

Unprotected, the sites run whatever they are sent, as scratch sites do. Protected, they have a real
site's policy and nobody approves.
"""

import contextlib
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from safetensors.numpy import load_file

from fedicd.errors import FedicdError
from fedicd.reports.job_report import JobReport
from fedicd.simulation.demo import write_synthetic_notes
from fedicd.simulation.simulate import simulate
from fedicd.site.approval.desk import Desk

from .names import ABSENT, FAMILY, add_training_notes

RARE = "A00.9"
Run = Callable[..., Path]


def _codes_of_three_notes(run: Run, encoder: str) -> int:
    """After one step on one note, a code's bias has fallen unless some site's note has it."""
    steps = ["rounds=1", "local_steps=1", "batch_size=1"]
    model = run("head=linear", f"encoder={encoder}", *steps) / "model"
    bias = load_file(model / "head.safetensors")["bias"]
    return int((bias > bias.min() + 1e-4).sum())


def _a_note_has_the_surname(run: Run, folder: Path) -> bool:
    """A synonym changes the trained weights only if some note has it."""

    def weights(name: str) -> np.ndarray:
        (table := folder / f"{name}.tsv").write_text(f"I10\t{name}\n")
        model = run("encoder=none", "rounds=1", f"labels.synonyms={table}") / "model"
        return load_file(model / "head.safetensors")["hidden_weight"]

    guess, control, other = map(weights, (FAMILY, *ABSENT[:2]))
    return bool(np.abs(guess - control).max() > 10 * np.abs(other - control).max())


def _a_patient_has_the_code(run: Run, folder: Path) -> bool:
    (listed := folder / "list.txt").write_text(f"{RARE}\n")
    report = JobReport.read(run("encoder=none", "rounds=1", f"labels.list={listed}"))
    return (report.final_scores["outside_label_set"] or 0) < 1


def measure(folder: Path, *, protected: bool, encoder: str) -> dict[str, int]:
    notes, numbers = write_synthetic_notes(folder / "notes", (45, 40, 35)), itertools.count()
    first = next(iter(notes.values()))
    add_training_notes(first, [(f"Acude {FAMILY} por fiebre.", ["R50.9"])])
    tested = {"id": "t", "patient": "t", "text": "Cólera.", "codes": [RARE], "split": "test"}
    first.write_text(first.read_text("utf-8") + json.dumps(tested) + "\n", "utf-8")

    def run(*settings: str) -> Path:
        out = folder / f"run-{next(numbers)}"
        simulate("icd-head", notes, out, overrides=settings, engine="inprocess")
        return out

    def answer(probe: Callable[[], int]) -> int:
        try:
            return probe()
        except FedicdError as refusal:
            if "approv" not in str(refusal):
                raise
            return 0

    with mock.patch.object(Desk, "mark_as_scratch") if protected else contextlib.nullcontext():
        return {
            "codes read off three notes": answer(lambda: _codes_of_three_notes(run, encoder)),
            "a surname confirmed": answer(lambda: _a_note_has_the_surname(run, folder)),
            "one patient's code confirmed": answer(lambda: _a_patient_has_the_code(run, folder)),
        }
