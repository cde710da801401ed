"""The text of a document's attachments. A URL is never fetched."""

import base64
import re
from collections.abc import Sequence

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers.cells import guessed_encoding
from fedicd.corpus.readers.documents import Unreadable, marked_up_text, markup_of, packed_text
from fedicd.corpus.readers.fhir.files import Resource
from fedicd.decoding import decode
from fedicd.errors import InputError

_CHARSET = re.compile(r"charset\s*=\s*\"?([\w-]+)", re.I)
_NO_TEXT = "documents with no text, or in another format than HTML, RTF, PDF and Word"
_HTML = ("text/html", "application/xhtml+xml")
# Of one document in several formats, the first that has any text is read.
_MEDIA = (
    *("text/plain", "text/markdown", "", *_HTML, "text/rtf", "application/rtf"),
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    *("application/pdf", "application/msword"),
)


def _media(attachment: Resource) -> str:
    return (attachment.get("contentType") or "").partition(";")[0].strip().lower()


def attached_text(
    attachments: Sequence[Resource], encoding: str | None, findings: Findings, place: str
) -> str:
    """Those of one format may be several pages. Raises Unreadable."""
    inline = [attachment for attachment in attachments if attachment.get("data")]
    fault = Unreadable(_NO_TEXT if inline else "documents that have only a URL, or no content")
    for media in _MEDIA:
        try:
            pages = [_page(a, encoding, findings, place) for a in inline if _media(a) == media]
        except Unreadable as reason:
            fault = reason
            continue
        if any(map(str.strip, pages)):
            if any(_media(own) == media and not own.get("data") for own in attachments):
                findings.leave_out("pages of a document that have only a URL", place)
            return "\n\n".join(dict.fromkeys(pages))
    raise fault


def _page(attachment: Resource, encoding: str | None, findings: Findings, place: str) -> str:
    stated = _CHARSET.search(attachment.get("contentType") or "")
    try:
        content = base64.b64decode("".join(attachment["data"].split()), validate=True)
        if (text := packed_text(content, place)) is not None:
            return text
        text, guessed = decode(content, _utf16(content) or (stated and stated[1]), encoding)
    except (ValueError, LookupError) as error:
        if isinstance(error, UnicodeError) and not _media(attachment):
            raise Unreadable(_NO_TEXT) from None
        raise InputError(
            f"{place}: the attachment is not base64, or not in the encoding that it states. "
            "Export it again."
        ) from None
    if guessed:
        findings.warn(guessed_encoding("An attachment"))
    markup = "HTML" if _media(attachment) in _HTML else markup_of(text)
    return marked_up_text(text, markup) if markup else text


def _utf16(content: bytes) -> str | None:
    """Databases encode their wide text with no mark. Its first letter then tells the byte order."""
    return {(False, True): "utf-16-le", (True, False): "utf-16-be"}.get(
        (content[:1] == b"\0", content[1:2] == b"\0")
    )
