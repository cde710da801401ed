"""`fedicd review`: the notes and sheets of the coders' service. Each works while it runs."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.source_flags import Flags, NotesPath, source_of, with_source_flags
from fedicd.cli.terminal import new_app, say, warn, with_progress
from fedicd.corpus.readers.signed_sheets import is_service_folder
from fedicd.corpus.source import Source
from fedicd.errors import InputError

if TYPE_CHECKING:
    from fedicd.review.store.database import Database

app = new_app("Run the coders' service: users, notes, exports, models and patients' rights.")

State = Annotated[Path, typer.Option(metavar="DIR", help="The service's state folder.")]
Since = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Only sheets signed since."),
]


def opened(state: Path, *, create: bool = False) -> "Database":
    from fedicd.review.store.database import Database

    if not create or is_service_folder(state):
        return Database(state)
    database = Database.open_or_create(state)
    warn(f"Made a new state folder: {database.folder}")
    return database


def seconds(since: datetime | None) -> float | None:
    return max(since, datetime(2000, 1, 1)).timestamp() if since else None


def add_notes(database: "Database", source: Source, *, coded: bool = False) -> None:
    from fedicd.review.intake import import_notes
    from fedicd.review.store.access_log import local_account

    count, *rest = import_notes(
        database, source, local_account(), coded=coded, progress=with_progress
    )
    for line in rest:
        warn(line)
    say(count)


@app.command("import")
@with_source_flags()
def import_(
    notes: NotesPath,
    state: State,
    flags: Flags,
    signed: Annotated[
        bool, typer.Option("--signed", help="Notes that have codes come in as signed.")
    ] = False,
) -> None:
    """Add an export's notes to the worklist."""
    source = source_of(notes, flags)
    if not signed and {"codes", "procedures", "evidence"} & flags.keys():
        raise InputError("Codes are read only with --signed. Give that too, or leave them out.")
    add_notes(opened(state, create=True), source, coded=signed)


@app.command()
def export(
    state: State,
    out: Annotated[Path, typer.Option(help="A .csv table to file, or .jsonl notes to train on.")],
    since: Since = None,
    comma: Annotated[
        bool, typer.Option("--comma", help="Commas for semicolons, for Excel in English.")
    ] = False,
) -> None:
    """Write the signed sheets."""
    from fedicd.review.export import export as write

    count = write(opened(state), out, seconds(since), comma=comma)
    say(f"Wrote {count:,} signed sheet{'s' * (count != 1)} to {out}")


@app.command()
def backup(
    state: State, out: Annotated[Path, typer.Option(help="A new folder, on another disk.")]
) -> None:
    """Copy the state as it is at one moment. To restore it, serve the copy."""
    from fedicd.review.store import access_log

    database = opened(state)
    database.back_up(out)
    with database.writing() as connection:
        access_log.record(connection, access_log.local_account(), "backed up", detail=str(out))
    say(f"Backed up to {out}. It holds patients' notes, unencrypted.")
