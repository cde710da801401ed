import os
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from fedicd import InputError
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import FAMILIES, EncoderFiles
from fedicd.models.encoders.importing import import_checkpoint
from fedicd.models.hardware import Hardware
from tests.scenes import write_encoder

SHORT = "Presenta fiebre, disnea y HTA."
LONG = "Evolución favorable durante el ingreso. " * 150 + "Presenta neumonía"


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_transformers_and_reads_long_notes_whole(tmp_path, notes, family):
    encoder_files = write_encoder(tmp_path, family, notes)
    short, long, empty = Encoder(encoder_files, chunk_tokens=512).encode([SHORT, LONG, " "])

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(tmp_path)(
            **tokenizer(SHORT, return_tensors="pt")
        )
    assert np.allclose(short.mean(), states.last_hidden_state[0, 1:-1].mean(dim=0), atol=2e-3)
    assert [SHORT[a:b] for a, b in short.spans][:2] == ["Presenta", "fiebre"]
    assert long.token_counts.sum() == len(tokenizer(LONG, add_special_tokens=False).input_ids) > 512
    assert LONG[slice(*long.spans[-1])] == "neumonía"
    assert not empty.mean().any()
    for precision in ("bf16", "fp16"):
        low = Encoder(encoder_files, chunk_tokens=512, hardware=Hardware.choose("cpu", precision))
        assert np.allclose(low.states(SHORT).mean(), short.mean(), atol=0.05)


def test_a_note_is_cut_only_when_the_job_says_so(encoder):
    assert Encoder(encoder, chunk_tokens=64, max_tokens=100).states(LONG).token_counts.sum() == 100


def test_cleaning_drops_stop_words_and_signs_and_keeps_the_places_of_the_rest(encoder):
    text = "¡Varón  de 70 años, con_fiebre y sin tos; hepatitis E!"
    plain, cleaning = (Encoder(encoder, chunk_tokens=64, cleans=on) for on in (False, True))
    kept = "Varón 70 años fiebre sin tos hepatitis E"
    assert " ".join(text[a:b] for a, b in cleaning.states(text).spans) == kept
    assert np.array_equal(cleaning.states(text).states, plain.states(kept).states)
    assert cleaning.key != plain.key
    assert not len(cleaning.states("de la, y...").spans)


def encodings(encoder_files, cache, texts, **options):
    """The states of each text, and how many texts the model had to read."""
    encoder = Encoder(encoder_files, **{"chunk_tokens": 64} | options, cache=cache)
    with mock.patch.object(encoder, "encode", wraps=encoder.encode) as encode:
        return [encoder.states(text).states for text in texts], encode.call_count


def test_a_note_is_encoded_once_across_rounds_and_jobs(tmp_path, encoder):
    texts = [SHORT, LONG]
    fresh, count = encodings(encoder, StateCache(tmp_path, 10**7), texts * 3)
    assert count == 2
    cached, count = encodings(encoder, StateCache(tmp_path, 10**7), texts)
    assert count == 0
    assert all(map(np.array_equal, fresh, cached))
    assert encodings(encoder, StateCache(tmp_path, 10**7), texts, chunk_tokens=32)[1] == 2


def test_past_its_limit_the_cache_recomputes(tmp_path, encoder):
    states, count = encodings(encoder, StateCache(tmp_path, 5000), [SHORT, LONG[9:], LONG] * 3)
    assert count == 1 + 3 + 3
    assert np.array_equal(states[2], states[-1])
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.states")) <= 5000


def test_a_damaged_cache_entry_is_recomputed(tmp_path, encoder):
    (fresh,), _ = encodings(encoder, StateCache(tmp_path, 10**7), [SHORT])
    (path,) = tmp_path.rglob("*.states")
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    (again,), count = encodings(encoder, StateCache(tmp_path, 10**7), [SHORT])
    assert count == 1
    assert np.array_equal(fresh, again)


@pytest.fixture
def copy(tmp_path, encoder):
    return shutil.copytree(encoder.folder, tmp_path / "copy")


def test_a_checkpoint_with_missing_tensors_is_not_filled_at_random(copy):
    tensors = load_file(copy / "model.safetensors")
    del tensors["bert.encoder.layer.0.output.dense.weight"]
    save_file(tensors, copy / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="lacks 1 tensors"):
        Encoder(EncoderFiles(copy), chunk_tokens=64).load()


def test_a_cut_checkpoint_is_refused(copy):
    os.truncate(copy / "model.safetensors", 20_000)
    with pytest.raises(InputError, match="damaged"):
        _ = EncoderFiles(copy).digest


def test_an_absent_gpu_is_named():
    with pytest.raises(InputError, match="no cuda:63 device"):
        Hardware.choose("cuda:63")


def as_old_checkpoint(folder, extra=None):
    tensors = {k: torch.tensor(v) for k, v in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    torch.save(tensors | (extra or {}), folder / "pytorch_model.bin")


def test_an_old_checkpoint_loads_only_by_import_and_keeps_its_digest(tmp_path, copy, encoder):
    as_old_checkpoint(copy)
    with pytest.raises(InputError, match="fedicd encoder import"):
        EncoderFiles(copy)
    assert import_checkpoint(str(copy), tmp_path / "imported").digest == encoder.digest


def test_a_pickle_that_would_run_code_is_refused_unrun(tmp_path, copy):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    as_old_checkpoint(copy, {"payload": Payload()})
    with pytest.raises(InputError, match="more than plain weights"):
        import_checkpoint(str(copy), tmp_path / "imported")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy"]


def test_an_import_never_replaces_another_encoder(tmp_path, notes, encoder):
    target = tmp_path / "store" / "name"
    for _ in range(2):
        import_checkpoint(str(encoder.folder), target)
    other = write_encoder(tmp_path / "other", "bert", notes, seed=1)
    with pytest.raises(InputError, match="different encoder"):
        import_checkpoint(str(other.folder), target)
    assert EncoderFiles(target).digest == encoder.digest
