"""Running out of memory, on a device or on the host."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fedicd.errors import FedicdError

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
    if isinstance(error, DeviceMemoryError | MemoryError):
        return True
    # Only a process that has loaded torch can meet its error, and no other need load it.
    if isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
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
