"""The device and its arithmetic. Each site chooses its own, and no job has a say."""

import errno
import functools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import psutil
import torch

from fedicd.errors import FedicdError, InputError
from fedicd.models import cuda

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_OR_THE_CPU = (
    "To use the CPU, give `--device cpu` to this command or to `fedicd site init`, "
    "or set CUDA_VISIBLE_DEVICES to nothing."
)
_SMALLER_JOB = (
    "Free it, turn on gradient checkpointing, set `max_tokens`, or use `tune=lora` or a smaller "
    "encoder."
)


class DeviceMemoryError(FedicdError):
    def __init__(
        self, when: str = "even for one note or chunk", remedy: str = _SMALLER_JOB
    ) -> None:
        super().__init__(f"The device ran out of memory {when}. {remedy}")


# Only CUDA's caching allocator has an error class of its own. The driver, cuBLAS, cuDNN, the CPU's
# allocator and safetensors' file mapping can be told only by their words.
_NO_MEMORY = re.compile(
    r"CUDA (driver )?error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU[A-Z]+_(STATUS_)?ALLOC_FAILED|CUDNN_STATUS_\w*ALLOCATION_FAILED"
    r"|DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc"
    r"|Cannot allocate memory"
)


def is_out_of_memory(error: BaseException) -> bool:
    """On the device or the host, also where a library raised an error of its own from that one."""
    if isinstance(error, DeviceMemoryError | torch.OutOfMemoryError | MemoryError):
        return True
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    if isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


@contextmanager
def needing_memory(when: str, remedy: str = _SMALLER_JOB) -> Iterator[None]:
    """The outermost one speaks, since it knows best what its user can change."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise DeviceMemoryError(when, remedy) from error
        raise


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    checkpointing: bool
    narrows: bool = False
    """Whether a frozen encoder may choose fewer bits than `precision`, as on a CPU under `auto`."""

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", checkpointing: bool = False
    ) -> Self:
        """A GPU has trained for a step when this returns it. One that cannot is an error."""
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise InputError(f"The device {device!r} is unknown. Use auto, cpu, cuda or cuda:N.")
        if device == "cpu" or (device == "auto" and not cuda.has_gpu()):
            auto = precision == "auto"
            return cls(torch.device("cpu"), "fp32" if auto else precision, checkpointing, auto)
        chosen = torch.device("cuda" if device == "auto" else device)
        if not torch.cuda.is_available() or (chosen.index or 0) >= torch.cuda.device_count():
            found = "This machine has an NVIDIA GPU, but " if device == "auto" else ""
            raise InputError(
                f"{found}PyTorch sees no {chosen} device. {cuda.why_unseen()} {_OR_THE_CPU}"
            )
        return cls(chosen, _proven_precision(chosen, precision), checkpointing)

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


def usable_cores() -> int:
    """Those that this process may run on, or fewer if OMP_NUM_THREADS says so."""
    if sys.platform != "linux":
        # Elsewhere it is not safe to fork.
        return 1
    return min(torch.get_num_threads(), len(os.sched_getaffinity(0)))


def limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
