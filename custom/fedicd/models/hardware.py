"""The device and its arithmetic. Each site chooses its own, and no job has a say."""

import functools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import psutil
import torch

from fedicd.errors import InputError
from fedicd.models import cuda
from fedicd.models.memory import DeviceMemoryError, is_out_of_memory
from fedicd.models.workers import usable_cores

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_OR_THE_CPU = (
    "To use the CPU, give `--device cpu` to this command or to `fedicd site init`, "
    "or set CUDA_VISIBLE_DEVICES to nothing."
)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    checkpointing: bool
    narrows: bool = False
    """Whether a frozen encoder may choose fewer bits than `precision`, as on a CPU under `auto`."""
    cores: int = 1
    """For the work on each note that torch has no part in."""

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", checkpointing: bool = False
    ) -> Self:
        """A GPU has trained for a step when this returns it. One that cannot is an error."""
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise InputError(f"The device {device!r} is unknown. Use auto, cpu, cuda or cuda:N.")
        cores = min(torch.get_num_threads(), usable_cores())
        if device == "cpu" or (device == "auto" and not cuda.has_gpu()):
            auto = precision == "auto"
            precision = "fp32" if auto else precision
            return cls(torch.device("cpu"), precision, checkpointing, auto, cores)
        chosen = torch.device("cuda" if device == "auto" else device)
        if not torch.cuda.is_available() or (chosen.index or 0) >= torch.cuda.device_count():
            found = "This machine has an NVIDIA GPU, but " if device == "auto" else ""
            raise InputError(
                f"{found}PyTorch sees no {chosen} device. {cuda.why_unseen()} {_OR_THE_CPU}"
            )
        return cls(chosen, _proven_precision(chosen, precision), checkpointing, cores=cores)

    def autocast(self) -> AbstractContextManager[Any]:
        """Only the transformer runs under it. Heads, softmaxes and losses stay in float32."""
        lower = self.precision != "fp32"
        return torch.autocast(self.device.type, _DTYPES[self.precision] if lower else None, lower)

    def scaler(self, wanted: bool) -> torch.amp.GradScaler:
        enabled = wanted and self.precision == "fp16"
        return torch.amp.GradScaler(self.device.type, 2.0**10, enabled=enabled)

    def bytes_in_use(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.memory_reserved(self.device)
        return psutil.Process().memory_info().rss

    def synchronise(self) -> None:
        """Waits for the work that a GPU was given, which calls only put in its queue."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def pin(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, non_blocking=True)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """For the transformer's dropout, which draws from torch's global generator."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            # `torch.manual_seed` would write out the call stack for each kind of absent device.
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed_all(seed)
            yield


@functools.cache
def _proven_precision(device: torch.device, precision: str) -> str:
    try:
        if precision == "auto":
            precision = "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
        cuda.trial_step(device, Hardware(device, precision, False).autocast())
    # The driver, each of CUDA's libraries and PyTorch's own checks fail in different ways.
    except Exception as error:
        if is_out_of_memory(error):
            remedy = f"See with `nvidia-smi` what holds it. {_OR_THE_CPU}"
            raise DeviceMemoryError("before any work", remedy) from error
        raise InputError(
            f"PyTorch {torch.__version__} cannot train on {device}: {cuda.first_line(error)} "
            "Install a build that supports this card and its driver, and leave the precision at "
            f"auto. {_OR_THE_CPU}"
        ) from error
    return precision


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """For tensors too small to gain from threads, whose number would change the rounding."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if wanted else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
