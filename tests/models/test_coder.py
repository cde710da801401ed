import json
import shutil
from dataclasses import replace

import pytest

from fedicd import Coder, InputError
from fedicd.models.bundle import Bundle, read_bundle_files

NOTE = "Mujer de 80 años 🙂. Antecedentes de hipotiroidismo. Presenta fiebre."


@pytest.fixture(scope="module")
def coder(trained):
    return Coder.load(trained.result / "model")


def test_suggestions_are_ranked_explained_and_filled_up_to_top(coder):
    (suggestions,) = coder.predict([NOTE], top=40)
    assert len(suggestions) == 40
    assert [s.score for s in suggestions] == sorted((s.score for s in suggestions), reverse=True)
    chosen = {s.code: s for s in suggestions if s.suggested}
    assert chosen.keys() == {"E03.9", "R50.9"}
    (span, *_) = chosen["R50.9"].evidence
    assert "fiebre" in NOTE[span.start : span.end]
    assert chosen["R50.9"].description == "Fiebre no especificada"
    assert coder.predict([NOTE], top=1) == [suggestions[:2]]


@pytest.mark.parametrize("text", ["", " \n", "de la", "…", "x" * 5000, "发烧 咳嗽", "\0"])
def test_a_note_without_known_words_gets_no_suggestion(coder, text):
    assert coder.predict([text], top=0) == [[]]


def test_one_string_is_not_taken_for_a_list_of_letters(coder):
    with pytest.raises(InputError, match=r"pass \[text\]"):
        coder.predict(NOTE)


@pytest.fixture
def model(tmp_path, trained):
    return shutil.copytree(trained.result / "model", tmp_path / "model")


@pytest.mark.parametrize(
    "name", ["bundle.json", "head.safetensors", "catalogue.json", "encoder/model.safetensors"]
)
def test_a_damaged_bundle_is_refused(model, name):
    (model / name).write_bytes((model / name).read_bytes()[:-4] + b"0000")
    with pytest.raises(InputError, match="download the `model` folder"):
        Coder.load(model)


def test_a_bundle_from_a_later_release_asks_for_an_upgrade(model):
    manifest = json.loads((model / "bundle.json").read_text())
    (model / "bundle.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(InputError, match="Upgrade fedicd"):
        Coder.load(model)


def test_a_phrase_table_that_would_break_on_one_phrase_is_refused_at_once(model):
    bundle = Bundle.from_files(read_bundle_files(model), "")
    keys = bundle.tensors["phrases.keys"].copy()
    keys[-1] |= 0xFFFFF
    replace(bundle, tensors=bundle.tensors | {"phrases.keys": keys}).write(model, "")
    with pytest.raises(InputError, match="do not fit"):
        Coder.load(model)
