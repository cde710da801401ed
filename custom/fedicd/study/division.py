"""A study's notes, as training notes by site, validation notes and one common test set."""

import functools
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Note, SplitName, labelled
from fedicd.corpus.partitions import Partition
from fedicd.corpus.readers.columns import UnclearColumn
from fedicd.corpus.reading import read_notes, require_coded
from fedicd.corpus.source import Source
from fedicd.corpus.splits import Splitter, stated_splits
from fedicd.corpus.stratification import stratify
from fedicd.digest import digest_all
from fedicd.errors import InputError
from fedicd.evaluation.counts import About
from fedicd.settings import LabelSettings
from fedicd.study.plan import Design, Split

BySite = Mapping[str, Sequence[Note]]
ONE_CORPUS = ""
"""The name of the only source, where it is partitioned."""
_SERVICES_SHOWN = 80


def coded(notes: Iterable[Note]) -> list[Note]:
    """Sorted, as a site has them."""
    return sorted((note for note in notes if note.codes is not None), key=lambda note: note.id)


def together(notes: BySite) -> list[Note]:
    return sorted(itertools.chain(*notes.values()), key=lambda note: note.id)


def notes_digest(notes: Iterable[Note]) -> str:
    return digest_all(json.dumps(vars(note), default=vars) for note in notes).hex()


@dataclass(frozen=True, repr=False, eq=False)
class Division:
    train: BySite
    """Uncoded notes too, for pretraining."""
    validation: BySite
    test: BySite
    """By the file that each came from."""
    is_partitioned: bool
    names_patients: bool
    """Whether each note names its patient, or is declared to be a person's only one."""

    def own_validation(self, site: str) -> Sequence[Note]:
        """An imagined site has no patients of its own to hold out, so it gets them all."""
        return together(self.validation) if self.is_partitioned else self.validation[site]

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """Of each site's training and validation notes."""
        return {s: notes_digest([*own, *self.validation[s]]) for s, own in self.train.items()}

    def sizes(self) -> dict[str, object]:
        return {
            "train": {site: len(coded(own)) for site, own in self.train.items()},
            "validation": len(coded(together(self.validation))),
            "test": len(together(self.test)),
        }


class Corpus:
    """Holds every note in memory."""

    def __init__(
        self, sources: Mapping[str, Source], test: Source | None, warn: Callable[[str], None]
    ) -> None:
        self._sources, self._test = sources, test
        self._warn = functools.cache(warn)
        self._read = functools.cache(self._read_source)
        self._split = functools.cache(self._split_notes)
        self._divide = functools.cache(self._divide_notes)

    def divide(self, design: Design, labels: LabelSettings, seed: int) -> Division:
        if (design.partition is None) == (ONE_CORPUS in self._sources):
            raise InputError(
                "Give either --site NAME=PATH for each site, or --data PATH with --partition."
            )
        partition = Partition.parse(design.partition) if design.partition else None
        reading = LabelSettings(system=labels.system, classes=labels.classes)
        return self._divide(
            design.split, reading, partition, seed if partition and partition.sites else 0
        )

    def _source(self, name: str | None, labels: LabelSettings) -> Source:
        given = self._test if name is None else self._sources[name]
        assert given is not None
        source = given.declaring(labels.system)
        if source.system != labels.system:
            raise InputError(
                f"{source.notes} is in {source.system}, and the job in {labels.system}. "
                f"Give --set labels.system={source.system}."
            )
        return source

    def _read_source(self, name: str | None, labels: LabelSettings) -> list[Note]:
        source, findings = self._source(name, labels), Findings()
        require_coded(source, labels.label_system, findings)
        for line in findings.lines():
            self._warn(f"{name}: {line}" if name else line)
        return list(labelled(read_notes(source), labels.label_system))

    def _split_notes(self, split: Split, labels: LabelSettings) -> dict[SplitName, BySite]:
        """Done once, so that every arm, partition and seed has the same held-out patients."""
        sites = {name: self._read(name, labels) for name in self._sources}
        given = coded(self._read(None, labels)) if self._test else None
        places = self._place(list(itertools.chain(*sites.values())), split, labels, given)
        parts: dict[SplitName, dict[str, list[Note]]] = {
            part: {name: [] for name in sites} for part in ("train", "validation", "test")
        }
        service = split.service and _known_service(split.service, together(sites))
        left_out: Counter[str] = Counter()
        for name, notes in sites.items():
            for note in notes:
                part = places[note.subject]
                if split.test_from and part == "test" and not _is_from(note, split.test_from):
                    left_out["earlier notes of patients who are tested later"] += 1
                elif part == "test" and given is not None:
                    left_out["notes that are marked `test`, or whose patient is in --test"] += 1
                elif part == "test" or not service or About.of(note).service == service:
                    parts[part][name].append(_own(note, name, part))
        for what, count in left_out.items():
            self._warn(f"Left out {what}: {count:,}")
        tests = {name: coded(own) for name, own in parts["test"].items()}
        return {**parts, "test": tests if given is None else {ONE_CORPUS: given}}

    def _place(
        self, notes: Sequence[Note], split: Split, labels: LabelSettings, given: list[Note] | None
    ) -> Mapping[str, SplitName]:
        fixed = stated_splits(self._source(name, labels) for name in self._sources)
        if split.test_from:
            if given is not None or not all(note.date for note in notes):
                raise InputError(
                    "`split.test_from` needs a `date` on every note, and no --test. Name the "
                    "column with --column date=NAME."
                )
            fixed = {n.subject: "test" for n in notes if _is_from(n, split.test_from)}
        # Two files may number their notes alike, so an id alone does not show the same note.
        tested = {(n.subject, "" if n.patient else n.text) for n in given or ()}
        fixed |= {
            n.subject: "test" for n in notes if (n.subject, "" if n.patient else n.text) in tested
        }
        test = 0 if given is not None or split.test_from else split.test
        free: dict[str, set[str]] = defaultdict(set)
        for note in (note for note in notes if note.subject not in fixed):
            free[note.subject].update(note.codes or ())
        if split.method == "stratified":
            shares: dict[SplitName, float] = {"validation": split.validation, "test": test}
            shares["train"] = 1 - sum(shares.values())
            return stratify(free, shares, split.seed) | fixed
        splitter = Splitter.from_seed(split.seed, split.validation, test)
        return {subject: splitter.place(subject) for subject in free} | fixed

    def _divide_notes(
        self, split: Split, labels: LabelSettings, partition: Partition | None, seed: int
    ) -> Division:
        parts = self._split(split, labels)
        train, validation = parts["train"], parts["validation"]
        for part in ("validation", "test"):
            if not coded(together(parts[part])):
                raise InputError(
                    f"No coded note is held out for {part}. Raise `split.{part}`, or add notes."
                )
        if partition:
            notes = train[ONE_CORPUS]
            train = partition.divide(notes, seed, self._column(partition.column, labels))
            validation = _dealt(validation[ONE_CORPUS], list(train))
        if empty := [site for site, own in train.items() if not coded(own)]:
            cause = f"With seed {seed}, the partition leaves" if partition else "The split leaves"
            remedy = "Use fewer sites or a larger alpha." if partition else "Check `split.*`."
            raise InputError(f"{cause} {', '.join(empty)} empty of coded training notes. {remedy}")
        names_patients = all(
            source.tells_apart(note.subject for note in self._read(name, labels) if note.has_text)
            for name, source in self._sources.items()
        )
        return Division(train, validation, parts["test"], partition is not None, names_patients)

    def _column(self, name: str | None, labels: LabelSettings) -> dict[str, str | None]:
        if name in (None, "service", "year"):
            notes = self._read(ONE_CORPUS, labels)
            return {n.id: n.service if name == "service" else n.date and n.date[:4] for n in notes}
        source = self._source(ONE_CORPUS, labels)
        as_service = source.model_copy(update={"columns": source.columns | {"service": [name]}})
        try:
            return {note.id: note.service for note in read_notes(as_service)}
        except UnclearColumn as error:
            raise error.stated_by("the partition") from None


def _known_service(wanted: str, notes: Iterable[Note]) -> str:
    """The error may list the services, since a study runs where the notes are."""
    services = sorted({About.of(note).service for note in notes} - {""})
    if not services:
        raise InputError(
            "`split.service` needs notes with a `service`. Name the column with "
            "--column service=NAME."
        )
    if (service := About.of(Note("", "", service=wanted)).service) not in services:
        listing = ", ".join(services[:_SERVICES_SHOWN]) + ", ..." * (
            len(services) > _SERVICES_SHOWN
        )
        raise InputError(
            f"No note is of the service {wanted!r}. Set `split.service` to one of: {listing}."
        )
    return service


def _is_from(note: Note, year: int) -> bool:
    return int((note.date or "0")[:4]) >= year


def _own(note: Note, site: str, split: SplitName) -> Note:
    """Two hospitals may give one id to different notes or patients, who must stay apart."""
    prefix = f"{site}/" if site else ""
    patient = note.patient and prefix + note.patient
    return replace(note, id=prefix + note.id, patient=patient, split=split)


def as_exported(note: Note, site: str) -> Note:
    """With the ids that its hospital gave it, on whose hashes training depends."""
    prefix = f"{site}/"
    patient = note.patient and note.patient.removeprefix(prefix)
    return replace(note, id=note.id.removeprefix(prefix), patient=patient)


def _dealt(notes: Sequence[Note], sites: Sequence[str]) -> BySite:
    """Counts add, so who holds a validation patient changes no score."""
    owners = dict(zip(sorted({note.subject for note in notes}), itertools.cycle(sites)))
    return {site: [note for note in notes if owners[note.subject] == site] for site in sites}
