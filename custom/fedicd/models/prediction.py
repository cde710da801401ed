"""All that a model says of one note: its ranked codes and procedures, and the sheet."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, labelled
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.evaluation.filing import FilingCounts
from fedicd.evaluation.ranking import DECIDED, Decision, Ranking
from fedicd.filing.mentions import Mentions
from fedicd.filing.sheet import Evidence, Scored
from fedicd.icd.pcs import PROCEDURES
from fedicd.models.pulse import Pulse
from fedicd.models.scoring import Scoring, WholeModel
from fedicd.models.suggestion import Parent, Prediction, Suggestion
from fedicd.models.workers import on_cores

# The sheet weighs this many, however many the caller wants to see.
_FOR_THE_SHEET = 60
# Or a crafted model could make a site slow on just the notes that hold some word.
_MOST_DRAFTED = 120


def _ranked(
    scorer: Scoring, decision: Decision, text: str, top: int
) -> tuple[list[Suggestion], list[Scored]]:
    """Best first: every suggested code, filled up to `top`. And what the sheet is drafted from."""
    system, example = scorer.system, scorer.example(text)
    ranking, order = Ranking.of(*scorer.scored(example), system)
    suggested = ranking.decided(decision).suggested(DECIDED)
    rows = np.flatnonzero(suggested | (np.cumsum(~suggested) <= top - suggested.sum()))
    chosen = dict(zip(order[rows].tolist(), ranking.labels.take(rows).names(), strict=True))
    columns = chosen.values(), ranking.probabilities[rows].tolist(), suggested[rows].tolist()
    shown = [
        Suggestion(
            system.shown(code),
            round(score, 6),
            is_suggested,
            scorer.catalogue.describe(code),
            [Evidence(*span) for span in spans],
            [
                Parent(above.code, round(above.score, 6), above.score >= decision.threshold)
                for above in ancestors
            ],
        )
        for code, score, is_suggested, (spans, ancestors) in zip(
            *columns, scorer.reasons(example, chosen), strict=True
        )
    ]
    rows = np.flatnonzero(~suggested[:_FOR_THE_SHEET])
    rest = zip(ranking.labels.take(rows).names(), ranking.probabilities[rows].tolist(), strict=True)
    others = [Scored(code, score, False, []) for code, score in rest]
    scored = [_scored(own) for own in shown if own.suggested][:_MOST_DRAFTED] + others
    # A letter says too little to file.
    return shown, sorted((own for own in scored if len(own.code) > 1), key=lambda own: -own.score)


def _scored(own: Suggestion) -> Scored:
    return Scored(own.code, own.score, own.suggested, own.evidence)


def _annotated(
    own: Suggestion, mentions: Mentions, is_billable: Callable[[str], bool]
) -> Suggestion:
    assertion, section = mentions.verdict(mentions.of(_scored(own)))
    evidence = list(dict.fromkeys(map(mentions.with_cue, own.evidence)))
    ranked = own.code, own.score, own.suggested, own.description
    return Suggestion(*ranked, evidence, own.parents, assertion, is_billable(own.code), section)


def predict(
    model: WholeModel, decision: Decision, text: str, top: int, *, drafts: bool = True
) -> Prediction:
    codes, scored = _ranked(model, decision, text, top)
    if not model.system.published:
        return Prediction(codes)
    drafter, second = model.drafter, model.procedures
    mentions = drafter.read(text, scored)
    codes = [_annotated(own, mentions, drafter.edition.is_billable) for own in codes]
    if not drafts:
        return Prediction(codes)
    procedures, done = (
        _ranked(second, Decision(decision.procedures), text, top) if second else ([], [])
    )
    sheet = drafter.draft(
        mentions, scored, done, model.weigh, second.catalogue.describe if second else str
    )
    mentions = drafter.read_procedures(mentions, done)
    procedures = [_annotated(own, mentions, drafter.procedures.is_billable) for own in procedures]
    return Prediction(codes, procedures, sheet)


def filing_counts(
    model: WholeModel, decision: Decision, notes: Sequence[Note], pulse: Pulse
) -> FilingCounts:
    counts = FilingCounts()
    drafted = on_cores(lambda note: filed(model, decision, note), notes, model.cores)
    for done, own in enumerate(drafted):
        pulse("drafting sheets", done, len(notes))
        counts.add(own)
    return counts


def scored_and_filed(
    model: WholeModel, decision: Decision, notes: Sequence[Note], pulse: Pulse
) -> tuple[list[ScoredNote], FilingCounts]:
    """Each note is drafted while the head still has its candidates."""

    def work(note: Note) -> tuple[About, list[str], NDArray[np.float32], FilingCounts]:
        codes, logits = model.scored(model.example(note.text))
        return About.of(note), codes.names(), logits, filed(model, decision, note)

    scored, counts = list[ScoredNote](), FilingCounts()
    for note, found in zip(notes, on_cores(work, notes, model.cores), strict=True):
        pulse("scoring test notes", len(scored), len(notes))
        about, codes, logits, own = found
        scored.append(model.judged(note, about, codes, logits))
        counts.add(own)
    return scored, counts


def filed(model: WholeModel, decision: Decision, note: Note) -> FilingCounts:
    counts = FilingCounts()
    if model.system.published and (sheet := predict(model, decision, note.text, 0).sheet):
        counts.add_sheet(note, sheet.diagnoses, sheet.principal)
    if model.procedures:
        for scored in model.procedures.score(with_procedures([note])):
            counts.add_procedures(scored.decided(Decision(decision.procedures)))
    return counts


def with_procedures(notes: Iterable[Note]) -> list[Note]:
    """Those that someone coded for procedures, with those as their codes."""
    return [note for note in labelled(notes, PROCEDURES) if note.codes is not None]
