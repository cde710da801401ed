"""Folders: one text file a note, and the layouts of CodiEsp and MIMIC-IV."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Note, Placed
from fedicd.corpus.readers.cells import guessed_encoding
from fedicd.corpus.readers.code_file import CodeFile
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.tables.text import TextFile

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".jsonl", ".gz")


def visible_files(folder: Path) -> list[Path]:
    """Without what macOS and Windows leave in folders."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        path
        for path in found
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        and path.name.lower() not in ("thumbs.db", "desktop.ini")
    )


def with_layout(source: Source) -> Source:
    """For the top folder of a known corpus, its files."""
    folder = source.notes
    if (folder / "text_files").is_dir():
        tables = [p for p in folder.iterdir() if p.suffix.lower() in _TABLES and p.name[0] != "."]
        # CodiEsp has diagnoses in trainD.tsv, procedures in trainP.tsv and evidence in trainX.tsv.
        codes, evidence = (
            [path for path in tables if path.name.endswith(f"{kind}.tsv")] for kind in "DX"
        )
        codes = codes or tables
        if len(codes) > 1 and not source.codes:
            raise InputError(f"{folder} has several tables. Name that of the codes with --codes.")
        found = {"notes": folder / "text_files", "codes": source.codes or next(iter(codes), None)}
        if len(evidence) == 1 and not source.evidence and evidence != [found["codes"]]:
            found["evidence"] = evidence[0]
        return source.model_copy(update=found)
    notes, codes = (
        [path for depth in ("", "*/", "*/*/") for path in folder.glob(f"{depth}{name}.csv*")]
        for name in ("discharge", "diagnoses_icd")
    )
    if len(notes) == 1:
        joined = source.codes or (codes[0] if len(codes) == 1 else None)
        return source.model_copy(update={"notes": notes[0], "codes": joined})
    return source


def folder_notes(
    source: Source, files: Sequence[Path], code_files: Sequence[CodeFile], findings: Findings
) -> Iterator[Placed]:
    folder, given = source.notes, {path.resolve() for path in source.paths}
    names = {path.name for path in given}
    files = [path for path in files if path.name not in names or path.resolve() not in given]
    if not any(path.suffix.lower() == ".txt" for path in files):
        listed = ", ".join(path.name for path in files[:8]) or "nothing"
        raise InputError(
            f"{folder} holds no .txt files and no FHIR export in NDJSON, but {listed}. Give the "
            "file of the notes, and that of their codes with --codes."
        )
    for codes in code_files:
        codes.shared_key(None)
    for path in files:
        place = str(path.relative_to(folder))
        if path.suffix.lower() != ".txt":
            findings.leave_out("files that are not .txt", place)
            continue
        file = TextFile(path, source.encoding)
        note = Note(path.stem, file.read_note())
        if file.decoder.guessed:
            findings.warn(guessed_encoding(f"A file in {folder}"))
        for codes in code_files:
            note = codes.complete(note, (note.id,), place)
        yield place, note
    findings.detected["Notes"] = f"{folder}: a folder of text files, each named by its id"
