"""Reading word vectors as word2vec, fastText and GloVe write them, one word at a time.

Not by gensim: it holds the whole file in memory, is slower on text, fails on GloVe's words with
spaces, and accepts NaN.
"""

import codecs
import gzip
import itertools
import re
import zlib
from collections.abc import Generator, Iterator
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import InputError

Entry = tuple[str, NDArray[np.float32]]

_HEADER = re.compile(rb"(\d{1,10}) +([1-9]\d{0,4})\s*")
_NUMBER = re.compile(rb"[-+]?\.?\d[-+.\deE]*|[-+]?(nan|inf)", re.I)
_GZIP_MARK = b"\x1f\x8b"
_LONGEST_LINE = 1 << 20
_LONGEST_WORD = 1000
_AGAIN = "Get the file from its publisher again."


def read_vectors(path: Path) -> Generator[Entry, None, None]:
    """A `.bin` file is word2vec's binary format, and any other is text. Either may be gzipped."""
    binary = path.name.removesuffix(".gz").endswith(".bin")
    try:
        with path.open("rb") as raw:
            zipped = raw.peek(2).startswith(_GZIP_MARK)
            yield from _entries(gzip.GzipFile(fileobj=raw) if zipped else raw, path, binary)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged or incomplete gzip file. {_AGAIN}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file of word vectors.") from None


def _entries(file: BufferedIOBase, path: Path, binary: bool) -> Iterator[Entry]:
    lines = iter(lambda: file.readline(_LONGEST_LINE), b"")
    first = next(lines, b"").removeprefix(codecs.BOM_UTF8)
    header = _HEADER.fullmatch(first)
    if header and binary:
        entries = _binary_entries(file, path, int(header[2]))
    elif header:
        entries = _text_entries(enumerate(lines, 2), path, int(header[2]))
    elif binary:
        raise InputError(
            f"{path} is not in word2vec's binary format. For a fastText model, give its .vec file."
        )
    else:
        entries = _text_entries(enumerate(itertools.chain([first], lines), 1), path, None)
    count = 0
    for entry in entries:
        count += 1
        yield entry
    if not count:
        raise InputError(f"{path} holds no word vectors. Check the path.")
    if header and count != int(header[1]):
        raise InputError(
            f"{path} has {count} words, and its first line says {int(header[1])}. {_AGAIN}"
        )


def _text_entries(
    lines: Iterator[tuple[int, bytes]], path: Path, width: int | None
) -> Iterator[Entry]:
    for number, line in lines:
        if not (cells := line.split()):
            continue
        place, width = f"{path}, line {number}", width or max(len(cells) - 1, 1)
        # A few of GloVe's words hold spaces, but none of those ends in a number.
        word, numbers = cells[:-width], cells[-width:]
        try:
            if not word or (len(word) > 1 and _NUMBER.fullmatch(word[-1])):
                raise ValueError
            with np.errstate(over="ignore"):
                vector = np.array(numbers, np.float32)
        except ValueError:
            raise InputError(
                f"{place}: this is not a word and then a vector of width {width}. "
                "Give a whole file in word2vec's, fastText's or GloVe's text format."
            ) from None
        yield _checked(b" ".join(word), vector, place)


def _binary_entries(file: BufferedIOBase, path: Path, width: int) -> Iterator[Entry]:
    for number in itertools.count(1):
        place, word = f"{path}, word {number}", bytearray()
        while (byte := file.read(1)) not in (b" ", b"") and len(word) < _LONGEST_WORD:
            word += byte
        if not byte and not word.strip():
            return
        if byte != b" " or len(numbers := file.read(4 * width)) < 4 * width:
            raise InputError(f"{place}: the file is damaged or ends here. {_AGAIN}")
        yield _checked(bytes(word.strip()), np.frombuffer(numbers, "<f4"), place)


def _checked(word: bytes, vector: NDArray[np.float32], place: str) -> Entry:
    if not np.isfinite(vector).all():
        raise InputError(f"{place}: the vector holds NaN or infinity. {_AGAIN}")
    try:
        return word.decode(), vector
    except UnicodeError:
        raise InputError(f"{place}: the word is not UTF-8. Convert the file to UTF-8.") from None
