"""Limits far above real use, so that a hostile file is refused before it fills memory."""

from pathlib import Path

from fedicd.errors import InputError

# The longest discharge summary of MIMIC-IV has about 60,000 characters.
NOTE_CHARACTERS = 5_000_000
CODES_OF_A_NOTE = 1_000
# JSON can spend six bytes on a character, and base64 adds a third to UTF-8's four.
LINE_BYTES = 6 * NOTE_CHARACTERS + 1_000_000
# Text packs to about a quarter, and a table of mostly empty cells to a fiftieth.
EXPANSION = 500
ALWAYS_UNPACKED_BYTES = 16_000_000
# A sheet, and a Parquet file's group of rows, are read whole.
WHOLE_BYTES = 2_000_000_000
DOCUMENT_BYTES = 100_000_000
SHEET_CELLS = 30_000_000


def require_modest_expansion(path: Path | str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED_BYTES, EXPANSION * packed):
        raise InputError(
            f"{path} unpacks to more than {EXPANSION} times its size, which is the limit. "
            "If you trust it, unpack it or export it as CSV."
        )


def note_too_long(place: str) -> InputError:
    return InputError(
        f"{place}: a note is longer than the limit of {NOTE_CHARACTERS:,} characters. "
        "Remove or divide it."
    )


def too_many_codes(place: str) -> InputError:
    return InputError(
        f"{place}: a note has more than the limit of {CODES_OF_A_NOTE:,} codes. "
        "Check that each note has an id of its own."
    )
