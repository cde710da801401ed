"""`predict` and `evaluate`: using a trained model on one machine."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.pasted import read_note_file, read_pasted_note
from fedicd.cli.source_flags import Flags, NotesPath, source_of, with_source_flags
from fedicd.cli.terminal import say, table, warn, with_progress
from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Note
from fedicd.corpus.readers.single_note import is_single_note
from fedicd.corpus.reading import read_notes, read_texts, require_coded
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.garbage import making_lasting_objects

if TYPE_CHECKING:
    from fedicd.models.coder import Coder
    from fedicd.models.suggestion import Prediction
    from fedicd.reports.suggestions.destination import Destination

ModelFolder = Annotated[Path, typer.Argument(help="A run's `model` folder.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


def _load(model: Path, device: str) -> "Coder":
    with making_lasting_objects():
        from fedicd.models.coder import Coder

        return Coder.load(model, device)


@with_source_flags(codes=False)
def predict(
    model: ModelFolder,
    flags: Flags,
    notes: Annotated[
        Path | None,
        typer.Argument(
            help="A table or folder of notes, one note's .txt file, or - for standard input."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A .jsonl, .csv or .html file for the suggestions.")
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="Fill each note's list up to this many.")] = 10,
    semicolon: Annotated[
        bool,
        typer.Option(
            "--semicolon", help="CSV with semicolons and decimal commas, for Excel in Spain."
        ),
    ] = False,
    device: Device = "auto",
) -> None:
    """Draft each note's coding sheet, and suggest codes with the words that led to each."""
    from fedicd.reports.suggestions.destination import Destination

    if notes is None and sys.stdin is not None and sys.stdin.isatty():
        raise InputError("No notes were given. Give a file of notes, or - to paste one.")
    source = None if notes in (None, Path("-")) else source_of(notes or Path(), flags)
    single = source is None or _is_one_note(source)
    if out is None and (semicolon or not single):
        raise InputError(
            "--out is missing. Give a .jsonl, .csv or .html file for the suggestions. "
            "For a table of one note: fedicd predict MODEL note.txt"
        )
    if source is None and flags:
        raise InputError(
            "The flags for reading tables need a file of notes. Give one, or drop them."
        )
    destination = None if out is None else Destination(out, semicolon)
    if destination is not None:
        destination.check(source.notes if source else None)
    if source is not None and destination is not None and not single:
        _predict_file(model, device, source, destination, top)
    else:
        note = read_note_file(source.notes, source.encoding) if source else read_pasted_note()
        _predict_one(model, device, note, destination, top)


def _is_one_note(source: Source) -> bool:
    """Any flag but the encoding describes a table."""
    plain = source.model_dump(exclude_defaults=True).keys() <= {"notes", "encoding"}
    return plain and is_single_note(source.notes, source.encoding)


def _predict_file(
    model: Path, device: str, source: Source, destination: "Destination", top: int
) -> None:
    # Read once before the model loads, so that a bad row is found in seconds and not hours.
    findings = Findings()
    total = sum(1 for _ in read_texts(source, findings))
    for line in findings.lines():
        warn(line)
    if warning := destination.size_warning(total, top):
        warn(f"Warning: {warning}")
    with destination.writing() as write:
        coder = _load(model, device)
        notes = with_progress(read_texts(source), total)
        write(coder.on_all_cores(notes, top), coder.threshold)
    say(f"Wrote suggestions for {total:,} note{'s' * (total != 1)} to {destination.path}")


def _predict_one(
    model: Path, device: str, note: Note, destination: "Destination | None", top: int
) -> None:
    coder = _load(model, device)
    (prediction,) = coder.predictions([note.text], top)
    show_prediction(note.text, prediction)
    if destination is not None:
        with destination.writing() as write:
            write([(note, prediction)], coder.threshold)
        say(f"Wrote the suggestions to {destination.path}")


def show_prediction(text: str, prediction: "Prediction") -> None:
    from fedicd.models.suggestion import displaced, quotes
    from fedicd.reports.suggestions.rows import rows_of

    listed = list(rows_of(prediction))
    if filed := [row for row in listed if row.role not in ("", "question")]:
        rows = [
            [r.role, r.code, " ".join(r.description.split()), quotes(r.evidence[:1], text)]
            for r in filed
        ]
        table(["Sheet", "Code", "Title", "Evidence"], rows)
    elif prediction.sheet:
        say("There is no code to file for this note.")
    for row in listed:
        if row.role == "question" or (
            not row.role and row.ranked and row.ranked.suggested and row.remark
        ):
            say(f"{'Question on' if row.role else 'Not on the sheet:'} {row.code}. {row.remark}")
    if prediction.sheet:
        say("")
    verdicts = {code: f"see {instead}" for code, instead in displaced(prediction.codes).items()}
    rows = [
        [
            each.code,
            f"{each.score:.2f}",
            "yes" if each.suggested else verdicts.get(each.code, "no"),
            " ".join(each.description.split()),
            quotes(each.evidence, text),
        ]
        for each in prediction.codes
    ]
    if rows:
        table(["Code", "Score", "Suggested", "Title", "Evidence"], rows)
    if not any(each.suggested for each in prediction.codes):
        say("The model suggests no code for this note.")


@with_source_flags()
def evaluate(model: ModelFolder, notes: NotesPath, flags: Flags, device: Device = "auto") -> None:
    """Score a model on coded notes, and print the scores as JSON."""
    from fedicd.evaluation.scores import collapse_warning
    from fedicd.models.bundle import Bundle, find_bundle, read_bundle_files

    folder = find_bundle(model)
    labels = Bundle.from_files(read_bundle_files(folder), str(folder)).settings.labels
    system, findings = labels.system, Findings()
    source = source_of(notes, flags).declaring(system)
    if source.system != system:
        raise InputError(
            f"The model codes in {system}, and these notes are in {source.system}. "
            "Give notes of the model's edition."
        )
    total = require_coded(source, labels.label_system, findings)
    for line in findings.lines():
        warn(line)
    scores = _load(folder, device).evaluate(with_progress(read_notes(source), total))
    if warning := collapse_warning(scores):
        warn(f"Warning: {warning}")
    say(json.dumps(scores, indent=1))
