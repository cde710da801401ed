"""Headings and sections, and what the head learns from them."""

import random

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedicd import Coder
from fedicd.languages.rules import SECTION_KINDS
from fedicd.models.heads.mention.phrases import find_headings
from tests.models.heads.test_cues import CONDITIONS
from tests.scenes import READERS, write_rows


def by_section(text):
    words, found = READERS.read(text), {}
    for span, kind in zip(words.spans, words.sections, strict=True):
        found.setdefault(SECTION_KINDS[kind] if kind >= 0 else None, []).append(text[slice(*span)])
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "ENFERMEDAD ACTUAL: tos\nJuicio clínico\nGripe",
            {"course": ["tos"], "diagnosis": ["Gripe"]},
        ),
        ("Tos. JUICIO CLINICO. Gripe", {None: ["Tos"], "diagnosis": ["Gripe"]}),
        ("2. Antecedentes familiares:\r\n- Asma", {None: ["2"], "family": ["Asma"]}),
        ("Antecedentes\nHTA: grave\nAsma", {"history": ["HTA", "grave", "Asma"]}),
        ("Plan: reposo\nFIRMADO: Ruiz", {"plan": ["reposo"], None: ["FIRMADO", "Ruiz"]}),
        ("Se cambia el tratamiento: tos", {None: ["cambia", "tratamiento", "tos"]}),
        ("Final diagnosis:\nTumor of the lung", {"diagnosis": ["Tumor", "lung"]}),
        ("", {}),
    ],
)
def test_a_heading_starts_a_section_and_is_no_mention(text, expected):
    assert by_section(text) == expected


def note(coded, other, headings, dice):
    parts = [
        f"{heading}:\n{name.capitalize()}."
        for heading, name in zip(headings, (coded, other), strict=True)
    ]
    return "\n".join(dice.sample(parts, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "headings", [("Juicio clínico", "Recomendaciones"), ("Hallazgo firme", "Vigilancia futura")]
)
def test_the_head_learns_which_sections_are_coded(scene, tmp_path, headings):
    dice, files = random.Random(0), {}
    for site in "abc":
        rows = []
        for number in range(60):
            (code, coded), (_, other) = dice.sample(sorted(CONDITIONS.items()), 2)
            text = note(coded, other, headings, dice) + "\nZubizarreta:\nAlta." * (site == "a")
            rows.append({"id": number, "patient": number, "text": text, "codes": [code]})
        files[site] = write_rows(tmp_path / f"{site}.jsonl", rows)
    federation = scene(notes=files)
    federation.run(rounds=4, local_epochs=8, select_by="loss")
    texts = [note("cirrosis hepática", "fibrilación auricular", headings, dice) for _ in range(4)]
    for found in Coder.load(federation.result).predict(texts, top=50):
        best = {kind: max(s.score for s in found if s.code[0] == kind) for kind in "KI"}
        assert best["K"] > 5 * best["I"]
    keys = load_file(federation.result / "model/head.safetensors")["phrases.keys"]
    assert not np.isin(find_headings(READERS.read("Zubizarreta:\nAlta")), keys).any()
