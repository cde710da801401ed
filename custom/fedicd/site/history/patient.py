"""Which jobs and models used one patient, from the ledger, the audit log and the kept results."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np

from fedicd.corpus.identifiers import identifier_of, plain_identifier, subjects_by_identifier
from fedicd.corpus.notes import SplitName
from fedicd.corpus.readers.signed_sheets import is_service_folder
from fedicd.documents import Document
from fedicd.errors import InputError
from fedicd.models.encoders.store import result_date
from fedicd.reports.job_report import JobReport
from fedicd.site.audit import Entry
from fedicd.site.budget.ledger_file import WRITE_OFF, Charge, Cost, patients_of
from fedicd.site.events import JobStarted
from fedicd.site.history.choice import model_in_use
from fedicd.site.history.kept import kept_models
from fedicd.site.opt_out import OptOutList
from fedicd.site.state_folder import SiteState

_LONGEST_NUMBER = 24

Use = Literal["trained", "inherited", "validated", "tested", "unknown"]
_USE_OF_SPLIT: dict[SplitName, Use] = {"validation": "validated", "test": "tested"}


class JobUse(Document):
    started: datetime
    job: str
    run: str
    name: str | None
    stage: str | None
    """None, as is the name, for a job of the first release."""
    split: SplitName
    private: bool


class ModelUse(Document):
    id: str
    kind: Literal["model", "encoder"]
    date: datetime
    path: Path
    in_use: bool
    use: Use
    through: str | None
    """The earlier model or encoder that it inherits from, or of which nothing is known here."""


class PatientUse(Document):
    format: Literal[1] = 1
    identifiers: list[str]
    """The spellings that the notes or the ledger have. Empty for an unknown patient."""
    opted_out: bool
    datasets: list[str]
    jobs: list[JobUse]
    models: list[ModelUse]
    warnings: list[str]


@dataclass(frozen=True)
class _Result:
    id: str
    kind: Literal["model", "encoder"]
    date: datetime
    folder: Path
    run: str | None
    known_as: tuple[str, ...]
    built_on: tuple[str | None, ...]
    """A parent model, which must be known, and an encoder, which may be a public one."""


def patient_use(site_state: SiteState, identifier: str) -> PatientUse:
    warnings, in_notes = [], {}
    for name, source in site_state.config().datasets.items():
        if is_service_folder(source.notes):
            warnings.append(
                f"The dataset {name} is the coders' service. Its drafts, and the notes of those "
                "who have objected, were not searched: `fedicd review delete-patient` lists them."
            )
        try:
            in_notes[name] = subjects_by_identifier([source]).get(
                plain_identifier(identifier), set()
            )
        except InputError as error:
            warnings.append(f"The dataset {name} was not searched. {error}")
    ledger = site_state.ledger()
    spending = ledger.spending()
    costs = [cost for cost in spending if cost[1].step != WRITE_OFF]
    if len(costs) < len(spending):
        warnings.append("The ledger once lost entries, so other jobs may have used this patient.")

    spellings, charged = sorted(_spellings(identifier)), patients_of(c for c, _ in costs)
    known = {
        s for s, own in zip(spellings, ledger.hashes(spellings), strict=True) if own in charged
    }
    known = known.union(*in_notes.values())
    # Two spellings may be two people, and one must not be told of the other's jobs.
    subjects = {subject for subject in known if identifier_of(subject) == identifier} or known
    if others := sorted(map(identifier_of, known - subjects)):
        warnings.append(f"Ask also for {', '.join(others)}, if that is the same patient.")
    hashes = ledger.hashes(subjects)
    cohorts = {cohort.name: cohort for cohort, _ in costs}
    holding = {name for name, cohort in cohorts.items() if np.isin(hashes, cohort.hashes()).any()}

    entries = [entry for _, entry, _ in site_state.audit.read() if entry]
    return PatientUse(
        identifiers=sorted(set(map(identifier_of, subjects))),
        opted_out=OptOutList.of(site_state).holds(f"patient:{identifier}"),
        datasets=[name for name, own in in_notes.items() if own & subjects],
        jobs=_jobs([charge for _, charge in costs if charge.cohort in holding], entries),
        models=_models(site_state, costs, holding, entries) if holding else [],
        warnings=warnings,
    )


def _spellings(identifier: str) -> set[str]:
    """A patient who was erased from the export is known only by the hash of the exact spelling."""
    plain = plain_identifier(identifier)
    padded = (plain.zfill(width) for width in range(_LONGEST_NUMBER + 1))
    forms = {identifier, identifier.strip(), *padded}
    forms |= {form.upper() for form in forms} | {form.lower() for form in forms}
    return {f"{kind}:{form}" for kind in ("patient", "note") for form in forms}


def _jobs(charges: Sequence[Charge], entries: Sequence[Entry]) -> list[JobUse]:
    names = {e.event.run: e.event.name for e in entries if isinstance(e.event, JobStarted)}
    first: dict[object, Charge] = {}
    for charge in charges:
        first.setdefault((charge.job, charge.run, charge.stage, charge.split), charge)
    return [
        JobUse(
            started=charge.when,
            name=names.get(charge.run),
            private=charge.curve is not None,
            **charge.model_dump(include={"job", "run", "stage", "split"}),
        )
        for charge in first.values()
    ]


def _models(
    site_state: SiteState, costs: Sequence[Cost], holding: set[str], entries: Sequence[Entry]
) -> list[ModelUse]:
    in_use = model_in_use(site_state, kept_models(site_state))
    found, latest = [], dict[str, tuple[str, Use | None]]()
    for result in sorted(_results(site_state), key=lambda result: result.folder.parent.name):
        splits = {c.split for c in _charges_behind(result, costs, entries) if c.cohort in holding}
        parent = result.built_on[0]
        before = [latest[name] for name in result.built_on if name in latest]
        learnt = [name for name, use in before if use in ("trained", "inherited")]
        unknown = [name for name, use in before if use == "unknown"]
        unknown += [parent] if parent and parent not in latest else []
        use: Use | None
        if "train" in splits:
            use, through = "trained", None
        elif learnt or unknown:
            use, through = "inherited" if learnt else "unknown", (learnt or unknown)[0]
        else:
            use, through = next((u for s, u in _USE_OF_SPLIT.items() if s in splits), None), None
        latest |= dict.fromkeys(result.known_as, (result.id, use))
        if use:
            chosen = in_use is not None and in_use.folder == result.folder
            about = {"id": result.id, "kind": result.kind, "date": result.date}
            own = {"path": result.folder, "in_use": chosen, "use": use, "through": through}
            found.append(ModelUse.model_validate(about | own))
    return found


def _results(site_state: SiteState) -> Iterator[_Result]:
    """A damaged one is listed by its own job alone."""
    for model in kept_models(site_state):
        origin, encoder, name = model.origin, None, model.result.parent.name
        with contextlib.suppress(InputError):
            encoder = model.bundle().encoder_digest
        known_as, built_on = (origin.model, name), (origin.parent, encoder)
        yield _Result(model.id, "model", origin.date, model.folder, origin.run, known_as, built_on)
    for folder in site_state.results.glob("*/[0-9]*/encoder"):
        name, own, base = folder.parents[1].name, "", None
        with contextlib.suppress(OSError, ValueError):
            report = JobReport.read(folder.parent)
            own, base = report.encoder.digest if report.encoder else "", report.settings.encoder
        label = f"{name}-{own[:8] or 'damaged'}"
        date = result_date(folder.parent)
        yield _Result(
            label,
            "encoder",
            date,
            folder,
            None,
            (own, f"encoder {name}"),
            (None, f"encoder {base}"),
        )


def _charges_behind(
    result: _Result, costs: Sequence[Cost], entries: Sequence[Entry]
) -> list[Charge]:
    """The last of each split. A job that starts afresh keeps its run, and not its patients."""
    stage = "head" if result.kind == "model" else "pretrain"
    earlier = [c for _, c in costs if c.when <= result.date and c.stage in (stage, None)]
    run = result.run
    if run is None and earlier:
        # The site kept it just before it sent its job's last reply.
        last = "final_scores" if result.kind == "model" else "accepted"
        replies = (e for e in entries if e.kind == last and e.step != "start")
        job = next((entry.job for entry in replies if entry.when >= result.date), None)
        run = ([charge for charge in earlier if charge.job == job] or earlier)[-1].run
    return list({charge.split: charge for charge in earlier if charge.run == run}.values())
