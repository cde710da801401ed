"""The diagnoses in a cell, however hospitals spell them, and what else stood there."""

import functools
import re
from dataclasses import dataclass, field, replace

from fedicd.errors import InputError
from fedicd.icd import notation
from fedicd.icd.catalogue import is_builtin
from fedicd.icd.codes import System, parse_code

ICD9 = "ICD-9 codes"
PROCEDURE = "procedure codes"
MORPHOLOGY = "morphology codes"
SNOMED = "numbers that may be SNOMED CT codes"
RANGE = "ranges of codes"
EXCLUDED = "excluded diagnoses"
NOT_A_CODE = "entries that are not codes"
UNCONFIRMED = "suspected or past diagnoses, kept as codes"
WORDS_BESIDE = "cells with words beside their codes; the words were ignored"

EMPTY = frozenset({"", "-", "--", ".", "na", "n/a", "nan", "none", "null", "<na>", "nat", "\\n"})

_FILLER = re.compile(r"0+(?:[.,]0+)?")
# A concept's identifier ends in its partition, 00 or 10, and a check digit. What a spreadsheet
# has made of 2.7E9 ends in zeros.
_SNOMED = re.compile(r"(?<![\w.,/+-])[1-9]\d{2,14}[01]0\d(?<!0000)(?![\w./-])")
_MONTH = "(?:jan|ene|feb|mar|apr|abr|may|jun|jul|aug|ago|sep|oct|nov|dec|dic)[a-z]*\\.?"
_DAMAGED = re.compile(
    rf"""(?<![\w.,/-])(?:
        \d(?:[.,]\d+)?E[+-]\d+ | \d\.\d+E\d+ | (?!0+\b)\d{{8,}}
        | \d{{1,4}}(?P<mark>[-/.])\d{{1,2}}(?P=mark)\d{{2,4}}
        | \d{{1,2}}[-/ ]{_MONTH} | {_MONTH}[-/]\d{{2,4}}
    )(?![^\WT])""",
    re.I | re.X,
)
_MORPHOLOGY = re.compile(r"(?<![\w.])(?:M-?)?[89]\d{3}/\d\d?(?!\w)", re.I)
_DECIMAL_COMMA = re.compile(r"(?<![\w.])([A-Z]\d[0-9A-Z]),(\d[0-9A-Z]{0,3})(?![\w.-])", re.I)
# A title may hold a comma or a slash, but none of the others.
_SEGMENT, _CLAUSE = re.compile(r"[;|\r\n]"), re.compile(r"[,/]")
_WRAPPER = re.compile(r"np\.str_\(|[\"']code[\"']\s*:")
_PAIR = re.compile(r"[+†][^*]*\*")
# Each of these sets a code off from the words before it.
_BRACKETS = {"[": " (", "]": ") ", "(": " (", ")": ") ", ":": " : "}
# Daggers, asterisks and exclamation marks, and the punctuation of a JSON, Python or SQL list.
_MARKS = str.maketrans(dict.fromkeys("†‡✝+*!\"'{}=\0\u200b\ufeff", " ") | _BRACKETS)
_ICD9 = re.compile(r"\d{3}\.?\d{0,2}|\d\d\.\d\d?|E\d{3}\.\d")
# ICD-9's supplementary codes have the shape of ICD-10's.
_ICD9_OR_10 = re.compile(r"V\d\d\.?\d{0,2}|E[089]\d{2,3}")
# ICD-10-PCS and OPS. A few diagnoses, such as C44.1021, have that shape without their dot.
_PROCEDURE = re.compile(
    r"\d[0-9A-Z]{6}|[BCDFG][0-9A-Z]{6}|X[0-9A-Z]{5}[^ADS]|HZ[0-9A-Z]{5}|\d-\d\d\w(\.\w{1,2})?"
)
# ICD-10-GM's certainty (confirmed, suspected, status after, excluded), and then the side.
_GM_MARKERS = re.compile(r"[GVZA][LRB]?|[LRB][GVZA]?")
_GM_MARKED = re.compile(rf"([A-Z]\d\d(?:\.?\d\d?)?)[.-]*({_GM_MARKERS.pattern})")
# As in "vitamina B12" and "fractura de T12".
_HAS_A_NUMBER = re.compile(r"VIT(\b|AM)|PARVO|HLA|PROTE[IÍ]NA?$|TRISOM|D[EU]$|OF$|SIN$")
_PADDING = re.compile(r"(?<=^[A-Z]\d\d)\.?X+$|(?<=..\d)X+$")


@dataclass(frozen=True)
class CellCodes:
    codes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """The reason, once for each entry."""
    notices: frozenset[str] = frozenset()
    maybe_icd9: tuple[str, ...] = ()
    """Those of its codes that could as well be ICD-9."""

    def with_certainty(self, certainty: notation.Certainty | None) -> "CellCodes":
        if certainty == "excluded":
            return CellCodes(left_out=self.left_out + (EXCLUDED,) * len(self.codes))
        doubtful = self.codes and certainty == "doubtful"
        return replace(self, notices=self.notices | {UNCONFIRMED}) if doubtful else self


@dataclass
class _Reading:
    codes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notices: set[str] = field(default_factory=set)
    maybe_icd9: list[str] = field(default_factory=list)
    edition: int | None = None
    """9 or 10, where that is declared for the part being read."""


def is_empty(text: str) -> bool:
    """Some systems fill an unused place with zeros."""
    return text.lower() in EMPTY or _FILLER.fullmatch(text) is not None


def read_codes(cell: str, system: System, edition: int | None = None) -> CellCodes:
    """Raises InputError, without naming the place, for a cell that has no safe reading.

    `edition` is 9 or 10 where the cell's column or row says so. It settles the V and E codes.
    """
    return (_remembered if len(cell) < 16 else _read)(cell, system, edition)


def _read(cell: str, system: System, edition: int | None) -> CellCodes:
    if is_empty(cell.strip()):
        return CellCodes()
    reading = _Reading()
    cell, concepts = _SNOMED.subn(";", cell)
    if damaged := _DAMAGED.search(cell):
        raise InputError(
            f"{damaged[0]!r} is a number or a date where a code belongs, as when a spreadsheet "
            "has damaged a code. Export the file again, with the codes as text."
        )
    cell, morphologies = _MORPHOLOGY.subn(";", cell)
    reading.left_out += [SNOMED] * concepts + [MORPHOLOGY] * morphologies
    cell = _DECIMAL_COMMA.sub(_with_dot, _WRAPPER.sub(" ", cell))
    cell = notation.EDITION_AFTER.sub(r";ICD\g<number> \g<code>;ICD10;", cell)
    first, *rest = notation.EDITION_BEFORE.split(cell)
    for declared, part in [(edition, first), *zip(map(int, rest[::2]), rest[1::2], strict=True)]:
        reading.edition = declared
        _read_part(part, system, reading)
    if rest and not (reading.codes or reading.left_out):
        reading.left_out.append(NOT_A_CODE)
    return CellCodes(
        tuple(reading.codes),
        tuple(reading.left_out),
        frozenset(reading.notices),
        tuple(reading.maybe_icd9),
    )


def _read_part(part: str, system: System, reading: _Reading) -> None:
    def parted(match: re.Match[str]) -> str:
        codes = re.findall(r"[\w.]+", match[0])
        if notation.is_range(codes):
            reading.left_out.append(RANGE)
            return " "
        return " ".join(codes)

    for segment in _SEGMENT.split(notation.HYPHENATED.sub(parted, part)):
        in_title = False
        for clause in _CLAUSE.split(segment):
            tokens = clause.translate(_MARKS).upper().split()
            # "B12 Anemia" starts anew, and a bare "B12" goes on with the title before it.
            in_title &= not (len(tokens) > 1 and parse_code(tokens[0]) is not None)
            in_title = _read_clause(tokens, system, reading, in_title, bool(_PAIR.search(clause)))


_remembered = functools.lru_cache(maxsize=1 << 17)(_read)


def _with_dot(match: re.Match[str]) -> str:
    """`E11,9` is one code, since no code is `9`. But `I10,486` could be I10 and an ICD-9 code."""
    joined = f"{match[1]}.{match[2]}".upper()
    if not _ICD9.fullmatch(match[2]):
        return joined
    return joined if is_builtin(joined) else match[0]


def _read_clause(
    tokens: list[str], system: System, reading: _Reading, in_title: bool, paired: bool
) -> bool:
    """Codes, then perhaps a title, in which only a dotted or bracketed code is surely one.

    Returns whether it ends within a title.
    """
    entries: list[tuple[str, str]] = []
    others, has_words, is_new = [], False, not in_title
    for position, written in enumerate(tokens):
        token = written.strip("()").rstrip(".-\u2013:")
        if is_empty(token):
            continue
        placed = not in_title or (system == "icd10gm" and written.startswith("("))
        if entries and placed and _GM_MARKERS.fullmatch(token):
            # A dagger code and its asterisk code are one diagnosis.
            shared = 2 if paired and len(entries) > 1 and not entries[-2][1] else 1
            entries[-shared:] = [(code, own + token) for code, own in entries[-shared:]]
            continue
        marked = _GM_MARKED.fullmatch(token) if system == "icd10gm" else None
        spelling, markers = marked.groups() if marked else (token, "")
        kind = _other_kind(spelling)
        if kind == NOT_A_CODE and any(letter.isalpha() for letter in token[1:2]):
            in_title = has_words = True
        elif kind is None and (
            not in_title
            or "." in token
            or written.startswith("(")
            or (is_new and not entries and _ends_words(tokens[position - 1 :], spelling, system))
        ):
            entries.append((spelling, markers))
            in_title = False
        elif kind is None or not in_title:
            others.append(kind or NOT_A_CODE)
    reading.left_out += others
    ends = (token.strip("()") for token in (tokens[:1] + tokens[-1:] if has_words else ()))
    if len(entries) == 1 and any(
        len(t) > 1 and notation.certainty_of(t) == "excluded" for t in ends
    ):
        reading.left_out.append(EXCLUDED)
        return False
    for spelling, markers in entries:
        _take(spelling, markers, system, reading, titled=in_title)
    in_title &= bool(entries) or WORDS_BESIDE in reading.notices
    if has_words and entries:
        reading.notices.add(WORDS_BESIDE)
    elif has_words and not others and not in_title:
        reading.left_out.append(NOT_A_CODE)
    return in_title


def _ends_words(tokens: list[str], spelling: str, system: System) -> bool:
    """Whether a code's shape after words is a code. `tokens` start with the word before it."""
    if tokens[0][-1] in ":-\u2013":
        return True
    last = all(parse_code(token) or _GM_MARKERS.fullmatch(token) for token in tokens[2:])
    known = (
        is_builtin(parse_code(spelling) or "") if system == "icd10cm" else spelling[1:].isdigit()
    )
    return last and known and not _HAS_A_NUMBER.match(tokens[0])


def _other_kind(token: str) -> str | None:
    """None for what has the shape of a diagnosis."""
    if _ICD9.fullmatch(token):
        return ICD9
    code = parse_code(token)
    if re.fullmatch(r"M[89]\d{4}", token) and code and not is_builtin(code):
        return MORPHOLOGY
    if _PROCEDURE.fullmatch(token) and not token.isalpha() and not (code and is_builtin(code)):
        return PROCEDURE
    return None if code else NOT_A_CODE


def _take(spelling: str, markers: str, system: System, reading: _Reading, *, titled: bool) -> None:
    ambiguous = _ICD9_OR_10.fullmatch(spelling)
    if ambiguous and reading.edition == 9:
        reading.left_out.append(ICD9)
        return
    if system != "icd10gm":
        if markers and not titled:
            raise InputError(
                f"'{spelling} {markers}' has a marker of ICD-10-GM, where A means excluded. "
                "Give --system icd10gm or, if the letter is part of the code, remove the space."
            )
    elif "A" in markers:
        reading.left_out.append(EXCLUDED)
        return
    elif "V" in markers or "Z" in markers:
        reading.notices.add(UNCONFIRMED)
    code = parse_code(spelling if system == "icd10cm" else _PADDING.sub("", spelling))
    assert code is not None
    reading.codes.append(code)
    if ambiguous and reading.edition != 10:
        reading.maybe_icd9.append(code)
