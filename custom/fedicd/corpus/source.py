"""Where a dataset's files are, and whatever about them cannot be detected."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from fedicd.corpus.notes import is_patient
from fedicd.documents import read_document
from fedicd.icd.codes import System
from fedicd.tables.table import Delimiter, Dialect

Role = Literal[
    "id", "text", "codes", "patient", "date", "service", "split", "label", "key",
    "principal", "procedures", "rank", "certainty", "version", "line",
]  # fmt: skip
CODED_ROLES = ("codes", "principal", "procedures", "rank", "certainty", "version")
OF_A_STAY = ("patient", "date", "service")
"""The roles that a note may take from the file of its codes."""
SOURCE_SUFFIXES = (".yaml", ".yml")


def _as_names(value: Any) -> Any:
    names = value if isinstance(value, list) else [] if value is None else [value]
    return [str(name) if type(name) is int else name for name in names]


class Source(Dialect):
    """A source file holds these fields, and stands wherever a path to notes does."""

    format: Literal[1] = 1
    notes: Path
    codes: Path | None = None
    procedures: Path | None = None
    evidence: Path | None = None
    system: System = "icd10cm"
    columns: dict[Role, Annotated[list[str], BeforeValidator(_as_names)]] = {}  # noqa: RUF012
    """An empty list says that no column has the role."""
    codes_delimiter: Delimiter | None = None
    codes_sheet: str | None = None
    month_first: bool = False
    one_note_per_patient: bool = False
    """That no two notes without a `patient` are about the same person."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, content: Any) -> Any:
        return {"notes": content} if isinstance(content, str | Path) else content

    @classmethod
    def of(cls, given: "Source | Path") -> "Source":
        """From a path to notes, or to a source file."""
        if isinstance(given, Source):
            return given
        if given.suffix.lower() in SOURCE_SUFFIXES:
            return read_document(cls, given).resolved(given.parent)
        return cls(notes=given)

    def declaring(self, system: System) -> Self:
        """Unless it declares one of its own."""
        return (
            self
            if "system" in self.model_fields_set
            else self.model_copy(update={"system": system})
        )

    def resolved(self, base: Path = Path()) -> Self:
        """With full paths, so that it means the same from any folder."""
        paths = {name: getattr(self, name) for name in ("notes", "codes", "procedures", "evidence")}
        return self.model_copy(
            update={name: (base / p.expanduser()).resolve() for name, p in paths.items() if p}
        )

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.notes, self.codes, self.procedures, self.evidence) if path]

    def includes(self, path: Path) -> bool:
        """Whether writing to `path` could replace one of the files to read."""
        target = path.resolve()
        return target.exists() and any(target.is_relative_to(own.resolve()) for own in self.paths)

    def tells_apart(self, subjects: Iterable[str]) -> bool:
        """Whether counting these subjects of its notes is counting people."""
        return self.one_note_per_patient or all(map(is_patient, subjects))

    def codes_dialect(self) -> Dialect:
        return Dialect(
            encoding=self.encoding,
            delimiter=self.codes_delimiter,
            quotes=self.quotes,
            sheet=self.codes_sheet,
        )

    def others_dialect(self) -> Dialect:
        """Of the files of procedures and of evidence."""
        return Dialect(encoding=self.encoding, quotes=self.quotes)

    def stated(self) -> dict[str, Any]:
        """An edition that was declared stays so, also where it is the default."""
        system = {"system": self.system} if "system" in self.model_fields_set else {}
        return self.model_dump(mode="json", exclude_defaults=True) | system

    def brief(self) -> str | dict[str, Any]:
        """As it is written down: just the path, if all else is detected."""
        stated = self.stated()
        return stated["notes"] if len(stated) == 1 else stated
