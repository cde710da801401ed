"""Whether this machine has an NVIDIA GPU, and whether PyTorch can train on it."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from fedicd.models.training.adamw import AdamW

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"


def has_gpu() -> bool:
    """Asks the bus too, since PyTorch answers alike for no GPU and for one that it cannot use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return torch.cuda.is_available() or any(map(_is_gpu, _PCI_DEVICES.glob("*")))


def _is_gpu(device: Path) -> bool:
    try:
        vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
    except OSError:
        return False
    return vendor == _NVIDIA and kind.startswith(_DISPLAY_CONTROLLER)


def why_unseen() -> str:
    """The cause and the remedy, for a device that PyTorch does not offer."""
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA. Install a build that has it."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return (
            f"{first_line(error)} Check that `nvidia-smi` works for this account, and that its "
            f"driver supports CUDA {torch.version.cuda}."
        )
    return f"It counts {torch.cuda.device_count()}, from cuda:0. Name one of those."


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(". ") + "."


@torch.inference_mode(False)
@torch.enable_grad()
def trial_step(device: torch.device, autocast: AbstractContextManager[Any]) -> None:
    """Trains once through each library that a job needs: cuBLAS, cuDNN, attention and AdamW.

    A build of PyTorch lists cards for which it has no code, and fails only at the first kernel.
    """
    gru = torch.nn.GRU(16, 16, batch_first=True).to(device)
    inputs = torch.linspace(-1, 1, 128).view(1, 8, 16).to(device)
    states, _ = gru(inputs)
    with autocast:
        heads = (states @ states.mT)[None]
        output = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
    output.float().square().sum().backward()
    AdamW([{"params": gru.parameters(), "lr": 1e-3, "weight_decay": 0.01}]).step()
    # Reading a result waits for the device, which reports its errors no sooner.
    if not all(parameter.isfinite().all() for parameter in gru.parameters()):
        raise RuntimeError("Its results are not finite")
