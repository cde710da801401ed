"""What a cell says around its codes: their edition, a range of them, and how certain they are."""

import re
from typing import Literal

from fedicd.icd.catalogue import is_billable
from fedicd.icd.codes import parse_code, undotted
from fedicd.tables.names import plain_name

Certainty = Literal["confirmed", "doubtful", "excluded"]

_NAME = (
    r"(?:ICD|CIE|CIM|CID|I(?=9:))[- _/]{0,2}(?P<number>0?9|10)"
    r"(?:[- _]?(?:CM|MC|ES|GM|WHO|AM|CA)(?![A-Z]))?"
)
# After a code, it is in brackets. Before one, it is not.
EDITION_AFTER = re.compile(rf"(?P<code>[\w.]+)\s*[(\[]{_NAME}[)\]](?!\s*:)", re.I)
EDITION_BEFORE = re.compile(rf"(?<![A-Z\d]){_NAME}(?!\d)[\s:_=#/.-]*", re.I)

_SHAPE = r"[A-Z]\d[0-9A-Z](?:\.?[0-9A-Z]{1,4})?"
HYPHENATED = re.compile(rf"(?<![\w.-]){_SHAPE}(?: ?[-\u2013\u2014] ?{_SHAPE})+(?![\w-])", re.I)

_CERTAINTIES: dict[Certainty, str] = {
    "confirmed": "g gesichert gesichertediagnose confirmed confirmado confirmada definitivo",
    "doubtful": (
        "v z verdacht verdachtauf verdachtsdiagnose zustandnach suspected provisional probable "
        "unconfirmed sospecha sospechado presuntivo"
    ),
    "excluded": (
        "a ausgeschlossen ausschluss ausschlussdiagnose ausgeschlossenediagnose excluded refuted "
        "ruledout enteredinerror differential descartado descartada excluido excluida "
        "exclu exclue ruleout negated negado"
    ),
}
_BY_WORD = {word: kind for kind, words in _CERTAINTIES.items() for word in words.split()}


def certainty_of(written: str) -> Certainty | None:
    """Of a word, a letter of ICD-10-GM, or both."""
    return _BY_WORD.get(plain_name(re.sub(r"^[GVZA]\W+(?=\w{6})", "", written)))


def is_range(codes: list[str]) -> bool:
    """`I10-I16` and `E11.0-E11.9` are, and `I10-E119` and `C61-I10` are two diagnoses."""
    if len(codes) != 2:
        return False
    first, last = (undotted(code).upper() for code in codes)
    if len(first) != len(last) or first >= last:
        return False
    if len(first) == 3:
        is_block = first[0] == last[0] or first[1:] in ("00", "01")
        return is_block and not all(is_billable(parse_code(code) or "") for code in codes)
    whole_categories = first[0] == last[0] and first[-1] + last[-1] == "09" and "." in codes[0]
    return first[:3] == last[:3] or whole_categories
