"""Where a table has its codes, and the words for them: by the header's names, or by content."""

import re
from collections.abc import Callable, Sequence

from fedicd.icd.codes import parse_code
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.tables.names import plain_name
from fedicd.tables.table import Table, as_text

_CODE = re.compile(
    r"(icd|cie|cim|cid)(10)?(cm|es|gm|pcs)?(code|codigo)?|(code|codigo|cod|kode|clave)s?\w{0,12}"
    r"|conceptcode|(sub)?cat"
)
TITLE = re.compile(
    r"(long|es|concept)?(title|titulo|titel|descri\w+|desc|literal|nombre|name|display|term\w*"
    r"|bezeichnung|libelle|diagnos\w+|label|texto?)\w{0,8}"
)
SYNONYM = re.compile(r"(s[yi]non|abb?revia|sigla|alias)\w{0,8}")

Wanted = Sequence[re.Pattern[str]]
"""The names that the column beside the codes may have, the preferred first."""


def _named(header: Sequence[str], patterns: Wanted) -> list[int]:
    names = list(enumerate(map(plain_name, header)))
    found = ([n for n, name in names if pattern.fullmatch(name)] for pattern in patterns)
    return next(filter(None, found), [])


def merit(header: Sequence[str], wanted: Wanted) -> int:
    # A title can be a word such as "Código", but no header holds a code.
    if not _named(header, [_CODE]) or DIAGNOSES.parse(re.split(r"[\s;,|]", header[0])[0]):
        return 0
    return 0 if "." in "".join(filter(parse_code, header)) else 1 + bool(_named(header, wanted))


def _as_code(cell: str) -> str | None:
    return parse_code(cell.replace(",", ".").rstrip(".-†+*! "))


def code_and_words(
    table: Table, wanted: Wanted, as_code: Callable[[str], str | None] = _as_code
) -> tuple[int, int | None]:
    """Official tables also give each code's category, short title and chapter. Those repeat, or
    are shorter, so the right columns are those with the most in them that is distinct."""
    width = max([len(table.header), *(len(row) for _, row in table.sample)])
    values = [{as_text(cell).strip() for cell in table.values(n)} for n in range(width)]
    options = _named(table.header, [_CODE]) or range(width)
    code = max(options, key=lambda n: len({*map(as_code, values[n])} - {None}), default=0)

    def words(column: int) -> int:
        # Some short titles start with their code.
        own = (value for value in values[column] if not as_code(value.split()[0]))
        return sum(len(value) for value in own if any(map(str.isalpha, value)))

    if table.header:
        named = [n for n in _named(table.header, wanted) if n != code]
        # Others may be the chapter's, or in another language.
        return code, min(named, key=lambda n: _brevity(plain_name(table.header[n])), default=None)
    options = [n for n in range(width) if n != code]
    if code == 0 and width > 1 and words(1):
        starts = {value[:3].lower() for value in values[1]}
        options = [n for n in options if {value[:3].lower() for value in values[n]} <= starts]
    return code, max(options, key=words, default=None)


def _brevity(name: str) -> int:
    return bool(re.search("short|cort|abr|abbr|kurz|court", name)) - bool(
        re.search("l[oa]ng|larg", name)
    )
