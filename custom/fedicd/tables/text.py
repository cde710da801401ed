"""The lines of a text file that may be gzipped, in whichever encoding it was saved."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fedicd.decoding import Decoder, LongLine
from fedicd.errors import InputError
from fedicd.tables import limits

GZIP = b"\x1f\x8b"


class _Unpacking(io.RawIOBase):
    def __init__(self, path: Path, packed: IO[bytes]) -> None:
        self._path, self._packed = path, packed
        self._file = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        limits.require_modest_expansion(self._path, self._packed.tell(), self._file.tell())
        return size


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Unpacked, if it is gzipped."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Give a file, which can be read twice.")
        with path.open("rb") as file:
            packed = file.peek(2).startswith(GZIP)
            yield io.BufferedReader(_Unpacking(path, file), 1 << 16) if packed else file
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(f"{path} is cut short or damaged. Copy or export it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file that you can read.") from None


class TextFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.decoder = Decoder(
            path, encoding, remedy="Save it as UTF-8, or name its encoding with --encoding."
        )

    def __iter__(self) -> Iterator[str]:
        """Each line with its own line end."""
        with open_bytes(self.path) as raw:
            try:
                yield from self.decoder.lines(raw, limits.LINE_BYTES)
            except LongLine as error:
                raise limits.note_too_long(error.place) from None

    def read_note(self) -> str:
        lines, size = [], 0
        for line in self:
            lines.append(line)
            if (size := size + len(line)) > limits.NOTE_CHARACTERS:
                raise limits.note_too_long(str(self.path))
        return "".join(lines)
