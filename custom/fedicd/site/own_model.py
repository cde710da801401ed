"""A hospital's own model: the shared one, with this site's rare codes, counts, mentions and habits.

It has no floor and keeps to no shared words, so it is as sensitive as the notes, and goes nowhere.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedicd.corpus.notes import Note, labelled
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.icd.pcs import PROCEDURES
from fedicd.models.bundle import Bundle
from fedicd.models.heads.head import Table
from fedicd.models.model import Model
from fedicd.models.training.coding import Coding
from fedicd.settings import DpSettings, Settings
from fedicd.site.alone import Alone, Trained

_ROUNDS, _ROUNDS_AFTER_DP = 8, 20
# The steps in each round of a head that is slow to train.
_MOST_HEAVY_STEPS = 100


def train_own_model(
    alone: Alone, shared: Model, bundle: Bundle, train: Sequence[Note], validation: Sequence[Note]
) -> Trained:
    """`shared` has counted `train`, and `bundle` was made from it."""
    coding = _adapted(alone, shared, bundle, train, counted=True)
    return Trained(coding.model, alone.decide(coding, validation, bundle.decision), [], None)


def refit_own_model(alone: Alone, model: Model, bundle: Bundle, more: Sequence[Note]) -> Model:
    """With notes that `model`, which was loaded from `bundle`, has never counted."""
    return _adapted(alone, model, bundle, more, counted=False).model


def _adapted(
    alone: Alone, shared: Model, bundle: Bundle, train: Sequence[Note], *, counted: bool
) -> Coding:
    settings = bundle.settings.model_copy(update={"dp": DpSettings(), "fedprox_mu": 0.0})
    labels = _with_own_codes(shared.labels, train, shared.system, counted)
    by_procedures = list(labelled(train, PROCEDURES))
    if settings.learns_procedures:
        blank = LabelSet("full", [], {}, 1, closed=False, head_version=labels.head_version)
        own = _with_own_codes(shared.labels.procedures or blank, by_procedures, PROCEDURES, counted)
        labels = replace(labels, procedures=own if own.codes or shared.procedures else None)
    coding = alone.assembly.coding(settings, labels, bundle.catalogue)
    coding.expect(train, alone.pulse)
    for prefix, scorer in coding.model.scorers.items():
        for name in (statistic.name for statistic in settings.statistics):
            tables = [scorer.own_head.count(name, by_procedures if prefix else train)]
            if earlier := shared.scorers.get(prefix):
                tables.append(earlier.own_head.of_other_sites(name, scorer.labels))
            scorer.own_head.use(name, _added(tables))
    coding.load([("train", note) for note in train], len(train), Path(), alone.pulse)
    coding.adapt(bundle)
    briefly = _briefly(bundle.settings, coding.model)
    for number in range(1, briefly.rounds + 1):
        coding.train(briefly, number, alone.pulse)
    return coding


def _with_own_codes(
    labels: LabelSet, train: Sequence[Note], system: LabelSystem, counted: bool
) -> LabelSet:
    holders = {
        (code, note.subject)
        for note in train
        for code in system.all_at_level(note.codes or (), labels.level)
    }
    own = Counter(code for code, _ in holders)
    codes = labels.codes if labels.closed else sorted({*labels.codes, *own})
    # Under differential privacy a listed code has weights, and no count.
    known = {**own, **labels.patients} if counted else own + Counter(labels.patients)
    patients = {**dict.fromkeys(labels.supported, 1), **known}
    kept = {code: patients[code] for code in codes if code in patients}
    return replace(labels, codes=codes, patients=kept, floor=1, private=False, procedures=None)


def _added(tables: Sequence[Table]) -> Table:
    keys, places = np.unique(np.concatenate([own["keys"] for own in tables]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([own["counts"] for own in tables]))
    return {"keys": keys, "counts": counts.astype(np.int64)}


def _briefly(job: Settings, model: Model) -> Settings:
    """The schedule of its training."""
    rounds, steps = min(job.rounds, _ROUNDS), job.local_steps
    if model.transformer:
        rounds, steps = 1, min(steps or _MOST_HEAVY_STEPS, _MOST_HEAVY_STEPS)
    elif job.private:
        # That model has noise to lose, and has never seen a count.
        rounds = _ROUNDS_AFTER_DP
    return model.settings.model_copy(update={"rounds": rounds, "local_steps": steps})
