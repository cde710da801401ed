"""The patients on whom a site compares its models."""

import itertools
from dataclasses import dataclass

import numpy as np

from fedicd.corpus.notes import Note, SplitName
from fedicd.corpus.reading import read_notes
from fedicd.corpus.splits import stated_splits
from fedicd.digest import digest
from fedicd.errors import InputError
from fedicd.site.budget.ledger_file import WRITE_OFF, patients_of
from fedicd.site.opt_out import OptOutList
from fedicd.site.state_folder import SiteState

MOST_PATIENTS = 1000


@dataclass(frozen=True, repr=False)
class HeldOut:
    dataset: str
    system: str
    split: SplitName
    notes: list[Note]

    @property
    def patients(self) -> int:
        return len({note.subject for note in self.notes})


def held_out(site_state: SiteState, dataset: str) -> HeldOut:
    """The test patients of today's export or, where there are none, the validation patients."""
    datasets = site_state.config().datasets
    if dataset not in datasets:
        raise InputError(f"No dataset {dataset!r} is bound. Give one of: {', '.join(datasets)}.")
    source, stated = datasets[dataset], stated_splits(datasets.values())
    usable = (n for n in read_notes(source) if n.has_text and (n.codes is not None or n.label))
    opt_outs = OptOutList.of(site_state)
    usable = (note for note in usable if not opt_outs.holds(note.subject))
    placed = [p for p in site_state.splitter().place_all(usable, stated) if p[0] != "train"]
    splits: tuple[SplitName, ...] = ("test", "validation")
    for split in splits:
        notes = sorted((note for own, note in placed if own == split), key=lambda note: note.id)
        if chosen := _sample(site_state, {note.subject for note in notes}):
            return HeldOut(dataset, source.system, split, [n for n in notes if n.subject in chosen])
    raise InputError(
        f"The dataset {dataset} has no coded notes of patients who were kept out of training. "
        "Add some, or give another --dataset."
    )


def _sample(site_state: SiteState, subjects: set[str]) -> set[str]:
    """An export's `split` column can move a patient whom an earlier model was trained on."""
    ledger, ordered = site_state.ledger(), sorted(subjects, key=digest)
    trained = patients_of(
        cohort
        for cohort, charge in ledger.spending()
        if charge.split == "train" and charge.step != WRITE_OFF
    )
    unseen = itertools.compress(ordered, ~np.isin(ledger.hashes(ordered), trained))
    return set(itertools.islice(unseen, MOST_PATIENTS))
