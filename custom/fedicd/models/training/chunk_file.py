"""Tokenised notes on disk, so that a corpus of any size takes a few bytes of memory a chunk."""

import array
import os
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


class ChunkFile:
    """The file has no name, so it is gone when the process ends, however that happens."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._edges = array.array("q", [0])

    def extend(self, chunks: Sequence[Sequence[int]]) -> range:
        """Returns the positions of the new chunks."""
        first = len(self._edges) - 1
        for chunk in chunks:
            self._file.write(np.array(chunk, np.uint32).data)
            self._edges.append(self._edges[-1] + len(chunk))
        self._file.flush()
        return range(first, first + len(chunks))

    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self._edges)

    def __getitem__(self, index: int) -> NDArray[np.uint32]:
        start, end = self._edges[index : index + 2]
        return np.frombuffer(os.pread(self._file.fileno(), 4 * (end - start), 4 * start), np.uint32)
