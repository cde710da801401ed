"""Refitting the hospital's own model on signed sheets, and comparing it with the model in use."""

import shutil
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from fedicd.corpus.notes import Note
from fedicd.errors import InputError
from fedicd.files import atomic_folder
from fedicd.models.bundle import ENCODER, MANIFEST, Bundle, read_bundle_files
from fedicd.models.coder import Coder
from fedicd.models.hardware import Hardware
from fedicd.models.pulse import Pulse
from fedicd.review.comparison import compare
from fedicd.review.fitter import Fitter
from fedicd.review.store import access_log
from fedicd.review.store.database import Database
from fedicd.review.store.patients import Patients
from fedicd.review.store.refits import Chosen, Refit, Refits
from fedicd.review.training_notes import Signed, signed_sheets

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 500
_CARD = """\
# ICD-10 coder `{name}`: one hospital's own model, refitted on signed sheets

**Keep this folder as you keep the notes.** It holds counts of words and codes that a single patient
has, names among them. No job accepts it, and it must not leave the hospital.

It is the model `{parent}` with what {sheets:,} signed sheets taught it.
It suggests codes for a clinical coder to check. It does not assign them.
"""


def refit(
    database: Database,
    since: float | None,
    device: str,
    announce: Callable[[str], None],
    pulse: Pulse,
) -> Refit:
    """Always from the given model and on all the sheets, so that none is counted twice."""
    refits = Refits(database)
    base, in_use = refits.base(), refits.in_use()
    bundle = Bundle.from_files(read_bundle_files(base.folder), str(base.folder))
    if since is None and (since := _learnt_until(database, base, bundle)):
        announce(
            f"The model learnt the sheets up to {datetime.fromtimestamp(since):%F} in its job."
        )
    sheets = [own for own in signed_sheets(database, since or 0) if own.note.has_text]
    if not sheets:
        raise InputError("No sheet has been signed that the model could learn from. Sign some.")
    fitter = Fitter(bundle, base.folder, Hardware.choose(device), pulse)
    comparison = None
    if held := _held_out(sheets, refits.people_of(in_use.name)):
        announce(f"Trying it out, without the latest patients: {len(held):,}")
        trial = fitter.coder(fitter.fitted([s.note for s in sheets if s.person not in held]))
        tried = [own.note for own in sheets if own.person in held]
        comparison = compare(in_use.name, Coder.load(in_use.folder, device), trial, tried, pulse)
    announce(f"Refitting on all signed sheets: {len(sheets):,}")
    refitted = fitter.fitted([own.note for own in sheets])
    now = datetime.now().astimezone().replace(microsecond=0)
    name = f"refit-{now:%Y%m%d-%H%M%S}"
    record = Refit(
        name=name,
        base=base.digest,
        made=now,
        sheets=len(sheets),
        wordings=refitted.wordings,
        comparison=comparison,
    )
    folder = database.models / name
    with atomic_folder(folder, private=True) as draft:
        refitted.write(draft, _CARD.format(name=name, parent=bundle.id, sheets=len(sheets)))
        if fitter.encoder_files:
            fitter.encoder_files.copy_to(draft / ENCODER, share_disk=True)
    try:
        _register(database, record, sheets)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return record


def _register(database: Database, record: Refit, sheets: Sequence[Signed]) -> None:
    with database.writing() as connection:
        # Without the texts, since coders cannot sign until this ends.
        objects = Patients(database).objects_at_a_site()
        rows = connection.execute("SELECT id, patient FROM signed_notes WHERE edited >= 0")
        allowed = {own for own, patient in rows if not objects(Note(own, "", patient=patient))}
        if not allowed.issuperset(own.note.id for own in sheets):
            raise InputError(
                "A patient objected or was deleted meanwhile, or a sheet was reopened, so the "
                "refitted model was not kept. Run this again."
            )
        Refits(database).add(connection, record, {own.person for own in sheets})
        detail = f"{record.name} on {record.sheets}"
        access_log.record(connection, access_log.local_account(), "refitted", detail=detail)


def _learnt_until(database: Database, base: Chosen, bundle: Bundle) -> float | None:
    """When the model was made, if that was at a site and from this service's sheets."""
    for site in Patients(database).sites():
        source = site.config().datasets.get(bundle.settings.dataset)
        made_there = base.folder.is_relative_to(site.folder)
        if made_there and source and source.notes.resolve() == database.folder:
            return Path(base.folder, MANIFEST).stat().st_mtime
    return None


def _held_out(sheets: Sequence[Signed], learnt: set[bytes]) -> set[bytes]:
    """The patients who were signed last, of those whom the model in use has not learnt from."""
    latest_first = sorted(sheets, key=lambda own: -(own.at or 0))
    people = list(dict.fromkeys(own.person for own in latest_first))
    count = min(int(_HELD_OUT_SHARE * len(people)), _MOST_HELD_OUT)
    return set([person for person in people if person not in learnt][:count])
