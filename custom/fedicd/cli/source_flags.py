"""The flags that say how notes are read, which every command that takes notes shares."""

import functools
import inspect
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from fedicd.cli.terminal import named_paths
from fedicd.corpus.source import Role, Source
from fedicd.documents import validate
from fedicd.errors import InputError

Flags = dict[str, Any]
"""The fields of a `Source` that were given."""


class Edition(StrEnum):
    icd10cm = "icd10cm"
    icd10who = "icd10who"
    icd10gm = "icd10gm"


NotesPath = Annotated[
    Path, typer.Argument(help="A table, a folder or a source file. See `fedicd data check`.")
]
EditionChoice = Annotated[
    Edition | None, typer.Option(help="The codes' edition of ICD-10. [default: icd10cm]")
]
CodeFiles = Annotated[
    list[str] | None,
    typer.Option("--codes", metavar="NAME=PATH", help="The codes, if they are in a second file."),
]
OneNoteEach = Annotated[
    bool,
    typer.Option(
        "--one-note-per-patient", help="No two notes without a patient are about the same person."
    ),
]
OptOutFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of patients who object.")
]
OptInFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of patients who no longer do.")
]
OptOutColumn = Annotated[
    str | None, typer.Option(metavar="NAME|NUMBER", help="Their identifiers' column.")
]
_Text = Annotated[str | None, typer.Option(help="Default: detected.")]


def one_note_flag(given: bool) -> Flags:
    """Left out unless given, so that it does not undo what a source file says."""
    return {"one_note_per_patient": True} if given else {}


def _of_notes(
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=NAME",
            help=f"By name or number. Repeat for each. Roles: {', '.join(get_args(Role))}.",
        ),
    ] = None,
    encoding: _Text = None,
    delimiter: _Text = None,
    sheet: _Text = None,
    no_quotes: Annotated[
        bool, typer.Option("--no-quotes", help="Quotation marks are part of the text.")
    ] = False,
    month_first: Annotated[
        bool, typer.Option("--month-first", help="03/05/2024 is in March.")
    ] = False,
) -> Flags:
    return {
        "columns": _columns(column or ()) or None,
        "encoding": encoding,
        "delimiter": delimiter,
        "sheet": sheet,
        "quotes": False if no_quotes else None,
        "month_first": month_first or None,
    }


def _of_codes(
    codes: Annotated[
        Path | None, typer.Option(help="The codes, if they are in a second file.")
    ] = None,
    system: EditionChoice = None,
    procedures: Annotated[
        Path | None, typer.Option(help="The procedures, if they are in a file of their own.")
    ] = None,
    evidence: Annotated[Path | None, typer.Option(help="Coders' spans, as in CodiEsp.")] = None,
    codes_delimiter: _Text = None,
    codes_sheet: _Text = None,
    one_note_per_patient: OneNoteEach = False,
) -> Flags:
    return locals() | {
        "system": system and system.value,
        "one_note_per_patient": one_note_per_patient or None,
    }


def _columns(pairs: Sequence[str]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        if not equals or role not in get_args(Role):
            raise InputError(
                f"--column {pair}: write it as ROLE=NAME, with one of the roles "
                f"{', '.join(get_args(Role))}."
            )
        columns.setdefault(role, []).extend([name] if name else [])
    return columns


def with_source_flags(
    *, codes: bool = True
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The command gets them all as its parameter `flags`."""
    groups: list[Callable[..., Flags]] = [_of_codes, _of_notes] if codes else [_of_notes]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            flags: Flags = {}
            for group in groups:
                flags |= group(**{n: arguments.pop(n) for n in inspect.signature(group).parameters})
            command(**arguments, flags={n: v for n, v in flags.items() if v is not None})

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for function in (command, *groups)
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name != "flags"
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def source_of(notes: Path, flags: Flags) -> Source:
    """A flag replaces what a source file says."""
    stated = Source.of(notes).model_dump(exclude_unset=True)
    columns = stated.get("columns", {}) | flags.get("columns", {})
    return validate(Source, stated | flags | {"columns": columns}, "The flags")


def named_sources(
    flag: str, notes: Sequence[str], codes: Sequence[str] | None, shared: Flags | None = None
) -> dict[str, Source]:
    paths, code_files = named_paths(flag, notes), named_paths("--codes", codes or ())
    if stray := sorted(code_files.keys() - paths.keys()):
        raise InputError(f"--codes {stray[0]} has no notes. Give {flag} {stray[0]}=PATH too.")
    return {
        name: source_of(
            path, (shared or {}) | ({"codes": code_files[name]} if name in code_files else {})
        )
        for name, path in paths.items()
    }
