"""`predict` and `evaluate`: using a trained model on one machine."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedicd.cli.terminal import say, warn
from fedicd.corpus.notes import Note, read_notes
from fedicd.errors import InputError
from fedicd.files import atomic_file

ModelFolder = Annotated[Path, typer.Argument(help="A run's `model` folder.")]
NotesFile = Annotated[Path, typer.Argument(help="Notes in JSON Lines.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]

_SECONDS_BETWEEN_LINES = 10


def _with_progress(notes: Iterable[Note], total: int) -> Iterator[Note]:
    shown = time.monotonic()
    for done, note in enumerate(notes):
        if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            warn(f"{done:,} of {total:,} notes")
        yield note


def predict(
    model: ModelFolder,
    notes: NotesFile,
    out: Annotated[Path, typer.Option(help="A .jsonl file for the suggestions.")],
    top: Annotated[int, typer.Option(min=0, help="Fill each note's list up to this many.")] = 10,
    device: Device = "auto",
) -> None:
    """Suggest codes for notes."""
    if out.suffix.lower() != ".jsonl" or out.is_dir():
        raise InputError(f"{out}: suggestions are written as JSON Lines. Give a .jsonl file.")
    # Read once before the model loads, so that a bad line is found in seconds and not hours.
    notes_read = list(read_notes(notes))
    if out.exists() and not _holds_suggestions(out):
        raise InputError(f"{out} exists and holds something else than suggestions. Choose another.")
    from fedicd.learning.coder import Coder

    coder = Coder.load(model, device)
    with atomic_file(out) as file:
        for note in _with_progress(notes_read, len(notes_read)):
            codes = [asdict(suggestion) for suggestion in coder.predict([note.text], top)[0]]
            file.write(
                json.dumps({"id": note.id, "codes": codes}, ensure_ascii=False).encode() + b"\n"
            )
    say(f"Wrote suggestions for {len(notes_read):,} notes to {out}")


def _holds_suggestions(path: Path) -> bool:
    """Earlier suggestions may be replaced. Notes, which look much like them, never are."""
    with path.open("rb") as file:
        first = file.readline()
    try:
        row = json.loads(first or b'{"id": "", "codes": []}')
        return bool(row.keys() == {"id", "codes"} and all("score" in code for code in row["codes"]))
    except (ValueError, AttributeError, TypeError):
        return False


def evaluate(model: ModelFolder, notes: NotesFile, device: Device = "auto") -> None:
    """Score a model on coded notes, and print the scores as JSON."""
    every = list(read_notes(notes))
    coded = [note for note in every if note.codes is not None]
    if not coded:
        raise InputError(f"{notes} has no coded notes. Give each note a list of `codes`.")
    if len(coded) < len(every):
        warn(f"Left out {len(every) - len(coded):,} notes that have no `codes`.")
    from fedicd.evaluation.scores import collapse_warning
    from fedicd.learning.coder import Coder

    scores = Coder.load(model, device).evaluate(_with_progress(coded, len(coded)))
    if warning := collapse_warning(scores):
        warn(f"Warning: {warning}")
    say(json.dumps(scores, indent=1))
