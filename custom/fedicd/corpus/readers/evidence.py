"""Evidence, checked against the words that it quotes."""

import re
import unicodedata

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Mention

MOVED = "evidence whose offsets were corrected to the words that it quotes"
MISQUOTED = "evidence whose words are not in the note"


def _plain(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def at_its_words(
    mention: Mention, quote: str, text: str, findings: Findings, place: str
) -> tuple[Mention, ...]:
    """Offsets drift when line ends are converted, or when they count bytes. Empty if it is lost."""
    pieces = [text[start:end] for start, end in mention.spans]
    ordered = [text[start:end] for start, end in sorted(mention.spans)]
    if _plain(quote) in ("", _plain("".join(pieces)), _plain("".join(ordered))):
        return (mention,)
    spans, rest = [], quote.strip()
    for number, (start, end) in enumerate(mention.spans, 1):
        cut = len(rest) if number == len(mention.spans) else end - start
        words, rest = rest[:cut].split(), rest[cut:].lstrip()
        pattern = r"(?<!\w)" + r"\s+".join(map(re.escape, words)) + r"(?!\w)"
        found = [match.span() for match in re.finditer(pattern, text, re.I)] if words else []
        if not found:
            findings.leave_out(MISQUOTED, place)
            return ()
        spans.append(min((abs(span[0] - start), span) for span in found)[1])
    findings.notice(MOVED, place)
    return (Mention(mention.code, tuple(spans)),)
