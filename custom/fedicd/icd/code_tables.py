"""Codes with their titles, and lists of codes, from any table."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fedicd.errors import InputError
from fedicd.icd.claml import claml_titles, is_claml
from fedicd.icd.code_columns import SYNONYM, TITLE, Wanted, code_and_words, merit
from fedicd.icd.codes import System, parse_code
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.spellings import read_codes
from fedicd.tables.delimited import BY_SPACES
from fedicd.tables.names import plain_name
from fedicd.tables.opening import is_plain_text, open_tables
from fedicd.tables.table import Dialect, Table, as_text
from fedicd.tables.text import TextFile

NO_ENTRY = "rows of titles that are not a code and its title"
SECOND_TITLE = "rows of titles whose code already has another"

# Catalogues list their chapters and blocks among the codes.
_HEADING = re.compile(
    r"\(?[A-Z]\w\w ?[-\u2013] ?[A-Z]\w\w\)?|(CAP|CHAP|KAP)\D*[\dIVX]+|\d\d?|[IVX]{2,5}", re.I
)
# CMS's order file, after its line number: the code, whether it is billable, and two titles.
_ORDER_LINE = re.compile(r"(\w{3,7}) +[01] .{60} (.*)")
# France extends some codes so, and they are not the code before the plus.
_EXTENDED = re.compile(r"\+\d")
# How the files of BfArM and the WHO start, and that of ATIH.
_UNQUOTED = re.compile(r"\d;[NT];[XS];|\w+ +\|\d\|")
_OMOP_VOCABULARIES = {"icd10cm": "ICD10CM", "icd10who": "ICD10", "icd10gm": "ICD10GM"}

Entry = tuple[str, str, str]
"""A row's place, its code as written, and the words beside it."""
LeaveOut = Callable[[str, str], None]
"""Takes the reason and the place."""


def headed_tables(path: Path, dialect: Dialect, wanted: Wanted) -> list[Table]:
    """The sheets whose headers name the code and its words, or else the first."""
    tables = list(open_tables(path, dialect, lambda row: merit(row, wanted)))
    return [table for table in tables if merit(table.header, wanted) == 2] or tables[:1]


def entries_in(
    table: Table,
    code: int,
    words: int | None,
    *,
    words_are: str = "title",
    skips: Callable[[Mapping[int, str]], bool] = lambda _: False,
    shortest_ordered: int = 0,
) -> Iterator[Entry]:
    """`skips` takes a row's cells. An order file's codes under `shortest_ordered` are headings."""
    width = len(table.header) or max(2, min((len(row) for _, row in table.sample), default=0))
    for number, row in table.rows:
        place = f"{table.unit} {number}"
        if table.kind == BY_SPACES and row[0].isdigit() and (found := _ORDER_LINE.match(row[-1])):
            if len(found[1]) >= shortest_ordered:
                yield place, found[1], found[2].strip()
            continue
        cells = dict(enumerate(" ".join(as_text(cell).split()) for cell in row))
        if skips(cells):
            continue
        if table.is_delimited and any(map(cells.get, range(width, len(row)))):
            raise InputError(
                f"{table.place(number)}: the {words_are} holds the delimiter. "
                "Put it in quotation marks."
            )
        yield place, cells.get(code, ""), "" if words is None else _unquoted(cells.get(words, ""))


def _unquoted(title: str) -> str:
    return title[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', title) else title


def _entries(table: Table, system: System, wanted: Wanted) -> Iterator[Entry]:
    code, words = code_and_words(table, wanted)
    names = [plain_name(name) for name in table.header]
    # Of a table of several classifications, only the rows of this one are about it.
    editions = {"icdversion": "10", "vocabularyid": _OMOP_VOCABULARIES[system]}
    required = [(names.index(name), value) for name, value in editions.items() if name in names]

    def skips(cells: Mapping[int, str]) -> bool:
        is_heading = bool(_HEADING.fullmatch(cells.get(code, "")))
        return is_heading or any(cells.get(n) != value for n, value in required)

    words_are = "synonym" if SYNONYM in wanted else "title"
    return entries_in(table, code, words, words_are=words_are, skips=skips)


def _largest(path: Path, system: System, wanted: Wanted = (TITLE,)) -> list[Entry]:
    """Of a workbook's sheets: a ministry's also has an introduction, and lists of changes."""
    if is_claml(path):
        entries = list(claml_titles(path))
    else:
        # OMOP's vocabularies, and some editions, are published with stray quotation marks.
        first = next(iter(TextFile(path))) if is_plain_text(path, None) else ""
        plain = first.lower().startswith("concept_id\t") or _UNQUOTED.match(first)
        headed = headed_tables(path, Dialect(quotes=not plain), wanted)
        entries = max((list(_entries(t, system, wanted)) for t in headed), key=len, default=[])
    if not entries:
        raise InputError(
            f"{path} holds no codes of {system}. Give each row a code, and then its title."
        )
    return entries


def _code(written: str, words: str, system: System) -> str | None:
    """None unless the row has one code, and no number or other code where its words belong."""
    if words.isdigit() or parse_code(words) or _EXTENDED.search(written):
        return None
    if (letter := DIAGNOSES.parse(written)) and len(letter) == 1:
        return letter
    try:
        codes = read_codes(written, system).codes
    except InputError:
        return None
    return codes[0] if len(codes) == 1 else None


def _not_an_entry(path: Path, place: str, second: str) -> InputError:
    return InputError(
        f"{path}, {place}: this does not start with one ICD-10 code. Give each row a code and "
        f"then its {second}, or name those columns `code` and `{second}`."
    )


def read_titles(
    path: Path, system: System = "icd10cm", leave_out: LeaveOut = lambda *_: None
) -> dict[str, str]:
    return _titles(path, system, leave_out, untitled=False)


def read_edition(
    path: Path, system: System = "icd10cm", leave_out: LeaveOut = lambda *_: None
) -> dict[str, str]:
    """The valid codes, each with its title or an empty one."""
    return _titles(path, system, leave_out, untitled=True)


def _titles(path: Path, system: System, leave_out: LeaveOut, *, untitled: bool) -> dict[str, str]:
    """An official table has a few odd rows. One that is mostly such rows is something else."""
    titles: dict[str, str] = {}
    odd = []
    for place, written, given in _largest(path, system):
        title = "" if untitled and given == written else given
        if not ((title or untitled) and (code := _code(written, title, system))):
            odd.append(place)
            leave_out(NO_ENTRY, f"{path.name} {place}")
        elif titles.setdefault(code, title) != title:
            leave_out(SECOND_TITLE, f"{path.name} {place}")
    if len(odd) > len(titles):
        raise _not_an_entry(path, odd[0], "title")
    return titles


def read_synonyms(path: Path, system: System = "icd10cm") -> dict[str, list[str]]:
    """A code has a row for each synonym."""
    synonyms: dict[str, dict[str, None]] = defaultdict(dict)
    for place, written, synonym in _largest(path, system, (SYNONYM, TITLE)):
        if not (code := _code(written, synonym, system)):
            raise _not_an_entry(path, place, "synonym")
        if not synonym:
            raise InputError(f"{path}, {place}: {code} has no synonym. Write it after the code.")
        synonyms[code][synonym] = None
    return {code: list(own) for code, own in synonyms.items()}


def read_label_list(path: Path, system: System = "icd10cm") -> list[str]:
    """Strictly, since no model will ever suggest a code that the list has lost."""
    codes = set()
    for place, written, title in _largest(path, system):
        if not (code := _code(written, "" if title == written else title, system)):
            raise _not_an_entry(path, place, "title")
        codes.add(code)
    return sorted(codes)
