"""The one way in for notes. Errors name files, rows and ids, and are for the local user only."""

import contextlib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Mention, Note, Placed
from fedicd.corpus.readers.code_file import UNCODED, CodeFile
from fedicd.corpus.readers.columns import Columns, NoRows
from fedicd.corpus.readers.diagnoses import one_principal
from fedicd.corpus.readers.documents import MARKUP, Unreadable, marked_up_text, markup_of
from fedicd.corpus.readers.fhir.files import is_fhir
from fedicd.corpus.readers.fhir.notes import FhirNotes
from fedicd.corpus.readers.folder import DOCUMENT_SUFFIXES, folder_notes
from fedicd.corpus.readers.layouts import with_layout
from fedicd.corpus.readers.signed_sheets import is_service_folder, signed_notes
from fedicd.corpus.readers.single_note import is_single_note
from fedicd.corpus.readers.tabular import NoteTable
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.files import is_unicode
from fedicd.icd.label_system import LabelSystem
from fedicd.tables import limits
from fedicd.tables.opening import parquet_parts, visible_files


def read_notes(source: Source | Path, findings: Findings | None = None) -> Iterator[Note]:
    return (note for _, note in read_placed(source, findings))


def read_placed(source: Source | Path, findings: Findings | None = None) -> Iterator[Placed]:
    """Streams. Some faults show only at the end, so nothing may be kept of a read that fails."""
    source, findings = Source.of(source), findings or Findings()
    placed, in_cells = _open(source, findings, with_codes=True)
    uncoded, coded = Findings(), False
    for place, note in _each_once(placed, source, findings):
        if note.codes is None:
            uncoded.notice(UNCODED, place)
        coded |= note.codes is not None
        yield place, _tidied(_with_sound_evidence(note, place, findings), in_cells=in_cells)
    if coded:
        findings.noticed |= uncoded.noticed


def require_coded(source: Source, system: LabelSystem, findings: Findings) -> int:
    """That some notes have labels of the system. Counts all notes."""
    return sum(1 for _ in read_some_coded(source, system, findings))


def read_some_coded(source: Source, system: LabelSystem, findings: Findings) -> Iterator[Note]:
    """All notes, and then an error if none has labels of the system."""
    coded = False
    for place, note in read_placed(source, findings):
        yield note
        gold = system.gold(note)
        if flaw := system.flaw(gold):
            findings.notice(flaw, place)
        elif gold is not None:
            coded = True
    if not coded:
        raise InputError(f"{source.notes} {system.lacking}")


def require_patients(source: Source, notes: Iterable[Note], floor: int) -> None:
    """Otherwise one person's notes would reach the floor by themselves."""
    if floor <= 1:
        return
    if unnamed := [n.id for n in notes if n.has_text and not source.tells_apart([n.subject])]:
        raise InputError(
            f"{source.notes}: {len(unnamed):,} of its notes name no patient, such as "
            f"{unnamed[0][:40]!r}, so the floor of {floor} patients cannot be kept. Export a "
            "`patient` column, or name it in a source file as `columns: {patient: NAME}`. If no "
            "person has two of these notes, say so with --one-note-per-patient, or with "
            "`one_note_per_patient: true` in a source file."
        )


def read_texts(source: Source | Path, findings: Findings | None = None) -> Iterator[Note]:
    """For coding: without codes, and with plain text as given, since offsets count in it."""
    source, findings = Source.of(source), findings or Findings()
    placed, _ = _open(source, findings, with_codes=False)
    return (note for _, note in _each_once(placed, source, findings))


def read_texts_or_document(source: Source, findings: Findings) -> Iterator[Note]:
    """A file may also be one note, which is then read as in a folder of them."""
    path = source.notes
    is_document = path.suffix.lower() in DOCUMENT_SUFFIXES and path.is_file()
    if not (is_document or is_single_note(path, source.encoding)):
        return read_texts(source, findings)
    folder = Source(notes=path.parent, encoding=source.encoding)
    placed = _as_text(folder_notes(folder, [path], [], findings), findings)
    return (note for _, note in _each_once(placed, source, findings))


def _open(source: Source, findings: Findings, *, with_codes: bool) -> tuple[Iterator[Placed], bool]:
    """The notes, and whether their texts come from a table's cells."""
    if is_service_folder(source.notes):
        return signed_notes(source, findings), False
    if source.notes.is_dir():
        source = with_layout(source, findings if with_codes else Findings())
    is_folder = source.notes.is_dir() and not parquet_parts(source.notes)
    files = visible_files(source.notes) if source.notes.is_dir() else [source.notes]
    if resources := [path for path in files if is_fhir(path, source.encoding)]:
        for path in sorted({*files} - {*resources}):
            if path.stat().st_size:
                findings.leave_out("files that hold no FHIR resources", path.name)
        resources += _more_resources(source, resources) if with_codes else []
        return iter(FhirNotes(source, resources, findings, with_codes=with_codes)), False
    table = None if is_folder else NoteTable(source, findings, with_codes=with_codes)
    code_files = list(_code_files(source, findings)) if with_codes else []
    if with_codes and source.codes:
        _require_stated(source, [own.columns for own in (table, *code_files) if own])

    def joined() -> Iterator[Placed]:
        yield from (
            table.notes(code_files) if table else folder_notes(source, files, code_files, findings)
        )
        for file in reversed(code_files):
            file.finish()

    return _as_text(joined(), findings), table is not None and not table.table.is_json


def _code_files(source: Source, findings: Findings) -> Iterator[CodeFile]:
    paths = {"Evidence": source.evidence, "Codes": source.codes, "Procedures": source.procedures}
    for what, path in paths.items():
        # A hospital may have no procedures to export.
        with contextlib.suppress(*[NoRows] * (what == "Procedures")):
            yield from [CodeFile(path, source, findings, what)] if path else []


def _more_resources(source: Source, known: Sequence[Path]) -> list[Path]:
    read = {path.resolve() for path in known}
    more = [p for p in (source.codes, source.procedures) if p and p.resolve() not in read]
    for path in more:
        if not is_fhir(path, source.encoding):
            raise InputError(
                f"{path}: the codes of a FHIR export are its Conditions. "
                "Give their NDJSON file as --codes, or the export's folder alone."
            )
    return more


def _require_stated(source: Source, tables: Sequence[Columns]) -> None:
    """That one of the files has each column that the user has named."""
    for role, names in source.columns.items():
        if (
            role != "key"
            and names
            and not any(role in own.stated and own.has(role) for own in tables)
        ):
            listed = " nor ".join(f"{own.table.path} ({own.listing()})" for own in tables)
            raise InputError(
                f"--column {role}={names[0]} names no column of {listed}. Give one of those."
            )


def _as_text(placed: Iterable[Placed], findings: Findings) -> Iterator[Placed]:
    """Some record systems keep a note as RTF or HTML."""
    for place, note in placed:
        if markup := markup_of(note.text):
            try:
                text = marked_up_text(note.text, markup)
            except Unreadable as reason:
                findings.leave_out(str(reason), place)
                continue
            findings.notice(MARKUP.format(markup), place)
            if note.evidence:
                findings.leave_out("evidence that counts in markup", place, len(note.evidence))
            note = replace(note, text=text, evidence=())
        yield place, note


def _each_once(placed: Iterable[Placed], source: Source, findings: Findings) -> Iterator[Placed]:
    """A database's export often has a row for each code, and repeats the note on each."""
    seen: dict[str, tuple[str, int]] = {}
    held: Placed | None = None
    for place, note in placed:
        _check(note, place, source, findings)
        if held and held[1].id == note.id and _same_but_codes(held[1], note):
            findings.notice("rows that repeat the note above, merged with it", place)
            held = held[0], _merged(held[1], note, place, findings)
            continue
        if held:
            seen[held[1].id] = held[0], hash(held[1])
            yield held
        held = place, note
        if note.id in seen:
            first, content = seen[note.id]
            if content != hash(note):
                raise InputError(
                    f"{_full(source, place)}: the id {note.id[:40]!r} is also that of {first}, "
                    "which differs. Give each note its own id, or name the columns that make one "
                    "by repeating --column id=NAME. If each row has one code, sort the rows by id. "
                    "If the rows are a note's lines, name their number with --column line=NAME."
                )
            findings.leave_out("rows that repeat an earlier one", place)
            held = None
    if held:
        yield held
    elif not seen:
        reasons = "".join(f" {line}." for line in findings.lines())
        raise InputError(f"{source.notes} holds no notes.{reasons} Export it again.")


def _full(source: Source, place: str) -> str:
    own = place.removeprefix(f"{source.notes.name} ") if source.notes.is_file() else place
    return f"{source.notes}, {own}"


def _check(note: Note, place: str, source: Source, findings: Findings) -> None:
    if len(note.text) > limits.NOTE_CHARACTERS:
        raise limits.note_too_long(_full(source, place))
    fields = (note.id, note.text, note.patient, note.service, note.label)
    if not all(field.isascii() or is_unicode(field) for field in fields if field):
        raise InputError(
            f"{_full(source, place)}: this holds half of a character, or bytes that are not UTF-8. "
            "Export the notes again as UTF-8."
        )
    if not note.text or note.text.isspace():
        findings.notice("notes with an empty text", place)
    if "Ã" in note.text and any(garbled in note.text for garbled in ("Ã³", "Ã©", "Ã±", "Ã¡", "Ã¼")):
        findings.notice("notes whose accents were garbled before the export, as in Ã³", place)


def _same_but_codes(first: Note, second: Note) -> bool:
    uncoded: dict[str, Any] = {"codes": None, "evidence": (), "principal": None, "procedures": None}
    return replace(first, **uncoded) == replace(second, **uncoded)


def _merged(first: Note, second: Note, place: str, findings: Findings) -> Note:
    def union(*parts: tuple[str, ...] | None) -> tuple[str, ...] | None:
        codes = tuple(sorted({code for part in parts for code in part or ()}))
        if len(codes) > limits.CODES_OF_A_NOTE:
            raise limits.too_many_codes(place)
        return None if parts == (None, None) else codes

    principals = tuple(filter(None, (first.principal, second.principal)))
    return replace(
        first,
        codes=union(first.codes, second.codes),
        evidence=tuple(dict.fromkeys(first.evidence + second.evidence)),
        principal=one_principal(principals, findings, place),
        procedures=union(first.procedures, second.procedures),
    )


def _with_sound_evidence(note: Note, place: str, findings: Findings) -> Note:
    sound = []
    for mention in note.evidence:
        if mention.code not in (*(note.codes or ()), *(note.procedures or ())):
            findings.leave_out("evidence for a code that the note lacks", place)
        elif not all(0 <= start <= end <= len(note.text) for start, end in mention.spans):
            findings.leave_out("evidence outside the note's text", place)
        else:
            sound.append(mention)
    return note if len(sound) == len(note.evidence) else replace(note, evidence=tuple(sound))


def _tidied(note: Note, *, in_cells: bool) -> Note:
    """So that how a file was saved changes neither the tokens nor which notes are duplicates."""

    def tidy(text: str) -> str:
        if in_cells:
            text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip()
        return unicodedata.normalize("NFC", text)

    text = tidy(note.text)
    text = text.rstrip("\0").rstrip() if in_cells else text
    if text == note.text:
        return note

    def moved(offset: int) -> int:
        return min(len(tidy(note.text[:offset])), len(text))

    evidence = tuple(
        Mention(mention.code, tuple((moved(start), moved(end)) for start, end in mention.spans))
        for mention in note.evidence
    )
    return replace(note, text=text, evidence=evidence)
