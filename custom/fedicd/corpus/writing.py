"""Notes in the product's own JSON Lines."""

import json
from collections.abc import Iterable
from pathlib import Path

from fedicd.corpus.notes import Note
from fedicd.files import atomic_file


def write_notes(path: Path, notes: Iterable[Note]) -> int:
    """Returns how many. Only its owner can read the file."""
    count = 0
    with atomic_file(path, private=True) as file:
        for note in notes:
            fields = vars(note) | {"evidence": [vars(m) for m in note.evidence] or None}
            given = {name: value for name, value in fields.items() if value is not None}
            line = json.dumps(given, ensure_ascii=False)
            # Many programs end a line at these too.
            for separator in "\x85\u2028\u2029":
                line = line.replace(separator, f"\\u{ord(separator):04x}")
            file.write(f"{line}\n".encode())
            count += 1
    return count
