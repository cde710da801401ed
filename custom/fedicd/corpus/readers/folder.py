"""A folder with a file for each note."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Note, Placed
from fedicd.corpus.readers.cells import guessed_encoding
from fedicd.corpus.readers.code_file import CodeFile
from fedicd.corpus.readers.documents import OLD_WORD, PDF, ZIP, Unreadable, packed_text
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.tables import limits
from fedicd.tables.text import TextFile, open_bytes

DOCUMENT_SUFFIXES = (".docx", ".rtf", ".html", ".htm", ".pdf", ".doc")
# Of one note in several formats, the first is read.
_SUFFIXES = (".txt", *DOCUMENT_SUFFIXES)
_ABOUT_THE_FOLDER = {"readme", "leeme", "léeme", "license", "licence", "changelog", "sha256sums"}


def folder_notes(
    source: Source, files: Sequence[Path], code_files: Sequence[CodeFile], findings: Findings
) -> Iterator[Placed]:
    folder, given = source.notes, {path.resolve() for path in source.paths}
    names = {path.name for path in given}
    files = [path for path in files if path.name not in names or path.resolve() not in given]
    documents = [
        path
        for path in files
        if path.suffix.lower() in _SUFFIXES and path.stem.lower() not in _ABOUT_THE_FOLDER
    ]
    if not documents:
        listed = ", ".join(path.name for path in files[:8]) or "nothing"
        raise InputError(
            f"{folder} holds no .txt, PDF, RTF, Word or HTML files and no FHIR export, but "
            f"{listed}. Give the file of the notes, and that of their codes with --codes."
        )
    for path in sorted({*files} - {*documents}):
        findings.leave_out("files that are not notes", str(path.relative_to(folder)))
    for codes in code_files:
        codes.shared_key(None)
    documents.sort(
        key=lambda path: (path.with_suffix(".txt"), _SUFFIXES.index(path.suffix.lower()))
    )
    last = None
    for path in documents:
        place = str(path.relative_to(folder))
        if last == path.with_suffix(""):
            findings.leave_out("files that hold a note again, in another format", place)
            continue
        try:
            note = Note(path.stem, _text(path, source, findings))
        except Unreadable as reason:
            findings.leave_out(str(reason), place)
            continue
        last = path.with_suffix("")
        for codes in code_files:
            note = codes.complete(note, (note.id,), place)
        yield place, note
    findings.detected["Notes"] = f"{folder}: a file for each note, named by its id"


def _text(path: Path, source: Source, findings: Findings) -> str:
    with open_bytes(path) as raw:
        head = raw.read(len(PDF))
        packed = head in (PDF, ZIP, OLD_WORD) or path.suffix.lower() != ".txt"
        content = head + raw.read(limits.DOCUMENT_BYTES) if packed else b""
    if len(content) > limits.DOCUMENT_BYTES:
        raise Unreadable(f"documents past the limit of {limits.DOCUMENT_BYTES // 10**6} MB")
    if (text := packed_text(content, str(path))) is not None:
        return text
    if path.suffix.lower() in (".pdf", ".docx"):
        raise Unreadable("files that are not the PDF or Word document that their name says")
    file = TextFile(path, source.encoding)
    # The pictures in an RTF file are text too, and may be far longer than any note.
    text = "".join(file) if packed else file.read_note()
    if file.decoder.guessed:
        findings.warn(guessed_encoding(f"A file in {source.notes}"))
    return text
