"""Arrays that a job keeps for each note, on disk once there are many."""

import contextlib
import mmap
import os
import shutil
import tempfile
import weakref
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

IN_MEMORY_BYTES = 1 << 26
_FILE_BYTES = 1 << 28
# The audit log and the checkpoints need the disk more.
_LEFT_FREE_BYTES = 1 << 30
_ALIGNMENT = 16

T = TypeVar("T")


class Shelf:
    """What it hands back is a read-only view of a file, which the system pages in and out.

    The arrays are as sensitive as the notes. The files have no name, so they are gone when the last
    view is, however the process ends. With no folder or no room, arrays stay in memory.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self.bytes_kept = folder, 0
        self._file: _File | None = None
        self._process = os.getpid()

    def keep(self, value: T) -> T:
        """An array, or a dataclass with arrays at any depth."""
        return self._kept(value, {})

    def _kept(self, value: Any, done: dict[int, NDArray[Any]]) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in done:
                done[id(value)] = self._array(value)
            return done[id(value)]
        if not is_dataclass(value) or isinstance(value, type):
            return value
        parts = {own.name: self._kept(getattr(value, own.name), done) for own in fields(value)}
        return replace(value, **parts)

    def _array(self, array: NDArray[Any]) -> NDArray[Any]:
        if os.getpid() != self._process:
            # A forked copy shares the file, and would write over what its parent keeps.
            return array
        self.bytes_kept += array.nbytes
        if self._folder and self.bytes_kept > IN_MEMORY_BYTES and 0 < array.nbytes <= _FILE_BYTES:
            with contextlib.suppress(OSError):
                if not (self._file and self._file.has_room_for(array)):
                    if shutil.disk_usage(self._folder).free < _FILE_BYTES + _LEFT_FREE_BYTES:
                        return array
                    self._file = _File(self._folder)
                return self._file.add(array)
        return array


class _File:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(_FILE_BYTES)
        self._view = mmap.mmap(self._file.fileno(), _FILE_BYTES, access=mmap.ACCESS_READ)
        self._bytes, self._end = np.frombuffer(self._view, np.uint8), 0

    def has_room_for(self, array: NDArray[Any]) -> bool:
        return self._end + array.nbytes <= _FILE_BYTES

    def add(self, array: NDArray[Any]) -> NDArray[Any]:
        # Not through the view, where a full disk would kill the process in place of raising.
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if os.pwrite(self._file.fileno(), content.data, self._end) < array.nbytes:
            raise OSError("the disk is full")
        start, self._end = self._end, self._end + array.nbytes + -array.nbytes % _ALIGNMENT
        return self._bytes[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
