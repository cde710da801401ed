"""The text that a browser would show of an HTML note."""

import re
from html.parser import HTMLParser

_BLOCKS = re.compile(
    r"p|div|li|tr|h\d|table|[uo]l|d[td]|section|article|header|footer|[bh]r|pre|center|blockquote"
)
_UNSEEN = ("script", "style", "title", "template")


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._unseen = self._preformatted = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._mark(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        self._mark(tag, opens=False)

    def _mark(self, tag: str, *, opens: bool) -> None:
        if tag in _UNSEEN:
            self._unseen = opens
        if tag == "pre":
            self._preformatted = opens
        if _BLOCKS.fullmatch(tag):
            self.parts.append("\n")
        elif tag in ("td", "th"):
            self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.parts.append(data if self._preformatted else re.sub(r"\s+", " ", data))


def html_text(markup: str) -> str:
    parser = _Text()
    parser.feed(markup)
    parser.close()
    lines = (" ".join(line.split()) for line in "".join(parser.parts).splitlines())
    return "\n".join(filter(None, lines))
