"""The text of an HTML note, in reading order and without its layout."""

from inscriptis.css_profiles import STRICT_CSS_PROFILE
from inscriptis.html_engine import Inscriptis
from inscriptis.html_properties import Display
from inscriptis.model.config import ParserConfig
from inscriptis.model.html_element import HtmlElement
from inscriptis.model.tag import CustomHtmlTagHandlerMapping
from lxml import etree

_BLOCKS = ("table", "caption", "tr", "dt", "dd", "section", "hr", "center")
# Laid out side by side, the lines of two cells would run into each other. And no author wrote
# a list's bullets and numbers.
_NOT_LAID_OUT = dict.fromkeys(("table", "tr", "td", "th", "ul", "ol", "li"), lambda *_: None)
_CONFIG = ParserConfig(
    # The relaxed profile would divide a word at each <span>.
    css=STRICT_CSS_PROFILE
    | {tag: HtmlElement(display=Display.block) for tag in _BLOCKS}
    | {tag: HtmlElement(prefix=" ", suffix=" ") for tag in ("td", "th")}
    | {tag: HtmlElement(display=Display.none) for tag in ("template", "del")},
    custom_html_tag_handler_mapping=CustomHtmlTagHandlerMapping(_NOT_LAID_OUT, _NOT_LAID_OUT),
)
# With inline styles, it would run together the words of two boxes that are `display: flex`.
_CONFIG.attribute_handler.attribute_mapping = {}


def html_text(markup: str) -> str | None:
    """None if its tags nest too deeply to be read.

    `inscriptis.get_text` would silently drop what lies 256 tags deep, or after the first </html>.
    """
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_pis=True)
    first = etree.fromstring(markup.encode(), parser)
    pages = () if first is None else (first, *first.itersiblings("html"))
    try:
        text = "\n".join(Inscriptis(page, _CONFIG).get_text() for page in pages)
    except RecursionError:
        return None
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n".join(filter(None, lines))
