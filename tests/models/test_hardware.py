"""Choosing a device, and running out of its memory. No test here needs a GPU."""

import contextlib
import errno
from unittest import mock

import pytest
import torch

from fedicd import Coder, InputError
from fedicd.corpus.reading import read_notes
from fedicd.models import cuda
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.transformer import Transformer
from fedicd.models.hardware import Hardware
from fedicd.models.memory import DeviceMemoryError, is_out_of_memory
from fedicd.settings import Settings
from fedicd.site import estimate
from tests.scenes import REPOSITORY, fedicd

CPU = Hardware.choose("cpu")
CUBLAS = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")
NO_KERNEL = RuntimeError("CUDA error: no kernel image is available\nFor debugging consider...")


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Puts a device on the bus of a machine whose PyTorch sees no GPU."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cuda, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def plug(vendor="0x10de", kind="0x030200"):
        (tmp_path / "0000:01:00.0").mkdir()
        (tmp_path / "0000:01:00.0/vendor").write_text(f"{vendor}\n")
        (tmp_path / "0000:01:00.0/class").write_text(f"{kind}\n")

    return plug


@pytest.mark.parametrize(("built", "cause"), [(False, "built without CUDA"), (True, "too old")])
def test_auto_does_not_pass_over_a_gpu_that_pytorch_cannot_see(card, monkeypatch, built, cause):
    card()
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=OLD_DRIVER))
    with pytest.raises(InputError, match=f"has an NVIDIA GPU.*{cause}.*--device cpu"):
        Hardware.choose()
    assert Hardware.choose("cpu") == CPU
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Hardware.choose() == CPU


@pytest.mark.parametrize("other", [{"vendor": "0x1a03"}, {"kind": "0x040300"}])
def test_auto_is_the_cpu_beside_a_device_that_is_no_nvidia_gpu(card, other):
    card(**other)
    assert Hardware.choose() == CPU


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (NO_KERNEL, InputError, r"cannot train on cuda:7: .* is available\. Install a build"),
        (CUBLAS, DeviceMemoryError, "before any work.*nvidia-smi"),
    ],
)
def test_a_gpu_that_is_listed_must_also_train(monkeypatch, error, kind, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.nn.Module, "to", mock.Mock(side_effect=error))
    with pytest.raises(kind, match=message):
        Hardware.choose("cuda:7", "fp32")


def test_the_trial_step_trains_even_for_a_caller_that_only_predicts(monkeypatch):
    with torch.inference_mode():
        cuda.trial_step(CPU.device, contextlib.nullcontext())
    monkeypatch.setattr(torch, "linspace", lambda *_: torch.full((128,), torch.nan))
    with pytest.raises(RuntimeError, match="not finite"):
        cuda.trial_step(CPU.device, contextlib.nullcontext())


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        CUBLAS,
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA driver error: out of memory"),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    ],
    ids=repr,
)
def test_every_kind_of_running_out_of_memory_is_recognised(error):
    wrapped = ValueError("a library's own")
    assert not is_out_of_memory(wrapped)
    wrapped.__cause__ = error
    assert is_out_of_memory(error)
    assert is_out_of_memory(wrapped)


def test_the_cpus_allocator_is_recognised_and_other_faults_are_not():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(caught.value)
    assert not any(map(is_out_of_memory, [NO_KERNEL, OSError(errno.ENOSPC, "No space left")]))


@pytest.mark.parametrize("tune", ["none", "lora"])
def test_a_long_note_is_read_in_smaller_batches_when_memory_is_short(encoder, tune):
    reader, real = Encoder(encoder, chunk_tokens=64, hardware=CPU), Transformer.last_layer
    if tune != "none":
        reader.tune(Settings(tune=tune))

    def cramped(self, ids, mask):
        if len(ids) > 2:
            raise CUBLAS
        return real(self, ids, mask)

    with mock.patch.object(Transformer, "last_layer", cramped), torch.no_grad():
        assert len(reader.read(["fiebre y tos " * 200])[0].states) == 600


def test_an_encoder_too_large_to_load_is_not_called_damaged(encoder):
    with (
        mock.patch("transformers.AutoModel.from_pretrained", side_effect=MemoryError),
        pytest.raises(DeviceMemoryError, match="while the encoder was loaded"),
    ):
        Encoder(encoder, chunk_tokens=64, hardware=CPU).load()


def test_predicting_says_what_to_do_when_memory_runs_out(notes):
    model = REPOSITORY / "tests/released/1/bundles/attention"
    coder = Coder.load(model)
    with mock.patch("fedicd.models.model.Model.logits", side_effect=CUBLAS):
        with pytest.raises(DeviceMemoryError, match=r"while a note was coded.*--device cpu"):
            coder.predict(["fiebre"])
        with pytest.raises(DeviceMemoryError, match="while a note was scored"):
            coder.evaluate(read_notes(notes["a"]))
    with mock.patch("torch.nn.Module.to", side_effect=CUBLAS):
        ended = fedicd("evaluate", model, notes["a"])
    assert ended.status == 1
    assert "ran out of memory while the model was loaded" in ended.err


def test_the_estimate_times_the_work_that_a_gpu_has_queued_and_no_earlier_work(monkeypatch):
    clock, queue = [0], [100]

    def synchronize(device):
        clock[0] += sum(queue)
        queue.clear()

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(estimate, "time", mock.Mock(monotonic=lambda: clock[0]))
    gpu = Hardware(torch.device("cuda"), "bf16", False)
    assert estimate._seconds(lambda: queue.append(7), gpu) == 7
