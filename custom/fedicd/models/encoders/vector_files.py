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
_NUMBER = re.compile(rb"[-+]?\.?\d[-+.,\deE]*|[-+]?(nan|inf)", re.I)
_GZIP_MARK = b"\x1f\x8b"
_LONGEST_LINE = 1 << 20
_LONGEST_WORD = 1000
# A word may be white space, or hold some, as "diabetes tipo 2" does. Many such mean damage.
_ODD_WORD, _FEW, _MOST_ODD = re.compile(r"\ufffd[^\ufffd]| \S*\d$"), 10, 0.05
_AGAIN = "Get the file from its publisher again."


def read_vectors(path: Path) -> Generator[Entry, None, None]:
    """Of text, or of word2vec's binary format. Either may be gzipped."""
    try:
        with path.open("rb") as raw:
            zipped = raw.peek(2).startswith(_GZIP_MARK)
            yield from _entries(gzip.GzipFile(fileobj=raw) if zipped else raw, path)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged or incomplete gzip file. {_AGAIN}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file of word vectors.") from None


def _entries(file: BufferedIOBase, path: Path) -> Iterator[Entry]:
    lines = iter(lambda: file.readline(_LONGEST_LINE), b"")
    first = next(lines, b"").removeprefix(codecs.BOM_UTF8)
    if header := _HEADER.fullmatch(first):
        width, start = int(header[2]), file.tell()
        binary = _is_binary(file.read(_LONGEST_LINE), width)
        file.seek(start)
        text = _text_entries(enumerate(lines, 2), path, width)
        entries = _binary_entries(file, path, width) if binary else text
    elif b"\0" in first:
        raise InputError(
            f"{path} is not in word2vec's binary format. For a fastText model, give its .vec file."
        )
    else:
        entries = _text_entries(enumerate(itertools.chain([first], lines), 1), path, None)
    count, odd = 0, 0
    for entry in entries:
        count, odd = count + 1, odd + bool(_ODD_WORD.search(entry[0]))
        if odd > max(_FEW, count * _MOST_ODD):
            raise InputError(
                f"{path}, word {count}: many words are not UTF-8, or have more numbers than the "
                "first. Convert the file to UTF-8, and check that its vectors have one width."
            )
        yield entry
    if not count:
        raise InputError(f"{path} holds no word vectors. Check the path.")
    if header and count != int(header[1]):
        raise InputError(
            f"{path} has {count} words, and its first line says {int(header[1])}. {_AGAIN}"
        )


def _is_binary(content: bytes, width: int) -> bool:
    """In text, the first word's line ends in written numbers."""
    cells = content.lstrip(b"\r\n").partition(b"\n")[0].split()[-width:]
    return bool(content) and (len(cells) < width or not all(map(_NUMBER.fullmatch, cells)))


def _text_entries(
    lines: Iterator[tuple[int, bytes]], path: Path, width: int | None
) -> Iterator[Entry]:
    for number, line in lines:
        if not (cells := line.split()):
            continue
        place = f"{path}, line {number}"
        width = width or max(len([*itertools.takewhile(_NUMBER.fullmatch, cells[:0:-1])]), 1)
        word, numbers = cells[:-width], cells[-width:]
        try:
            if len(numbers) < width:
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
    # word2vec cuts a long word at any byte. With its mark, that word is then found in no note.
    return word.decode(errors="replace"), vector
