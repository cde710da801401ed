"""How an ICD-10-PCS code is spelt, and the procedures in a cell."""

import re

from fedicd.icd.pcs import PROCEDURES
from fedicd.icd.spellings import CellCodes, is_empty

NOT_PCS = "entries for procedures that are not ICD-10-PCS codes"

# Those of ICD-9, CPT and HCPCS, and 0016070 once a spreadsheet has taken its zeros off.
_OTHER_NUMBER = re.compile(r"[1-9]\d{2,5}|\w\d{4}|\d{4}[FTU]")
_ENTRY_END, _TOKEN = (
    re.compile(r"[;|,/\r\n]|(?<=\w{7})-"),
    re.compile(r"[^\s\"'\[\]{}():=*\0\u200b]+"),
)


def parse_procedure(spelling: str) -> str | None:
    code = PROCEDURES.parse(spelling)
    if code is None or _OTHER_NUMBER.fullmatch(code):
        return None
    # The few codes without a digit end in Z, as words seldom do.
    return None if code.isalpha() and not code.endswith("Z") else code


def read_procedures(cell: str) -> CellCodes:
    """Among words, only a whole code of seven characters is surely one."""
    codes, left_out = [], []
    for entry in _ENTRY_END.split(cell):
        tokens = [token for token in _TOKEN.findall(entry) if not is_empty(token)]
        parsed, among_words = [*map(parse_procedure, tokens)], False
        found = []
        for code in parsed:
            among_words |= code is None
            found += [code] if code and (len(code) == 7 or not among_words) else []
        codes += found
        left_out += [NOT_PCS] if tokens and not found else []
    return CellCodes(tuple(codes), tuple(left_out))
