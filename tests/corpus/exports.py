"""Files as hospitals export them."""

import csv
import io
import zipfile
from pathlib import Path

from fedicd.corpus.findings import Findings
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source

INPUTS = Path(__file__).with_name("inputs")
TEXT = "Varón de 71 años con HTA y diabetes tipo 2"


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return path


def as_csv(rows, **dialect):
    buffer = io.StringIO(newline="")
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def write_workbook(path, sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write_parquet(path, columns):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    return path


def read(path, **stated):
    """The notes, and all that the user is told."""
    findings = Findings()
    notes = list(read_notes(Source(notes=path, **stated), findings))
    return notes, "\n".join(findings.lines())


def codes(path, **stated):
    return {note.id: note.codes and " ".join(note.codes) for note in read(path, **stated)[0]}


def pdf(text):
    """One page, which is empty as a scan's is if there is no text."""
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def named(**fields):
        return DictionaryObject({NameObject(f"/{name}"): own for name, own in fields.items()})

    writer, content, file = PdfWriter(), DecodedStreamObject(), io.BytesIO()
    page = writer.add_blank_page(200, 200)
    font = {"Type": "Font", "Subtype": "Type1", "BaseFont": "Helvetica"}
    font = named(
        **{k: NameObject(f"/{v}") for k, v in (font | {"Encoding": "WinAnsiEncoding"}).items()}
    )
    page[NameObject("/Resources")] = named(Font=named(F=font))
    content.set_data(f"BT /F 9 Tf 9 99 Td ({text}) Tj ET".encode("cp1252"))
    page.replace_contents(content)
    writer.write(file)
    return file.getvalue()


def docx(*paragraphs):
    body = "".join(f"<p><r><t>{text}</t></r></p>" for text in paragraphs)
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f'<document xmlns="{space}">{body}</document>')
    return file.getvalue()
