"""A stage's notes as the ledger's keys, those that it may use, and their entry in the ledger."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedicd.corpus.notes import Note, SplitName
from fedicd.corpus.splits import SPLITS
from fedicd.digest import digest
from fedicd.evaluation.validation import needs_codes
from fedicd.protocol.refusals import Refused
from fedicd.settings import Settings
from fedicd.site.budget.ledger import Ledger
from fedicd.site.budget.ledger_file import Cohort, Hashes, Line, Selection
from fedicd.site.differencing.choice import NOTE_BITS, Earlier, choose
from fedicd.site.differencing.groups import Mask
from fedicd.site.differencing.history import History
from fedicd.site.fingerprints import answers_of
from fedicd.site.policy import Policy


@dataclass(frozen=True, repr=False)
class _Offer:
    """An entry for each note of a split."""

    ids: list[str]
    patients: Hashes
    notes: Hashes


class Selected:
    """It writes nothing until `record`, so a job that is refused at its start leaves no trace."""

    def __init__(
        self,
        placed: Iterable[tuple[SplitName, Note]],
        ledger: Ledger,
        policy: Policy,
        *,
        pretrains: bool,
    ) -> None:
        self._ledger, self._policy, self._pretrains = ledger, policy, pretrains
        self._offers = _offers(placed, ledger, pretrains=pretrains)
        history = History(ledger.lines())
        self._seen = len(history.selections)
        self._chosen: dict[SplitName, Mask] = {}
        self._held_back: dict[SplitName, tuple[int, int]] = {}
        self._unsafe: set[SplitName] = set()
        self._recorded = False
        for split, offer in self._offers.items():
            earlier = history.of_split(split, offer.notes, pretrains=pretrains)
            if (chosen := self._choose(split, history, earlier)) is None:
                chosen = np.zeros(len(offer.ids), bool)
                self._unsafe.add(split)
            self._chosen[split] = chosen
            self._held_back[split] = _held_back(offer, chosen, earlier)
        if self._is_rewritten(history, "train"):
            self._unsafe.add("train")

    def ids(self) -> set[str]:
        """Of the notes that the stage may use."""
        return {
            self._offers[split].ids[row]
            for split, chosen in self._chosen.items()
            for row in np.flatnonzero(chosen)
        }

    def explained(self) -> list[str]:
        return [
            line
            for split, counts in self._held_back.items()
            for line in explain(split, *counts, self._policy.min_difference)
        ]

    def require_safe(self, splits: Collection[SplitName]) -> None:
        """Each of `splits` is one that the stage trains on or scores."""
        for split in splits:
            if split in self._unsafe or (split == "train" and not self._chosen[split].any()):
                raise Refused(
                    "min_difference",
                    f"the {split} patients have changed since an earlier job, and are too few to "
                    f"make a difference of {self._policy.min_difference}. Put that export back, "
                    "add patients, use differential privacy, or lower `min_difference`.",
                )

    def require_apart(
        self, sites: Collection[str], pooled: Mapping[SplitName, int], stage: Settings
    ) -> None:
        """`pooled` has the patients at all `sites`, for each split that the stage uses.

        The final scores can do without their counts by code. Training and validation cannot.
        """
        self._require_apart(History(self._ledger.lines()), _roster(sites), pooled, stage)

    def _require_apart(
        self, history: History, roster: str, pooled: Mapping[SplitName, int], stage: Settings
    ) -> None:
        by_code = stage.thresholds == "per_code" or needs_codes(stage.selection)
        for split in pooled.keys() & {"train", *["validation"] * by_code}:
            if self._is_close(history, split, roster, pooled[split]):
                raise Refused(
                    "min_difference",
                    "a site has joined or left, or notes here were rewritten, and an earlier job "
                    f"may differ by under {self._policy.min_difference} {split} patients. "
                    "Add patients, use differential privacy, or lower `min_difference`.",
                )

    def record(
        self, run: str, sites: Collection[str], pooled: Mapping[SplitName, int], stage: Settings
    ) -> None:
        """Under the ledger's lock, since another job may have chosen from the same history."""
        self.require_safe(pooled)

        def entries(lines: list[Line]) -> Sequence[Line]:
            history, roster = History(lines), _roster(sites)
            self._require_apart(history, roster, pooled, stage)
            return self._entries(history, run, roster, pooled)

        if not self._recorded:
            self._ledger.extend(entries)
        self._recorded = True

    def _is_close(self, history: History, split: SplitName, roster: str, pooled: int) -> bool:
        minimum, pretrains = self._policy.min_difference, self._pretrains
        near = range(pooled - minimum + 1, pooled + minimum)
        return self._is_rewritten(history, split) or (
            minimum > 1 and history.had_other_sites(split, roster, near, pretrains=pretrains)
        )

    def _is_rewritten(self, history: History, split: SplitName) -> bool:
        offer, chosen = self._offers[split], self._chosen[split]
        patients, notes = Cohort.of(offer.patients[chosen]).name, offer.notes[chosen]
        return self._policy.min_difference > 1 and history.had_other_notes(
            split, patients, notes, pretrains=self._pretrains
        )

    def _entries(
        self, history: History, run: str, roster: str, pooled: Mapping[SplitName, int]
    ) -> Sequence[Line]:
        cohorts: dict[str, Cohort] = {}
        selections = []
        for split in pooled:
            offer, chosen = self._offers[split], self._chosen[split]
            if len(history.selections) > self._seen:
                earlier = history.of_split(split, offer.notes, pretrains=self._pretrains)
                now = self._choose(split, history, earlier)
                if now is None or (now != chosen).any():
                    raise Refused("notes_changed", "a job on other notes began at the same time")
            patients, notes = Cohort.of(offer.patients[chosen]), Cohort.of(offer.notes[chosen])
            cohorts |= {c.name: c for c in (patients, notes) if c.name not in history.cohorts}
            as_cover, as_too_few = self._held_back[split]
            selection = Selection(
                run=run,
                split=split,
                pretrains=self._pretrains,
                offer=self._digest(split),
                patients=patients.name,
                notes=notes.name,
                minimum=self._policy.min_difference,
                held_as_cover=as_cover,
                held_as_too_few=as_too_few,
                roster=roster,
                pooled=pooled[split],
            )
            close = self._is_close(history, split, roster, pooled[split])
            selections.append(selection.model_copy(update={"close": close}))
        return [*cohorts.values(), *selections]

    def _digest(self, split: SplitName) -> str:
        terms = json.dumps([split, self._pretrains, self._policy.min_difference])
        return digest(terms, np.sort(self._offers[split].notes).astype("<u8").data).hex()[:32]

    def _choose(self, split: SplitName, history: History, earlier: Earlier) -> Mask | None:
        offer, policy = self._offers[split], self._policy
        if policy.min_difference == 1:
            return np.ones(len(offer.ids), bool)
        if (before := history.chosen_from(self._digest(split))) is not None:
            return np.isin(offer.notes, before)
        return choose(
            offer.patients, offer.notes, earlier, policy.min_difference, policy.min_support
        )


def _roster(sites: Collection[str]) -> str:
    return digest(*sorted(sites)).hex()[:16]


def explain(split: SplitName, as_cover: int, as_too_few: int, minimum: int) -> list[str]:
    reasons = {
        "so that comparing jobs singles out nobody who has left or changed": as_cover,
        f"until {minimum} have new or changed notes": as_too_few,
    }
    return [
        f"{split.capitalize()} patients held back {why}: {n:,}." for why, n in reasons.items() if n
    ]


def _offers(
    placed: Iterable[tuple[SplitName, Note]], ledger: Ledger, *, pretrains: bool
) -> dict[SplitName, _Offer]:
    rows: dict[SplitName, list[tuple[str, str, str]]] = {split: [] for split in SPLITS}
    copies = Counter[str]()
    for split, note in placed:
        copies[content := _content(note, pretrains=pretrains)] += 1
        rows[split].append((note.id, note.subject, f"{content} {copies[content]}"))
    offers, own_bits = {}, np.uint64((1 << NOTE_BITS) - 1)
    for split, own in rows.items():
        patients = ledger.hashes(subject for _, subject, _ in own)
        notes = (patients & ~own_bits) | (ledger.hashes(key for _, _, key in own) & own_bits)
        offers[split] = _Offer([identifier for identifier, _, _ in own], patients, notes)
    return offers


def _content(note: Note, *, pretrains: bool) -> str:
    """All that a total can rest on. The id is no part of it: an export may number its rows anew."""
    year = (note.date or "")[:4]
    answers = [answers_of(note), note.label, note.service, year]
    return digest(note.subject, note.text, "" if pretrains else json.dumps(answers)).hex()


def _held_back(offer: _Offer, chosen: Mask, earlier: Earlier) -> tuple[int, int]:
    """The patients who lose notes that earlier jobs used, and the others who lose any."""

    def among(keys: Hashes, jobs: Sequence[Hashes]) -> Mask:
        return np.isin(keys, np.concatenate([keys[:0], *jobs]))

    if chosen.all():
        return 0, 0
    dropped = among(offer.patients, earlier.all_patients)
    dropped &= ~among(offer.patients, [offer.patients[chosen]])
    as_cover = len(
        np.unique(offer.patients[~chosen & (dropped | among(offer.notes, earlier.notes))])
    )
    return as_cover, len(np.unique(offer.patients[~chosen])) - as_cover
