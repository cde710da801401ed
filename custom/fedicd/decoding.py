"""The one place where a user's bytes become text."""

import io
import math
import re
from collections.abc import Iterator

from charset_normalizer import CharsetMatch, from_bytes

from fedicd.errors import InputError

# Nothing in a file vouches for this one, so users are told when it is taken.
_GUESSED = "cp1252"
_UTF8 = "utf_8"
_UNICODE = {_UTF8: "UTF-8", "utf_16": "UTF-16", "utf_32": "UTF-32"}
_NAMES = {**_UNICODE, _GUESSED: "Windows-1252"}
# The shortest start of a file that cuts no character of any of those encodings in two.
_OPENING = re.compile(rb"(?:....)*?..[\0-\x7f]{2}|.*", re.S)
# Windows-1252 takes almost any bytes, so a guess is refused if it would garble one of these: the
# byte order mark of a damaged file, or a Western letter in UTF-8.
_MARK = re.compile(rb"\xef\xbb\xbf|\xff\xfe|\xfe\xff")
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]")


def _match(content: bytes, legacy: str = _GUESSED) -> CharsetMatch | None:
    """The library ranks readings by how much they look like prose, which a short note or a row of
    codes does not. So it is asked for every valid one, and UTF-8 is hardly ever valid by accident.
    UTF-16 without its mark is no candidate: short Spanish text can pass for Chinese in it."""
    matches = from_bytes(
        content,
        cp_isolation=[*_UNICODE, legacy],
        preemptive_behaviour=False,
        threshold=math.inf,
        steps=1,
        chunk_size=8,
    )
    return max(matches, key=lambda match: _UTF8 in match.could_be_from_charset, default=None)


def marked_encoding(head: bytes) -> str | None:
    """That of the byte order mark with which a file starts."""
    match = _match(_OPENING.findall(head[:512])[0])
    return match.encoding if match is not None and match.bom else None


def decode(
    content: bytes, stated: str | None = None, legacy: str | None = None
) -> tuple[str, bool]:
    """A whole text, and whether its encoding was a guess: `legacy`, or else Windows-1252.

    Raises UnicodeError, or LookupError if `stated` is no encoding.
    """
    if stated is None:
        if (match := _match(content, legacy or _GUESSED)) is None:
            raise UnicodeError
        text, guessed = str(match), match.encoding not in _UNICODE
        if guessed and _MARK.match(content):
            raise UnicodeError
    else:
        text, guessed = content.decode(stated), False
    if _is_unmarked_utf16(text):
        raise UnicodeError
    return text.removeprefix("\ufeff"), guessed


def _is_unmarked_utf16(text: str) -> bool:
    """It is valid UTF-8 too, with a NUL beside each letter, so it would pass unnoticed."""
    return "\0" in text[:2]


class LongLine(InputError):
    def __init__(self, place: str) -> None:
        super().__init__(f"{place}: the line is too long. Divide it.")
        self.place = place


class Decoder:
    """The lines of a file of any size, in one pass.

    Without a byte order mark or a stated encoding, the first line that is not ASCII decides. A
    later line that disagrees is an error, since either encoding would garble some of the notes.
    """

    def __init__(self, source: object, stated: str | None = None, *, remedy: str) -> None:
        self._source, self._stated, self._remedy = source, stated, remedy
        self._encoding = stated

    @property
    def name(self) -> str:
        """The encoding's, which is certain only once all lines are read."""
        return _NAMES.get(self._encoding, self._encoding) if self._encoding else "ASCII"

    @property
    def guessed(self) -> bool:
        return self._encoding == _GUESSED and not self._stated

    def lines(self, raw: io.BufferedReader, longest: int = -1) -> Iterator[str]:
        """Each with its own line end."""
        self._encoding = marked_encoding(raw.peek(8)) or self._stated
        by_line = self._encoding in (None, _UTF8)
        # Latin-1 passes every byte through, to be decoded a line at a time.
        file = io.TextIOWrapper(raw, "latin-1" if by_line else self._encoding, newline="")
        number = 0
        try:
            while line := file.readline(longest):
                number += 1
                if len(line) == longest:
                    raise LongLine(f"{self._source}, line {number}")
                if number == 1 and _is_unmarked_utf16(line):
                    raise InputError(
                        f"{self._source} is not text, or is UTF-16 without a byte order mark "
                        f"(utf-16-le). {self._remedy}"
                    )
                if not line.isascii():
                    # Files joined end to end keep the mark of each.
                    line = (self._decode(line) if by_line else line).removeprefix("\ufeff")
                yield line
        except UnicodeError:
            place = f"{self._source}, line {number}" if by_line else self._source
            expected = self.name if self._encoding else "UTF-8 or Windows-1252"
            raise InputError(
                f"{place}: this is not {expected} text, or the file mixes encodings. {self._remedy}"
            ) from None

    def _decode(self, line: str) -> str:
        content = line.encode("latin-1")
        if self._encoding is None and (match := _match(content)) is not None:
            self._encoding = match.encoding
        garbled = self.guessed and (_MARK.match(content) or _UTF8_LETTER.search(content))
        if garbled or self._encoding not in (_UTF8, _GUESSED):
            raise UnicodeError
        return content.decode(self._encoding)
