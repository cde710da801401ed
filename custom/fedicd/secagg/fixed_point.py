"""Model updates as integers modulo 2^32."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.secagg.masks import BLOCK_BYTES, PIECE_CHUNKS, aligned_bytes, chunk_lengths
from fedicd.secagg.messages import ProtocolError, Words

Floats = NDArray[np.floating[Any]]
Tensors = Mapping[str, Floats]

DEFAULT_RANGE = 16.0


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
        # In blocks, so that the second pass finds them in the cache. NaN fails both comparisons.
        values = tensor.reshape(-1)
        blocks = (values[n : n + BLOCK_BYTES] for n in range(0, len(values), BLOCK_BYTES))
        if not all(-value_range <= float(b.min()) <= float(b.max()) <= value_range for b in blocks):
            problem = (
                f"a value past ±{value_range:g}" if np.isfinite(tensor).all() else "NaN or infinity"
            )
            raise ProtocolError(
                "bad_update",
                f"{name} holds {problem}. Lower the learning rate, or widen the range.",
            )


def _rounded(tensors: Tensors, share: float, value_range: float) -> Iterator[Floats]:
    """Blocks of share x value, in the order of the names. Each overwrites the one before it."""
    factor = share * _scale(value_range)
    # A tiny share would underflow in half precision, so nothing narrower than float32 is used.
    dtype = np.result_type(np.float32, *{tensor.dtype for tensor in tensors.values()})
    scratch = aligned_bytes(BLOCK_BYTES // 4 * dtype.itemsize).view(dtype)
    for values in (tensors[name].reshape(-1) for name in sorted(tensors)):
        for start in range(0, len(values), len(scratch)):
            block = values[start : start + len(scratch)]
            scaled = np.multiply(block, factor, out=scratch[: len(block)], dtype=dtype)
            yield np.rint(scaled, out=scaled)


def integers(tensors: Tensors, share: float, value_range: float) -> Iterator[NDArray[np.int32]]:
    """The values of `encode`, in blocks that stay in the cache. Each overwrites the last."""
    scratch = aligned_bytes(BLOCK_BYTES).view(np.int32)
    for block in _rounded(tensors, share, value_range):
        scratch[: len(block)] = block
        yield scratch[: len(block)]


def encode(tensors: Tensors, share: float, value_range: float) -> Iterator[Words]:
    """Chunks of share x value, with the check word left unset."""
    pending = _rounded(tensors, share, value_range)
    values: Floats = np.zeros(0)
    lengths = list(chunk_lengths(sum(tensor.size for tensor in tensors.values()), 4))
    for index, length in enumerate(lengths):
        if index % PIECE_CHUNKS == 0:
            # One allocation a piece gets huge pages. Small ones fault at the cost of a mask.
            room = aligned_bytes(4 * sum(lengths[index : index + PIECE_CHUNKS])).view(np.int32)
        chunk, room = room[:length], room[length:]
        filled = 0
        while filled < length - 1:
            if not len(values):
                values = next(pending)
            count = min(len(values), length - 1 - filled)
            chunk[filled : filled + count] = values[:count]
            values, filled = values[count:], filled + count
        yield chunk.view(np.uint32)


def decode(chunks: Iterable[Words], size: int, value_range: float) -> NDArray[np.float32]:
    values = np.zeros(size, np.float32)
    add_decoded(values, chunks, value_range)
    return values


def add_decoded(values: NDArray[np.float32], chunks: Iterable[Words], value_range: float) -> None:
    step, filled = 1 / _scale(value_range), 0
    for chunk in chunks:
        for start in range(0, len(chunk), BLOCK_BYTES // 4):
            block = chunk[start : start + BLOCK_BYTES // 4].view(np.int32)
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
