"""The text of a note that is a document: PDF, Word, RTF or HTML. Content tells which.

Every site's job imports this module and few read documents, so each library loads when needed.
"""

import io
import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from fedicd.errors import InputError
from fedicd.tables import limits

PDF, ZIP, OLD_WORD = b"%PDF", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MARKUP = "notes in {}, read as their text"

_RTF = re.compile(r"[\s\ufeff]*\{\\rtf")
_PAGE = re.compile(r"\s*<(?:[!?]|[a-z]+[\s/>])", re.I)
# Notes also say "TA <120 y >80", and name what they hide as <NOMBRE>.
_TAG_NAMES = r"html|body|div|span|p|b|i|u|a|em|strong|font|su[bp]|[uo]l|li|table|t[rdh]|h\d|del"
_TAG = re.compile(rf"</(?:{_TAG_NAMES})>|<(?:br|p|html|h\d)(?: \w+=[^<>]*| ?/)?>", re.I)
_NO_TAG = re.compile(rf"<(?!/?(?:{_TAG_NAMES}|br)(?:\s+\w+=[^<>]*)?\s*/?>)", re.I)


class Unreadable(Exception):
    """Its text is the reason, as `data check` counts it."""


def markup_of(text: str) -> str | None:
    return "RTF" if _RTF.match(text) else "HTML" if "<" in text and _TAG.search(text) else None


def marked_up_text(text: str, markup: str) -> str:
    if markup == "RTF":
        from striprtf.striprtf import rtf_to_text

        with _damage("RTF"):
            plain = rtf_to_text(text, errors="replace")
        # RTF writes a character past U+FFFF as its two halves.
        return plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
    from fedicd.corpus.readers.html_text import html_text

    if (found := html_text(text if _PAGE.match(text) else _as_page(text))) is None:
        raise Unreadable("documents whose HTML tags nest too deeply")
    return found


def _as_page(prose: str) -> str:
    """In prose with a tag here and there, the lines and every other `<` are the author's."""
    return _NO_TAG.sub("&lt;", prose).replace("\n", "<br>")


def packed_text(content: bytes, place: str) -> str | None:
    """Of a PDF or a Word file. None for anything else, which may be text."""
    if content.startswith(OLD_WORD):
        raise Unreadable("Word files that are old or have a password, to be saved as .docx")
    if content.startswith(ZIP):
        return _word_text(content, place)
    return _pdf_text(content, place) if content.lstrip().startswith(PDF) else None


@contextmanager
def _damage(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # On a damaged file these libraries raise errors of every class.
    except Exception:
        raise Unreadable(f"{kind} documents that are damaged or have a password") from None


def _pdf_text(content: bytes, place: str) -> str:
    import pypdf

    # Its warnings quote the file.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    pages, size = [], 0
    with _damage("PDF"):
        for page in pypdf.PdfReader(io.BytesIO(content)).pages:
            pages.append(page.extract_text().strip())
            if (size := size + len(pages[-1])) > limits.NOTE_CHARACTERS:
                raise limits.note_too_long(place)
    if not size:
        raise Unreadable("PDF documents with no text, as scanned ones are")
    return "\n".join(filter(None, pages))


def _word_text(content: bytes, place: str) -> str:
    import docx2txt

    with _damage("Word"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.require_modest_expansion(place, len(content), unpacked)
        text: str = docx2txt.process(io.BytesIO(content))
    if not text:
        raise Unreadable("Word documents with no text, as scanned ones are")
    # It leaves an empty line before each paragraph.
    return text.replace("\n\n", "\n")
