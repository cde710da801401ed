"""A frozen encoder in int8 or bf16."""

import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders import avx2, narrowing
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.encoder import Encoder, WordStates
from fedicd.models.encoders.files import FAMILIES
from fedicd.models.encoders.layers import Gelu, Int8Linear
from fedicd.models.hardware import Hardware, limit_threads
from fedicd.models.model import Model
from fedicd.settings import Settings
from tests.scenes import small_terms, write_encoder

NOTE = "Evolución favorable durante el ingreso, con fiebre. " * 31 + "Presenta neumonía"
AVX2 = frozenset({"avx2", "fma"})
AUTO, FP32 = Hardware.choose("cpu"), Hardware.choose("cpu", "fp32")

pytestmark = pytest.mark.skipif(
    not avx2.processor_features() >= AVX2, reason="the int8 kernels need AVX2"
)


@pytest.fixture(autouse=True)
def processor(monkeypatch):
    """One with just AVX2, unless a test says otherwise."""

    def pretend(features):
        monkeypatch.setattr(avx2, "processor_features", lambda: frozenset(features))

    pretend(AVX2)
    return pretend


@pytest.fixture(scope="module")
def wide(tmp_path_factory, notes):
    return write_encoder(tmp_path_factory.mktemp("wide"), "bert", notes, hidden_size=128)


def reader(files, hardware=AUTO, cache=None):
    return Encoder(files, chunk_tokens=64, hardware=hardware, cache=cache)


def states(encoder, text=NOTE):
    return torch.tensor(encoder.states(text).states).float()


@pytest.mark.parametrize("rows", [0, 1, 5, 6, 7, 50])
@pytest.mark.parametrize("bias", [False, True])
@torch.no_grad()
def test_an_int8_layer_is_near_its_float_one_and_treats_each_row_alone(rows, bias):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(192, 96, bias), torch.randn(2, rows, 192)
    narrow = Int8Linear(layer)
    found, exact = narrow(inputs), layer(inputs)
    assert found.shape == exact.shape
    assert (found - exact).norm() <= 0.03 * exact.norm()
    assert torch.equal(found[1, -1:], narrow(inputs[1, -1:]))


@torch.no_grad()
def test_no_sum_overflows_where_inputs_and_weights_line_up():
    """The worst case of each bound: blocks with 1 to 64 equal numbers, of either sign."""
    patterns = torch.ones(64, 64).tril()
    patterns = torch.cat([patterns, -patterns, torch.zeros(32, 64)])
    layer = torch.nn.Linear(64, len(patterns), bias=False)
    layer.weight.copy_(patterns)
    assert torch.allclose(Int8Linear(layer)(patterns), layer(patterns), rtol=0.05)


@torch.no_grad()
def test_an_outlier_coarsens_only_its_own_block():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(128, 32), torch.randn(6, 128)
    layer.weight[:, :64], inputs[:, 0] = 0, 1e6
    assert torch.allclose(Int8Linear(layer)(inputs), layer(inputs), atol=0.05)


@pytest.mark.parametrize("width", [0, 32, 33])
def test_gelu_is_pytorchs(width):
    inputs = torch.linspace(-9, 9, 100 * width).view(100, width) ** 3 / 9
    assert torch.allclose(Gelu()(inputs), torch.nn.functional.gelu(inputs), rtol=5e-4, atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_reads_in_fewer_bits_without_a_warning(tmp_path, notes, processor, family):
    files = write_encoder(tmp_path, family, notes, hidden_size=128)
    exact, keys = reader(files, FP32), set()
    for features, precision in ((AVX2, "int8"), ({"amx-bf16", *AVX2}, "bf16")):
        processor(features)
        narrow = reader(files)
        narrow.load()
        with warnings.catch_warnings(action="error"):
            found = states(narrow)
        assert narrow.narrow_precision == precision
        assert 0 < narrowing.error(states(exact), found) < 0.05
        assert not np.array_equal(*(own.encode([NOTE])[0].states for own in (narrow, exact)))
        assert not len(narrow.states(" ").spans)
        keys.add(narrow.key)
    assert len(keys | {exact.key}) == 3


def test_int8_states_depend_on_neither_other_notes_nor_threads_nor_the_cache(wide, tmp_path):
    encoder, threads = reader(wide), torch.get_num_threads()
    (alone,) = encoder.encode([NOTE])
    assert np.array_equal(alone.states, encoder.encode(["Tos.", NOTE, NOTE[9:]])[1].states)
    try:
        limit_threads(3)
        assert np.array_equal(alone.states, encoder.encode([NOTE])[0].states)
        assert torch.get_num_threads() == 3
    finally:
        limit_threads(threads)
    for _ in range(2):
        assert torch.equal(states(encoder), states(reader(wide, cache=StateCache(tmp_path, 10**7))))


def test_an_encoder_that_int8_damages_gets_the_next_precision(tmp_path, notes, processor):
    # Weights this large make attention so sharp that a small error picks another word.
    files = write_encoder(tmp_path, "bert", notes, hidden_size=128, initializer_range=0.35)
    assert torch.equal(states(reader(files)), states(reader(files, FP32)))
    processor({"avx512bf16", *AVX2})
    assert reader(files).narrow_precision == "bf16"


def test_it_stays_in_fp32_if_asked_or_tuned_or_the_machine_cannot_gain(wide, processor):
    assert reader(wide).narrow_precision == "int8"
    assert reader(wide, FP32).narrow_precision is None
    tuned = reader(wide)
    tuned.tune(Settings(tune="full"))
    assert tuned.narrow_precision is None
    with mock.patch("llvmlite.binding.check_jit_execution", side_effect=PermissionError):
        assert reader(wide).narrow_precision is None
    processor({"neon"})
    assert reader(wide).narrow_precision is None


def test_titles_and_the_first_releases_models_stay_in_fp32(wide):
    labels = LabelSet("full", ["I10"], {"I10": 9}, 5, closed=True, head_version=2)
    settings, catalogue = Settings(head="attention"), Catalogue(small_terms(), {})
    narrow, exact = (Model(settings, labels, catalogue, wide, own) for own in (AUTO, FP32))
    for model in (narrow, exact):
        model.embed_titles()
    assert narrow.encoder.narrow_precision == "int8"
    assert all(map(torch.equal, narrow.head.buffers(), exact.head.buffers()))
    old = Model(settings, replace(labels, head_version=1), catalogue, wide, AUTO)
    assert old.encoder.narrow_precision is None


def test_cached_notes_need_no_network_and_take_a_byte_a_number(wide, tmp_path):
    fresh = states(reader(wide, cache=StateCache(tmp_path, 10**7)))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.states")) < 1.2 * fresh.numel()
    with mock.patch("transformers.AutoModel.from_pretrained", side_effect=MemoryError):
        assert torch.equal(states(reader(wide, cache=StateCache(tmp_path, 10**7))), fresh)


def test_states_in_bytes_keep_small_dimensions_beside_a_huge_one():
    exact = np.random.RandomState(0).randn(100, 8) * [1000, 1, 1, 1, 1, 1, 0.01, 0]
    words = WordStates(exact.astype(np.float16), np.zeros((100, 2)), np.ones(100))
    assert np.all(abs(WordStates.of(words.in_bytes()).states - exact) <= 0.02 * exact.std(axis=0))
