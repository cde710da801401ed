"""AES-256-CTR masks, applied in place to chunks that each sum to zero."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedicd.secagg.messages import ProtocolError, Words

KEY_BYTES = 32
CHUNK_BYTES = 1 << 22
# A message carries one piece, which is under 64 MB.
PIECE_CHUNKS = 15
# A pooled table grows with the sites, and the server's copies of the pieces in flight must not.
_COUNT_PIECE_CHUNKS = 4
# A block and its keystream stay in the processor's cache while every mask is added.
BLOCK_BYTES = 1 << 18

_CACHE_LINE = 64


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """numpy's own arrays start inside a cache line, so that many wide loads would span two."""
    room = np.empty(count + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + count]


_ZEROS = aligned_bytes(BLOCK_BYTES)
_ZEROS.fill(0)


def chunk_lengths(values: int, word_bytes: int) -> Iterator[int]:
    """The words in each chunk of a vector: its values, and one check word."""
    per_chunk = CHUNK_BYTES // word_bytes - 1
    for start in range(0, max(values, 1), per_chunk):
        yield min(per_chunk, values - start) + 1


def piece_chunks(word_bytes: int) -> int:
    return _COUNT_PIECE_CHUNKS if word_bytes == 8 else PIECE_CHUNKS


def close_chunk(chunk: Words) -> Words:
    """Set the last word so that the chunk sums to zero, as any sum of such chunks then does."""
    chunk[-1:] = np.negative(chunk[:-1].sum(dtype=chunk.dtype, keepdims=True))
    return chunk


def open_chunk(chunk: Words) -> Words:
    if chunk.sum(dtype=chunk.dtype):
        raise ProtocolError(
            "altered_sum",
            "The sum is noise: an upload was damaged, or the masks did not cancel. Run it again.",
        )
    return chunk[:-1]


def apply_masks(chunk: Words, index: int, add: Sequence[bytes], subtract: Sequence[bytes]) -> None:
    # The chunk's index fills the counter's upper half, so that no two chunks share a block.
    counter = modes.CTR(index.to_bytes(8, "big") + bytes(8))
    streams = [
        (Cipher(algorithms.AES256(key), counter).encryptor(), operation)
        for keys, operation in ((add, np.add), (subtract, np.subtract))
        for key in keys
    ]
    buffer = aligned_bytes(min(BLOCK_BYTES, chunk.nbytes) + 16).data
    step = BLOCK_BYTES // chunk.itemsize
    for start in range(0, len(chunk), step):
        block = chunk[start : start + step]
        mask = np.frombuffer(buffer, chunk.dtype.newbyteorder("<"), len(block))
        zeros = _ZEROS[: block.nbytes].data
        for stream, operation in streams:
            stream.update_into(zeros, buffer)
            operation(block, mask, out=block)


def mask_chunks(
    chunks: Iterable[Words],
    first: int,
    add: Sequence[bytes],
    subtract: Sequence[bytes],
    threads: int,
) -> list[Words]:
    """In place, and each as soon as it is made, while it is still in the processor's cache.

    Both the cipher and numpy release the GIL, so threads work on chunks side by side.
    """

    def mask(index: int, chunk: Words) -> Words:
        apply_masks(chunk, index, add, subtract)
        return chunk

    if threads == 1:
        return list(map(mask, itertools.count(first), chunks))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(mask, itertools.count(first), chunks))


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
