"""Whether a site accepts a job, and what it loads for one that it does."""

import functools
import itertools
import json
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from safetensors import SafetensorError

from fedicd.corpus.notes import Note, SplitName, is_patient
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.corpus.splits import SplitSizes, Subjects, stated_splits, tally_subjects
from fedicd.digest import digest
from fedicd.documents import validate
from fedicd.dp.guarantee import Guarantee, Unit
from fedicd.errors import InputError
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.pcs import PROCEDURES
from fedicd.job import filing_tables, unpack_files
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.shelf import Shelf
from fedicd.protocol.refusals import Refused
from fedicd.protocol.schedule import Schedule
from fedicd.protocol.tasks import Start
from fedicd.protocol.wire import join
from fedicd.settings import NO_ENCODER, LabelSettings, Settings
from fedicd.site.differencing.selection import Selected
from fedicd.site.fingerprints import fingerprint
from fedicd.site.opt_out import OptOutList
from fedicd.site.policy import Policy
from fedicd.site.shelved_notes import shelved
from fedicd.site.state_folder import SiteState

Placed = Iterator[tuple[SplitName, Note]]


@dataclass(frozen=True, repr=False)
class Proposal:
    """A job that the policy allows, before any note is read for it."""

    start: Start
    whole: Settings
    datasets: Mapping[str, Source]
    bundle: Bundle | None
    carries_model: bool
    """Whether the bundle came with the job, and is not one that the site kept."""
    encoder_files: EncoderFiles | None

    @property
    def carries_files(self) -> bool:
        words = self.start.titles or self.start.synonyms or filing_tables(self.start)
        return self.start.label_list is not None or bool(words) or self.carries_model


@dataclass(frozen=True, repr=False)
class Admitted:
    start: Start
    stages: list[Settings]
    """The one that starts now, and any after it."""
    notes: Mapping[int, tuple[SplitName, str]]
    """By its fingerprint, the split and patient of each note of the stage that starts now."""
    subjects: Subjects
    """The patients of those notes."""
    dataset_patients: int
    """How many there were before any was left out."""
    coded: dict[SplitName, list[Note]]
    read: Callable[[str], Placed]
    """All notes of a dataset that have a text, coded or not, but for those who objected."""
    names_patients: bool
    """Whether each note names its patient, or is declared to be a person's only one."""
    encoder_files: EncoderFiles | None
    bundle: Bundle | None
    """The model to evaluate or to continue."""
    terms: bytes
    """The digest of everything above that must be the same at every site, and on resuming."""
    left_out: tuple[str, ...]
    """For the site's staff alone: how many patients the job does without, and why."""
    selected: Selected | None = None
    """What the ledger must record of a stage that starts without differential privacy."""

    @property
    def settings(self) -> Settings:
        return self.stages[0]

    @property
    def datasets(self) -> set[str]:
        return {stage.dataset for stage in self.stages}

    @property
    def labels(self) -> LabelSettings:
        """An evaluation's are those of its model."""
        return (self.bundle.settings if self.bundle else self.settings).labels

    @property
    def sizes(self) -> SplitSizes:
        return SplitSizes.of(self.subjects)

    @property
    def unit(self) -> Unit:
        coded = (note.subject for notes in self.coded.values() for note in notes)
        everyone = itertools.chain(coded, *self.subjects.values())
        return "patient" if all(map(is_patient, everyone)) else "note"

    def require_patients(self, floor: int) -> None:
        if floor > 1 and not self.names_patients:
            raise Refused("no_patient")

    def placed(self) -> Placed:
        """The stage's notes. Pretraining reads its own anew, without any that were added since."""
        if not self.settings.pretrains:
            yield from ((split, note) for split, own in self.coded.items() for note in own)
            return
        missing = len(self.notes)
        with refusing("data"):
            for split, note in self.read(self.settings.dataset):
                if fingerprint(split, note, coded=False) in self.notes:
                    missing -= 1
                    yield split, note
        if missing:
            raise Refused("notes_changed", "the file changed while the job was starting")

    def narrowed(self, kept: Container[int]) -> "Admitted":
        """To the notes with these fingerprints. A later stage keeps its own."""
        notes = {mark: about for mark, about in self.notes.items() if mark in kept}
        coded = self.coded
        if not self.settings.pretrains:
            coded = {
                split: [note for note in own if fingerprint(split, note, coded=True) in notes]
                for split, own in coded.items()
            }
        return replace(self, notes=notes, subjects=tally_subjects(notes.values()), coded=coded)

    def restricted(self, kept: Mapping[SplitName, Collection[str]]) -> "Admitted":
        return self.narrowed(
            {mark for mark, (split, who) in self.notes.items() if who in kept.get(split, ())}
        )

    def ancestors(self) -> list[Guarantee]:
        """What the job's model inherits from earlier training on notes."""
        if self.settings.stage == "evaluate":
            return []
        with refusing("encoder_unavailable"):
            sources = [source.guarantee for source in (self.encoder_files, self.bundle) if source]
        return [guarantee for guarantee in sources if guarantee]


@contextmanager
def refusing(rule: str) -> Iterator[None]:
    try:
        yield
    except (InputError, SafetensorError) as error:
        raise Refused(rule, str(error)) from error


def examine(start: Start, site_state: SiteState, policy: Policy) -> Proposal:
    with refusing("bad_settings"):
        whole = validate(Settings, start.settings, "the job")
        stages = whole.stages()
        listed = [*(start.label_list or ()), *start.titles, *start.synonyms, *(start.edition or ())]
        procedures = all(map(PROCEDURES.is_label, start.procedure_titles))
        if not (procedures and all(map(DIAGNOSES.is_label, listed))):
            raise InputError("the job lists something that is not a code")
    # Policy is checked for both stages of a pipeline now, and not after days of the first.
    settings, last = stages[0], stages[-1]
    if start.step:
        Schedule(settings).resuming_at(start.step.purpose, start.step.round)
    if not {stage.stage for stage in stages} <= set(policy.stages):
        raise Refused("stages")
    if not {stage.tune for stage in stages} <= {"none", *policy.tune}:
        raise Refused("tune")
    if policy.dp.required and settings.dp.epsilon is None:
        raise Refused("dp_required")
    with refusing("not_configured"):
        datasets = site_state.config().datasets
    if not {stage.dataset for stage in stages} <= datasets.keys():
        raise Refused("dataset")
    taken = settings.name in (NO_ENCODER, *policy.encoders) or site_state.encoders.imported(
        settings.name
    )
    if settings.pretrains and taken:
        raise Refused("name_taken")

    with refusing("model"):
        carried = carried_model(start, settings)
        files = carried or _kept_model(settings, site_state)
        bundle = Bundle.from_files(files, "the job's model") if files else None
        if bundle:
            bundle.require_shared()
        if bundle and settings.init_from:
            bundle.require_continuable(settings)
    labels = (bundle.settings if bundle else last).labels
    system = labels.label_system
    if system.published and not last.pretrains and datasets[last.dataset].system != labels.system:
        raise Refused("code_system", f"the dataset is {datasets[last.dataset].system}")
    encoder_files = _encoder(settings, bundle, start.encoder_digest, site_state, policy)
    if encoder_files and encoder_files.is_static and settings.tune != "none":
        raise Refused("word_vectors")
    return Proposal(start, whole, datasets, bundle, bool(carried), encoder_files)


def admit(
    start: Start, site_state: SiteState, policy: Policy, examined: Proposal | None = None
) -> Admitted:
    proposal = examined or examine(start, site_state, policy)
    whole, datasets, stages = proposal.whole, proposal.datasets, proposal.whole.stages()
    bundle, encoder_files = proposal.bundle, proposal.encoder_files
    settings, last = stages[0], stages[-1]
    system = (bundle.settings if bundle else last).labels.label_system
    with refusing("not_configured"):
        splitter = site_state.splitter()
    with refusing("opt_out_list"):
        opt_outs = OptOutList.of(site_state)
    objectors: set[str] = set()

    def usable(note: Note) -> bool:
        if objects := opt_outs.holds(note.subject):
            objectors.add(note.subject)
        return note.has_text and not objects

    with refusing("data"):
        # From every dataset, so that a patient has one split whichever a job names.
        stated = stated_splits(datasets.values())
        coded: dict[SplitName, list[Note]] = {}
        if not last.pretrains:
            keep = functools.partial(shelved, Shelf(site_state.folder))
            splits = splitter.coded_notes(read_notes(datasets[last.dataset]), stated, system, keep)
            coded = {split: list(filter(usable, own)) for split, own in splits.items()}

        def read(dataset: str) -> Placed:
            found = read_notes(datasets[dataset]) if dataset in datasets else ()
            return splitter.place_all(filter(usable, found), stated)

        placed = ((split, note) for split, own in coded.items() for note in own)
        notes = {
            fingerprint(split, note, coded=not settings.pretrains): (split, note.subject)
            for split, note in (read(settings.dataset) if settings.pretrains else placed)
        }
    subjects = tally_subjects(notes.values())
    names_patients = datasets[settings.dataset].tells_apart(who for _, who in notes.values())
    names_patients &= datasets[last.dataset].tells_apart(
        note.subject for own in coded.values() for note in own
    )
    needed = any(subjects.values()) if settings.stage == "evaluate" else subjects["train"]
    if not needed or (last.stage == "head" and not coded["train"]):
        held_out = any(coded.values()) if needed else any(subjects.values())
        raise Refused("no_training" if held_out else "no_notes")
    encoder_digest = encoder_files.digest if encoder_files else ""
    tables = [start.label_list, start.titles, start.synonyms, *filing_tables(start)]
    asked = json.dumps([start.run, whole.identity(), *tables])
    terms = digest(asked, encoder_digest, bundle.shared_digest() if bundle else b"")
    job = Admitted(
        start=start,
        stages=stages,
        notes=notes,
        subjects=subjects,
        dataset_patients=sum(map(len, subjects.values())),
        coded=coded,
        read=read,
        names_patients=names_patients,
        encoder_files=encoder_files,
        bundle=bundle,
        terms=terms,
        left_out=(f"Patients left out because they objected: {len(objectors):,}.",)
        if objectors
        else (),
    )
    job.require_patients(policy.min_support)
    if settings.dp.epsilon and policy.dp.unit == "patient" and job.unit == "note":
        raise Refused("dp_unit")
    return job


def carried_model(start: Start, settings: Settings) -> dict[str, bytes]:
    wanted = settings.bundle_name and start.arrays
    return unpack_files(join(start.arrays, np.uint8)) if wanted else {}


def _kept_model(settings: Settings, site_state: SiteState) -> dict[str, bytes]:
    if settings.bundle_name is None:
        return {}
    if (kept := site_state.newest_model(settings.bundle_name)) is None:
        raise Refused("model")
    return read_bundle_files(kept)


def _encoder(
    settings: Settings,
    bundle: Bundle | None,
    wanted: str | None,
    site_state: SiteState,
    policy: Policy,
) -> EncoderFiles | None:
    name = (bundle.settings if bundle else settings).encoder
    if name == NO_ENCODER:
        return None
    if name not in policy.encoders and not site_state.encoders.find(name):
        raise Refused("encoders")
    with refusing("encoder_unavailable"):
        return site_state.encoders.open(name, bundle.encoder_digest if bundle else wanted)
