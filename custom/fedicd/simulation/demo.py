"""Synthetic Spanish notes for three hospitals with different case mixes."""

import json
import random
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from fedicd.corpus.notes import Note
from fedicd.corpus.writing import write_notes
from fedicd.documents import read_mapping
from fedicd.files import write_file

EXAMPLE_NOTE = (
    "Varón de 70 años con HTA y diabetes mellitus tipo 2. Acude por fiebre y disnea. "
    "Juicio clínico: neumonía."
)
TITLES_FILE = "titles.tsv"

_PATIENTS = (220, 160, 120)
# Real coders also miss a code now and then, which keeps the scores off a perfect 1.
_UNCODED_MENTIONS = 0.05


def write_synthetic_notes(folder: Path, patients: tuple[int, ...] = _PATIENTS) -> dict[str, Path]:
    """The notes of each hospital and the codes' Spanish titles. Always the same ones."""
    material = read_mapping(Path(__file__).with_name("synthetic.yaml"))
    files = {}
    for (hospital, service), count in zip(material["hospitals"].items(), patients, strict=True):
        notes = _notes(material, hospital, service, count)
        files[hospital] = folder / f"{hospital}.jsonl"
        write_file(
            files[hospital], "".join(json.dumps(n, ensure_ascii=False) + "\n" for n in notes)
        )
    titles = (f"{code}\t{title}\n" for code, (title, _, _) in material["conditions"].items())
    write_file(folder / TITLES_FILE, "".join(titles))
    return files


def write_synthetic_reports(path: Path) -> Path:
    """Uncoded discharge reports, of the last few days."""
    reports = read_mapping(Path(__file__).with_name("synthetic_reports.yaml"))["reports"]
    notes = (
        Note(
            f"demo-{number:03}",
            own["text"].strip(),
            patient=f"synthetic-{number:03}",
            date=str(date.today() - timedelta(len(reports) - number)),
            service=own["service"],
        )
        for number, own in enumerate(reports, 1)
    )
    write_notes(path, notes)
    return path


def _notes(
    material: dict[str, Any], hospital: str, service: str, patients: int
) -> Iterator[dict[str, Any]]:
    dice = random.Random(hospital)
    conditions = material["conditions"]
    weights = [{service: 8, "general": 5}.get(own, 1) for _, own, _ in conditions.values()]

    def mention(kind: str, code: str) -> str:
        return str(dice.choice(material[kind]).format(dice.choice(conditions[code][2])))

    for patient in range(patients):
        opening = f"{dice.choice(['Varón', 'Mujer'])} de {dice.randint(25, 92)} años."
        for stay in range(dice.choice([1, 1, 1, 2])):
            codes = sorted(set(dice.choices(list(conditions), weights, k=dice.randint(2, 5))))
            sentences = [mention("present", code) for code in codes]
            sentences += dice.sample(material["routine"], 3)
            if dice.random() < 0.15:
                sentences.append(
                    mention("absent", dice.choice(sorted(conditions.keys() - set(codes))))
                )
            dice.shuffle(sentences)
            yield {
                "id": f"synthetic-{hospital}-{patient}-{stay}",
                "patient": f"synthetic-{hospital}-{patient}",
                "text": " ".join([opening, *sentences]),
                "codes": codes[:1] + [c for c in codes[1:] if dice.random() > _UNCODED_MENTIONS],
            }
