"""Refitting the hospital's own model on signed sheets, and comparing it with the model in use."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from fedicd.corpus.notes import Note, labelled
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.errors import InputError
from fedicd.evaluation.gain import paired_gain
from fedicd.files import atomic_folder
from fedicd.filing.sheet import Sheet
from fedicd.models.bundle import ENCODER, MANIFEST, Bundle, read_bundle_files
from fedicd.models.coder import Coder
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.loop import Pulse
from fedicd.review.store import access_log
from fedicd.review.store.database import Database
from fedicd.review.store.patients import Patients
from fedicd.review.store.refits import Chosen, CodeChange, Comparison, Refit, Refits
from fedicd.review.training_notes import Signed, signed_sheets
from fedicd.site.alone import Alone
from fedicd.site.own_model import refit_own_model

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 500
_MOST_CODES_SHOWN = 10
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
    refits, hardware = Refits(database), Hardware.choose(device)
    base, in_use = refits.base(), refits.in_use()
    bundle = Bundle.from_files(read_bundle_files(base.folder), str(base.folder))
    if since is None and (since := _learnt_until(database, base, bundle)):
        announce(
            f"The model learnt the sheets up to {datetime.fromtimestamp(since):%F} in its job."
        )
    sheets = [own for own in signed_sheets(database, since or 0) if own.note.has_text]
    if not sheets:
        raise InputError("No sheet has been signed that the model could learn from. Sign some.")
    encoder_files = bundle.own_encoder(base.folder)
    alone = Alone(Assembly(encoder_files, hardware), pulse)
    model = Model.from_bundle(bundle, encoder_files, hardware)

    def fitted(own: Sequence[Signed]) -> Model:
        notes = list(labelled((sheet.note for sheet in own), model.system))
        return refit_own_model(alone, model, bundle, notes)

    comparison = None
    if held := _held_out(sheets, refits.people_of(in_use.name)):
        announce(f"Trying it out, without the latest patients: {len(held):,}")
        trial = Coder(fitted([own for own in sheets if own.person not in held]), bundle.decision)
        tried = [own for own in sheets if own.person in held]
        comparison = _compare(in_use, Coder.load(in_use.folder, device), trial, tried, pulse)
    announce(f"Refitting on all signed sheets: {len(sheets):,}")
    refitted = replace(fitted(sheets).to_bundle(bundle.decision, UNBOUNDED), own=True)
    now = datetime.now().astimezone().replace(microsecond=0)
    name = f"refit-{now:%Y%m%d-%H%M%S}"
    record = Refit(name=name, base=base.digest, made=now, sheets=len(sheets), comparison=comparison)
    folder = database.models / name
    with atomic_folder(folder, private=True) as draft:
        refitted.write(draft, _CARD.format(name=name, parent=bundle.id, sheets=len(sheets)))
        if encoder_files:
            encoder_files.copy_to(draft / ENCODER, share_disk=True)
    try:
        _register(database, record, sheets)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return record


def _register(database: Database, record: Refit, sheets: Sequence[Signed]) -> None:
    with database.writing() as connection:
        allowed = {own.note.id for own in signed_sheets(database, 0)}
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


def _compare(
    chosen: Chosen, in_use: Coder, trial: Coder, tried: Sequence[Signed], pulse: Pulse
) -> Comparison:
    notes = [own.note for own in tried]
    scored = []
    for coder in (in_use, trial):
        drafts: list[Sheet] = []
        for note in notes:
            pulse("drafting sheets", len(drafts), len(notes))
            drafts += coder.sheets([note.text])
        scored.append(_Errors(notes, drafts))
    old, new = scored
    moved = sorted(
        {*old.by_code, *new.by_code}, key=lambda c: (-abs(old.by_code[c] - new.by_code[c]), c)
    )
    return Comparison(
        against=chosen.name,
        gain=paired_gain(new.by_patient, old.by_patient, len(notes)),
        principal_in_use=old.principal,
        principal_refitted=new.principal,
        codes=[
            CodeChange(
                code=code, errors_in_use=old.by_code[code], errors_refitted=new.by_code[code]
            )
            for code in moved[:_MOST_CODES_SHOWN]
            if old.by_code[code] != new.by_code[code]
        ],
    )


class _Errors:
    """The corrections that the signed sheets would have needed, from these drafts."""

    def __init__(self, notes: Sequence[Note], drafts: Sequence[Sheet]) -> None:
        patients: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        self.by_code, principals = Counter[str](), []
        for note, draft in zip(notes, drafts, strict=True):
            signed = {*(note.codes or ()), *(note.procedures or ())}
            drafted = {*draft.diagnoses, *(() if note.procedures is None else draft.procedures)}
            patients[note.subject][0] += len(signed & drafted)
            patients[note.subject][1] += len(signed ^ drafted)
            self.by_code.update(signed ^ drafted)
            principals += [draft.principal == note.principal] if note.principal else []
        self.by_patient = list(patients.values())
        self.principal = sum(principals) / len(principals) if principals else None
