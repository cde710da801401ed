"""One plain-text note, from standard input or from a file of its own."""

import json
import sys
from pathlib import Path

from fedicd.cli.terminal import warn
from fedicd.corpus.notes import Note
from fedicd.corpus.readers.cells import guessed_encoding
from fedicd.decoding import decode
from fedicd.errors import InputError
from fedicd.tables.text import TextFile

LARGEST_NOTE_BYTES = 2_000_000

_NOT_TEXT = "Standard input is not plain text. Save the note as UTF-8 text."
_AS_A_FILE = "For many notes, give their file: fedicd predict MODEL NOTES --out FILE."


def read_note_file(path: Path, encoding: str | None) -> Note:
    """As a folder of notes would give it."""
    file = TextFile(path, encoding)
    note = Note(path.stem, file.read_note())
    if file.decoder.guessed:
        warn(guessed_encoding(path.name))
    return note


def read_pasted_note() -> Note:
    if sys.stdin is not None and sys.stdin.isatty():
        warn("Paste the note, then press Ctrl-D on a line of its own.")
    content = sys.stdin.buffer.read(LARGEST_NOTE_BYTES + 1) if sys.stdin is not None else b""
    if len(content) > LARGEST_NOTE_BYTES:
        raise InputError(
            f"Standard input is over {LARGEST_NOTE_BYTES:,} bytes, too long for one note. "
            + _AS_A_FILE
        )
    try:
        text, guessed = decode(content)
    except UnicodeError:
        raise InputError(_NOT_TEXT) from None
    if "\0" in text or text.startswith("%PDF-"):
        raise InputError(_NOT_TEXT)
    if guessed:
        warn("Standard input is not UTF-8, so it was read as Windows-1252.")
    if not text.strip():
        raise InputError(f"Standard input is empty. Pipe in the text of one note. {_AS_A_FILE}")
    if _is_json_lines(text):
        raise InputError(f"Standard input is JSON Lines, not the text of one note. {_AS_A_FILE}")
    return Note("stdin", text)


def _is_json_lines(text: str) -> bool:
    try:
        return isinstance(json.loads(text.lstrip().partition("\n")[0]), dict)
    except (ValueError, RecursionError):
        return False
