"""What transformers would make of a checkpoint, left to itself: hub code, and misread text."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

from fedicd import InputError
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.evaluation.ranking import Decision
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.importing import import_checkpoint
from fedicd.models.encoders.transformer import Transformer
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.pretraining import Pretraining
from fedicd.settings import Settings
from tests.scenes import write_encoder

CPU = Hardware.choose("cpu")
TEXT = "Varón con neumonía"


def change(path, **fields):
    content = json.loads(path.read_text()) | fields
    path.write_text(json.dumps(content))


@pytest.fixture
def copy(tmp_path, encoder):
    return shutil.copytree(encoder.folder, tmp_path / "copy")


@pytest.mark.parametrize("language_head", [False, True])
def test_no_kernel_is_sought_on_the_hub_for_a_gpu(copy, monkeypatch, language_head):
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    change(copy / "config.json", attn_implementation="kernels-community/flash-attn")
    # transformers looks for kernels whenever a network changes between training and scoring.
    with mock.patch("transformers.modeling_utils.kernelize", create=True) as kernelize:
        network = Transformer(EncoderFiles(copy), CPU, language_head=language_head).network
        network.train()
        network.eval()
    assert not kernelize.called
    assert not network.use_kernels
    assert network.config._attn_implementation == "sdpa"


def test_a_quantised_checkpoint_is_refused(copy):
    change(copy / "config.json", quantization_config={"quant_method": "eetq"})
    with pytest.raises(InputError, match="may download code"):
        EncoderFiles(copy)


def published_ids(folder):
    rules = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return rules(TEXT, add_special_tokens=False).input_ids


def ids_read(encoder_files):
    return Transformer(encoder_files, CPU).tokenise([TEXT])["input_ids"][0]


def cased_without_saying_so(folder):
    """BERT's class lowers the case unless tokenizer_config.json says otherwise."""
    rules = json.loads((folder / "tokenizer.json").read_text())
    change(folder / "tokenizer.json", normalizer=rules["normalizer"] | {"lowercase": False})
    (folder / "tokenizer_config.json").unlink()
    return folder


@pytest.fixture(params=["characters read as bytes", "case"])
def misread(request, tmp_path, notes, copy):
    if request.param == "case":
        return cased_without_saying_so(copy)
    folder = write_encoder(tmp_path / "roberta", "roberta", notes).folder
    rules = json.loads((folder / "tokenizer.json").read_text())
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"▁Varóncoeumí", "Va", "ón"]
    model = {"vocab": {p: n for n, p in enumerate(pieces)}, "merges": [["V", "a"], ["ó", "n"]]}
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    change(
        folder / "tokenizer.json",
        model=rules["model"] | model,
        pre_tokenizer=spaces,
        added_tokens=[],
    )
    return folder


def test_an_import_mends_a_tokenizer_that_transformers_misreads(tmp_path, misread):
    left_alone = transformers.AutoTokenizer.from_pretrained(misread)
    assert left_alone(TEXT, add_special_tokens=False).input_ids != published_ids(misread)
    imported = import_checkpoint(str(misread), tmp_path / "imported")
    assert ids_read(imported) == published_ids(misread)
    assert Transformer(imported, CPU).tokenizer.mask_token == left_alone.mask_token
    for source in (misread, imported.folder):
        assert import_checkpoint(str(source), tmp_path / "again").digest == imported.digest


def test_nothing_is_trained_on_misread_text(misread):
    encoder_files, message = EncoderFiles(misread), r"reads 'Varón' as .*fedicd encoder import"
    with pytest.raises(InputError, match=message):
        Encoder(encoder_files, chunk_tokens=64, hardware=CPU).encode([TEXT])
    with pytest.raises(InputError, match=message):
        Pretraining(Settings(stage="pretrain", tune="lora"), encoder_files, CPU)


def test_a_model_trained_on_misread_text_goes_on_reading_it_so(encoder, copy):
    labels = LabelSet("full", ["I10"], {"I10": 5}, 5, True)
    model = Model(Settings(head="mlp"), labels, Catalogue({}, {}), encoder, CPU)
    bundle = model.to_bundle(Decision(0.5, {}), UNBOUNDED)
    opened = Model.from_bundle(bundle, EncoderFiles(cased_without_saying_so(copy)), CPU)
    assert np.array_equal(opened.encoder.states(TEXT).states, model.encoder.states(TEXT).states)


def test_an_option_that_overrules_tokenizer_json_is_no_misreading(tmp_path, copy):
    change(copy / "tokenizer_config.json", do_lower_case=False)
    imported = import_checkpoint(str(copy), tmp_path / "imported")
    assert imported.digest == EncoderFiles(copy).digest
    assert ids_read(imported) != published_ids(copy)


def test_a_tokenizer_that_names_no_special_tokens_is_refused(copy):
    (copy / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    with pytest.raises(InputError, match="has no cls_token"):
        Transformer(EncoderFiles(copy), CPU)


def test_debertas_newer_language_head_gives_transformers_own_logits(tmp_path, notes):
    encoder_files = write_encoder(tmp_path, "deberta-v2", notes, legacy=False)
    transformer = Transformer(encoder_files, CPU, language_head=True)
    ids, mask = map(torch.tensor, transformer.pad([[10, 11, 12]]))
    expected = transformer.network(ids, mask.long()).logits
    assert torch.allclose(transformer.token_logits(transformer.last_layer(ids, mask)), expected)
    assert encoder_files.has_language_head
    change(tmp_path / "config.json", legacy=True)
    assert not encoder_files.has_language_head
