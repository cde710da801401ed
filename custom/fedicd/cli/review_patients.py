"""`fedicd review`: for whoever answers a patient's request."""

import csv
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from fedicd.cli.review import State, opened
from fedicd.cli.source_flags import OptInFile, OptOutColumn, OptOutFile
from fedicd.cli.terminal import say, warn
from fedicd.errors import FedicdError, InputError


def opt_outs(
    state: State,
    opt_out: OptOutFile = None,
    opt_in: OptInFile = None,
    opt_out_column: OptOutColumn = None,
    site: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A site's state folder, whose list holds too."),
    ] = None,
    forget_site: Annotated[
        Path | None, typer.Option(metavar="DIR", help="One that has moved or is gone.")
    ] = None,
) -> None:
    """Keep patients who object out of training. Their notes are still coded and filed."""
    from fedicd.corpus.findings import Findings
    from fedicd.corpus.readers.patient_list import read_patient_list
    from fedicd.review.store.access_log import local_account
    from fedicd.review.store.patients import Patients

    patients, findings = Patients(opened(state)), Findings()
    objecting, withdrawing = (
        read_patient_list(path, opt_out_column, patients.knows, findings) if path else []
        for path in (opt_out, opt_in)
    )
    for place, identifier in objecting:
        if not patients.knows(identifier):
            findings.notice("identifiers that match no patient in today's worklist", place)
    if site:
        patients.link_site(site)
    if forget_site:
        patients.link_site(forget_site, linked=False)
    # In this order, a patient who is in both files objects.
    for listed, objects in ((withdrawing, False), (objecting, True)):
        if listed:
            patients.set_objection([own for _, own in listed], local_account(), objects=objects)
    for line in findings.lines():
        warn(line)
    say(f"On the service's own list: {patients.objections():,}")
    for linked in patients.sites():
        say(f"The list of the site in {linked.folder} holds too.")
    if objecting and patients.sites():
        warn(
            "Warning: a job may read these patients in the site's other datasets. "
            f"Tell the site too: fedicd site init KIT --opt-out {opt_out}"
        )
    if learnt := patients.refits_of_objectors():
        warn(
            f"Warning: {', '.join(learnt)} learnt from a patient who objects. Refit, switch, and "
            "remove each with `fedicd review models --remove`."
        )


def delete_patient(
    identifier: Annotated[str, typer.Argument(metavar="ID", help="Exactly as the notes have it.")],
    state: State,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do it. Otherwise only show what goes.")
    ] = False,
) -> None:
    """Delete a patient's notes and sheets for good, and the refitted models that learnt them."""
    from fedicd.review.store.access_log import local_account
    from fedicd.review.store.patients import Patients

    database = opened(state)
    patients, identifier = Patients(database), identifier.strip()
    erasure = patients.erase(identifier, local_account()) if yes else patients.to_erase(identifier)
    say(f"Notes: {', '.join(erasure.notes)}")
    say(f"Refitted models: {', '.join(erasure.refits) or 'none'}")
    if erasure.other_spellings:
        warn(f"Not included, though spelt much alike: {', '.join(erasure.other_spellings)}")
    if not yes:
        raise InputError("Nothing was deleted. To delete these for good, add --yes.")
    if not database.empty_journal():
        raise FedicdError(
            "They are deleted, but a job or an export is still reading, so the database's journal "
            "may hold copies. When it has ended, stop and start the service."
        )
    say("Deleted. Backups, exports, the watched folder and jobs' models have their own copies.")


def log(
    state: State,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this one's.")] = None,
) -> None:
    """Print who read, signed or exported what, and when, as CSV."""
    from fedicd.reports.suggestions.spreadsheet import as_cell
    from fedicd.review.store import access_log
    from fedicd.review.store.patients import Patients

    database = opened(state)
    if patient is not None and not Patients(database).knows(patient):
        raise InputError(f"The service has no patient {patient}. Check the identifier.")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["time", "user", "action", "number", "note", "detail"])
    with database.reading() as connection:
        person = None if patient is None else database.person(patient)
        for at, user, action, number, *texts in access_log.entries(connection, person):
            moment = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
            writer.writerow([moment, user, action, number, *(as_cell(t or "", ";") for t in texts)])
