"""The lines of a text file that may be gzipped, in whichever encoding it was saved."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fedicd.errors import InputError
from fedicd.tables import limits

GZIP = b"\x1f\x8b"
GUESSED = "Windows-1252"

_MARKS = [
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
]
# What a Western letter in UTF-8 looks like when each byte is taken for a character.
_UTF8_LETTER = re.compile("\xc3[\x80-\xbf]")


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


def _evident_encoding(head: bytes) -> str | None:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    # UTF-16 without its mark: every other byte of a Latin header is zero.
    for start, name in ((1, "UTF-16-LE"), (0, "UTF-16-BE")):
        if len(head) >= 8 and not any(head[start:8:2]) and all(head[1 - start : 8 : 2]):
            return name
    return None


class TextFile:
    """Without a byte order mark or a stated encoding, the first line that is not ASCII decides
    between UTF-8 and Windows-1252. A later line that disagrees is an error, since reading the
    whole file in either would garble some of its notes."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._stated = encoding
        self.encoding: str | None = None
        """Known once the lines are read. None if they were all ASCII."""

    def __iter__(self) -> Iterator[str]:
        """Each line with its own line end."""
        with open_bytes(self.path) as raw:
            head = raw.peek(8)
            marked = head.startswith(codecs.BOM_UTF8)
            known = "UTF-8" if marked else _evident_encoding(head) or self._stated
            self.encoding = known
            by_line = known is None or marked
            # Latin-1 passes every byte through, to be decoded a line at a time.
            file = io.TextIOWrapper(raw, "latin-1" if by_line else known, newline="")
            number = 0
            try:
                while line := file.readline(limits.LINE_BYTES):
                    number += 1
                    if len(line) >= limits.LINE_BYTES:
                        raise limits.note_too_long(f"{self.path}, line {number}")
                    if not line.isascii():
                        # Files joined end to end keep the mark of each.
                        line = (self._decode(line) if by_line else line).removeprefix("\ufeff")
                    yield line
            except UnicodeError:
                where = f"{self.path}, line {number}" if by_line else str(self.path)
                raise InputError(
                    f"{where}: this is not {self.encoding} text, or the file mixes encodings. "
                    "Save it as UTF-8, or name its encoding with --encoding."
                ) from None

    def _decode(self, line: str) -> str:
        raw = line.encode("latin-1")
        if self.encoding is None:
            self.encoding = "UTF-8"
            try:
                return raw.decode()
            except UnicodeDecodeError:
                self.encoding = GUESSED
        if self.encoding == GUESSED and _UTF8_LETTER.search(line):
            raise UnicodeError
        return raw.decode(self.encoding)

    def read_note(self) -> str:
        lines, size = [], 0
        for line in self:
            lines.append(line)
            if (size := size + len(line)) > limits.NOTE_CHARACTERS:
                raise limits.note_too_long(str(self.path))
        return "".join(lines)
