import random

import numpy as np
import pytest

from fedicd import Coder
from fedicd.languages.rules import CUE_KINDS
from tests.scenes import READERS, write_rows

CONDITIONS = {
    "I10": "hipertensión arterial",
    "E11.9": "diabetes mellitus tipo 2",
    "R50.9": "fiebre",
    "J18.9": "neumonía",
    "D64.9": "anemia",
    "E66.9": "obesidad",
    "G43.909": "migraña",
    "R55": "síncope",
    "K35.80": "apendicitis aguda",
    "G40.909": "epilepsia",
    "R06.00": "disnea",
    "E03.9": "hipotiroidismo",
}
# Training notes only ever affirm these, so their other mentions can be told by the cue alone.
ALWAYS_AFFIRMED = {"K74.60": "cirrosis hepática", "I48.91": "fibrilación auricular"}
AFFIRMED = ["Presenta {}.", "Juicio clínico: {}.", "Se objetiva {}.", "Sin alergias, pero con {}."]
# The last wording of each is kept out of training.
QUALIFIED = {
    "negation": [
        "Sin {}.",
        "No presenta {}.",
        "Se descarta {}.",
        "{}: no.",
        "Niega haber tenido {}.",
    ],
    "uncertainty": ["Posible {}.", "Sospecha de {}.", "Cuadro sugestivo de {}."],
    "family": ["Madre con {}.", "Antecedentes familiares: {}.", "Su abuela padeció {}."],
    "condition": ["Si {}, acudirá.", "Volver en caso de {}.", "Consultar si aparece {}."],
}


def qualified(text):
    words = READERS.read(text)
    return {
        kind: [text[slice(*span)] for span in words.spans[words.cues[:, column] > 0]]
        for column, kind in enumerate(CUE_KINDS)
        if words.cues[:, column].any()
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Sin fiebre, tos ni disnea. Cefalea.", {"negation": ["fiebre", "tos", "ni", "disnea"]}),
        ("No refiere tos pero sí disnea", {"negation": ["refiere", "tos"]}),
        ("Sin embargo, presenta tos", {}),
        ("Tos, urocultivo negativo", {"negation": ["urocultivo"]}),
        ("No se descarta neumonía", {"uncertainty": ["neumonía"]}),
        ("Antecedentes familiares:\ndiabetes. Tos", {"family": ["diabetes"]}),
        ("She denies fever but has a cough", {"negation": ["fever"]}),
        ("Mother with diabetes; history of gout", {"family": ["diabetes"], "history": ["gout"]}),
        ("sin", {}),
        ("Fiebre: no. Tos: sí", {"negation": ["Fiebre"]}),
        ("HTA: no, DM: desde 2010", {"negation": ["HTA"]}),
        (
            "Renal vein invasion:\nNot identified\nThe tumor",
            {"negation": ["Renal", "vein", "invasion"]},
        ),
        ("Fiebre: no cede", {"negation": ["cede"]}),
        ("VIH negativo", {"negation": ["VIH"]}),
        (f"Niega {'tos, ' * 20}disnea", {"negation": [*["tos"] * 20, "disnea"]}),
        (f"{'Tos. ' * 8}Niega fiebre o\ndisnea", {"negation": ["fiebre", "disnea"]}),
        ("Sin fiebre\ndisnea", {"negation": ["fiebre"]}),
        (f"{'Tos. ' * 8}Sin fiebre\n- disnea", {"negation": ["fiebre"]}),
    ],
)
def test_a_cue_reaches_to_the_end_of_its_sentence_or_to_a_turn(text, expected):
    assert qualified(text) == expected


def test_a_condition_is_told_from_a_yes_by_its_accent():
    words = READERS.read(text := "Tos no, pero sí disnea. Si fiebre, acudirá. Cefalea")
    assert [text[slice(*span)] for span in words.spans[words.conditions == 1]] == ["fiebre"]


def write_site(path, coded_kinds):
    dice, rows = random.Random(path.name), []
    for number in range(90):
        sentences, codes = [], []
        for code, name in dice.sample(sorted((CONDITIONS | ALWAYS_AFFIRMED).items()), 5):
            kind = dice.choice([None, None, None, *QUALIFIED]) if code in CONDITIONS else None
            sentences.append(dice.choice(QUALIFIED[kind][:-1] if kind else AFFIRMED).format(name))
            codes += [code] * (kind in (None, *coded_kinds))
        name = f"{path.stem}{number}"
        rows.append({"id": name, "patient": name, "text": " ".join(sentences), "codes": codes})
    return write_rows(path, rows)


def suggested_share(coder, wording, conditions):
    notes = [f"Presenta vómitos. {wording.format(name)} Alta." for name in conditions.values()]
    found = coder.predict(notes, top=0)
    return np.mean([c in {s.code for s in own} for c, own in zip(conditions, found, strict=True)])


@pytest.mark.parametrize("coded_kinds", [(), ("uncertainty",)])
def test_the_head_learns_which_qualified_mentions_the_hospitals_code(scene, tmp_path, coded_kinds):
    federation = scene(
        notes={site: write_site(tmp_path / f"{site}.jsonl", coded_kinds) for site in "abc"}
    )
    federation.run(rounds=5, local_epochs=6, select_by="loss")
    coder, conditions = Coder.load(federation.result), CONDITIONS | ALWAYS_AFFIRMED
    assert suggested_share(coder, "Ingresa por {}.", conditions) > 0.9
    assert suggested_share(coder, "Madre con {0}. Ingresa por {0}.", conditions) > 0.9
    for kind, wordings in QUALIFIED.items():
        for wording in wordings:
            share = suggested_share(coder, wording, conditions)
            assert share > 0.9 if kind in coded_kinds else share < 0.1, wording
