"""Codes with their titles, and lists of codes, from any table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedicd.errors import InputError
from fedicd.icd.codes import System, parse_code
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.spellings import read_codes
from fedicd.tables.names import plain_name
from fedicd.tables.opening import open_tables
from fedicd.tables.table import Dialect, Table, as_text

_CODE = re.compile(
    r"(icd|cie|cim|cid)(10)?(cm|es|gm)?(code|codigo)?|(code|codigo|cod|kode|clave)s?\w{0,12}"
)
_TITLE = re.compile(
    r"(long|es)?(title|titulo|titel|descri\w+|desc|literal|nombre|name|display|term\w*"
    r"|bezeichnung|libelle|diagnos\w+|label|texto?)\w{0,8}"
)
_SYNONYM = re.compile(r"(s[yi]non|abb?revia|sigla|alias)\w{0,8}")
# Catalogues list their chapters and blocks among the codes.
_HEADING = re.compile(
    r"\(?[A-Z]\w\w ?[-\u2013] ?[A-Z]\w\w\)?|(CAP|CHAP|KAP)\D*[\dIVX]+|\d\d?|[IVX]{2,5}", re.I
)


Wanted = Sequence[re.Pattern[str]]
"""The names that the column beside the codes may have, the preferred first."""


def _columns(header: Sequence[str], wanted: Wanted) -> tuple[int | None, int | None]:
    names = list(enumerate(map(plain_name, header)))
    code, title = (
        next((n for pattern in patterns for n, name in names if pattern.fullmatch(name)), None)
        for patterns in ([_CODE], wanted)
    )
    return code, title


def _merit(header: Sequence[str], wanted: Wanted) -> int:
    code, title = _columns(header, wanted)
    # A title can be a word such as "Código", but no header holds a code.
    if code is None or DIAGNOSES.parse(re.split(r"[\s;,|]", header[0])[0]):
        return 0
    return 1 + (title is not None)


def _entries(table: Table, system: System, wanted: Wanted) -> Iterator[tuple[str, str, str]]:
    """The place, code and title of each row. The title may be empty."""
    code_column, title_column = _columns(table.header, wanted) if table.header else (0, 1)
    names = [plain_name(name) for name in table.header]
    second = "synonym" if _SYNONYM in wanted else "title"
    version = names.index("icdversion") if "icdversion" in names else None
    if version is not None:
        code_column = names.index("icdcode") if "icdcode" in names else code_column
    width = len(names) or max(2, min((len(row) for _, row in table.sample), default=0))
    for number, row in table.rows:
        cells = [" ".join(as_text(cell).split()) for cell in row]
        written, title, edition = (
            cells[n] if n is not None and n < len(cells) else ""
            for n in (code_column, title_column, version)
        )
        if _HEADING.fullmatch(written) or edition == "9":
            continue
        place = table.place(number)
        if table.is_delimited and any(cells[width:]):
            raise InputError(
                f"{place}: the {second} holds the delimiter. Put it in quotation marks."
            )
        try:
            codes = [letter] if (letter := DIAGNOSES.parse(written)) and len(letter) == 1 else None
            codes = codes or list(read_codes(written, system).codes)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if len(codes) != 1 or title.isdigit() or parse_code(title):
            raise InputError(
                f"{place}: this does not start with one ICD-10 code. Give each row a code and "
                f"then its {second}, or name those columns `code` and `{second}`."
            )
        if (
            title.startswith('"')
            and title.endswith('"')
            and '"' not in title[1:-1].replace('""', "")
        ):
            title = title[1:-1].replace('""', '"')
        yield place, codes[0], title


def _largest(path: Path, system: System, wanted: Wanted = (_TITLE,)) -> list[tuple[str, str, str]]:
    """Of a workbook's sheets: a ministry's also has an introduction, and lists of changes."""
    tables = list(open_tables(path, Dialect(), lambda header: _merit(header, wanted)))
    headed = [table for table in tables if _merit(table.header, wanted) == 2] or tables[:1]
    entries = max((list(_entries(table, system, wanted)) for table in headed), key=len, default=[])
    if not entries:
        raise InputError(f"{path} holds no codes. Give each row a code, and then its title.")
    return entries


def read_titles(path: Path, system: System = "icd10cm") -> dict[str, str]:
    titles: dict[str, str] = {}
    for place, code, title in _largest(path, system):
        if not title:
            raise InputError(f"{place}: {code} has no title. Write it after the code.")
        if titles.setdefault(code, title) != title:
            raise InputError(f"{place}: {code} already has a title. Keep one.")
    return titles


def read_synonyms(path: Path, system: System = "icd10cm") -> dict[str, list[str]]:
    """A code has a row for each synonym."""
    synonyms: dict[str, dict[str, None]] = defaultdict(dict)
    for place, code, synonym in _largest(path, system, (_SYNONYM, _TITLE)):
        if not synonym:
            raise InputError(f"{place}: {code} has no synonym. Write it after the code.")
        synonyms[code][synonym] = None
    return {code: list(own) for code, own in synonyms.items()}


def read_label_list(path: Path, system: System = "icd10cm") -> list[str]:
    return sorted({code for _, code, _ in _largest(path, system)})
