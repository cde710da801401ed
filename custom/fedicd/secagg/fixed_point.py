"""Model updates as integers modulo 2^32."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.secagg.masks import BLOCK_BYTES, PIECE_CHUNKS, aligned_bytes, chunk_lengths
from fedicd.secagg.messages import ProtocolError, Words

Floats = NDArray[np.floating[Any]]
Tensors = Mapping[str, Floats]

DEFAULT_RANGE = 16.0
_BLOCK_WORDS = BLOCK_BYTES // 4


def _scale(value_range: float) -> float:
    # The sites' shares sum to 1, so the total stays within 2^30 plus half a step for each site.
    if not (math.isfinite(value_range) and 1e-6 <= value_range <= 1e9):
        raise ProtocolError("bad_update", "The value range must be between 1e-6 and 1e9.")
    return 2**30 / value_range


def check_tensors(tensors: Tensors, value_range: float) -> None:
    _scale(value_range)
    for name, tensor in tensors.items():
        if (
            not isinstance(tensor, np.ndarray | np.floating)
            or tensor.dtype.kind != "f"
            or np.ma.isMA(tensor)
        ):
            raise ProtocolError("bad_update", f"{name} is not a numpy array of floats. Convert it.")
        if not _within(tensor.reshape(-1), value_range):
            problem = (
                f"a value past ±{value_range:g}" if np.isfinite(tensor).all() else "NaN or infinity"
            )
            raise ProtocolError(
                "bad_update",
                f"{name} holds {problem}. Lower the learning rate, or widen the range.",
            )


def _within(values: Floats, limit: float) -> bool:
    """NaN fails every comparison."""
    if values.dtype == np.float32:
        # No float is larger than the one that has the bits of all, which takes one pass to find.
        bound = np.bitwise_or.reduce(values.view(np.uint32)).view(np.float32)
        if abs(float(bound)) <= limit:
            return True
    return not len(values) or -limit <= float(values.min()) <= float(values.max()) <= limit


class _Scaled:
    """The values of tensors in the order of their names, times a factor."""

    def __init__(self, tensors: Tensors, factor: float) -> None:
        self._factor = factor
        self._pending = (tensors[name].reshape(-1) for name in sorted(tensors))
        self._values: Floats = np.zeros(0)
        # A tiny share would underflow in half precision, so nothing narrower than float32 is used.
        dtype = np.result_type(np.float32, *{tensor.dtype for tensor in tensors.values()})
        self._scratch = aligned_bytes(_BLOCK_WORDS * dtype.itemsize).view(dtype)

    def take(self, count: int) -> Floats:
        """The next block, which overwrites the last."""
        block = unfilled = self._scratch[:count]
        while len(unfilled):
            if not len(self._values):
                self._values = next(self._pending)
            part, self._values = self._values[: len(unfilled)], self._values[len(unfilled) :]
            np.multiply(part, self._factor, out=unfilled[: len(part)], dtype=block.dtype)
            unfilled = unfilled[len(part) :]
        return block


def encode(
    tensors: Tensors, share: float, value_range: float, read: Callable[[Words], None]
) -> Iterator[Words]:
    """Chunks of share x value, with the check word left unset.

    `read` gets each block of values in turn, while it is in the processor's cache.
    """
    scaled = _Scaled(tensors, share * _scale(value_range))
    lengths = list(chunk_lengths(sum(tensor.size for tensor in tensors.values()), 4))
    for index, length in enumerate(lengths):
        if index % PIECE_CHUNKS == 0:
            # One allocation a piece gets huge pages. Small ones fault at the cost of a mask.
            room = aligned_bytes(4 * sum(lengths[index : index + PIECE_CHUNKS])).view(np.int32)
        chunk, room = room[:length], room[length:]
        for start in range(0, length - 1, _BLOCK_WORDS):
            block = chunk[start : min(start + _BLOCK_WORDS, length - 1)]
            values = scaled.take(len(block))
            block[:] = np.rint(values, out=values)
            read(block.view(np.uint32))
        yield chunk.view(np.uint32)


def decode(chunks: Iterable[Words], size: int, value_range: float) -> NDArray[np.float32]:
    values = np.zeros(size, np.float32)
    add_decoded(values, chunks, value_range)
    return values


def add_decoded(values: NDArray[np.float32], chunks: Iterable[Words], value_range: float) -> None:
    step, filled = 1 / _scale(value_range), 0
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK_WORDS):
            block = chunk[start : start + _BLOCK_WORDS].view(np.int32)
            values[filled : filled + len(block)] += np.multiply(block, step, dtype=np.float32)
            filled += len(block)


def unflatten(
    values: NDArray[np.float32], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, NDArray[np.float32]]:
    """Views of a flat vector, which holds the tensors in the order of their names."""
    tensors, start = {}, 0
    for name in sorted(shapes):
        size = math.prod(shapes[name])
        tensors[name] = values[start : start + size].reshape(shapes[name])
        start += size
    return {name: tensors[name] for name in shapes}
