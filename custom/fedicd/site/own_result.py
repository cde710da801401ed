"""What a coding job leaves at a site beside the shared model: its own model, and its own report.

Both rest on exact counts of the site's patients, so neither they nor a failure may show in a reply.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedicd.dp.guarantee import UNBOUNDED
from fedicd.evaluation.counts import ScoredNote
from fedicd.evaluation.filing import filing_parts
from fedicd.evaluation.gain import Gain, counts_by_patient, paired_gain
from fedicd.evaluation.scorecard import PER_ROW, Tally
from fedicd.evaluation.scores import code_rows
from fedicd.files import atomic_folder
from fedicd.job import Job
from fedicd.models.bundle import Bundle
from fedicd.models.prediction import scored_and_filed
from fedicd.protocol.replies import FinalScores
from fedicd.reports.job_report import JobReport
from fedicd.reports.results import write_own_model, write_report
from fedicd.site.alone import Alone, Trained, own_labels
from fedicd.site.history.kept import OWN_MODEL
from fedicd.site.own_model import train_own_model
from fedicd.site.results import own_report
from fedicd.site.stage_state import StageState
from fedicd.site.sums.final_sums import FinalSums

_NO_OWN_MODEL = (
    "This hospital's own model is not trained yet, or could not be, so its coders can have only "
    "the shared one. If the job has ended, see site.log."
)


def keep_own_report(
    folder: Path, state: StageState, final: FinalSums, pooled: FinalScores
) -> JobReport | None:
    with _logging_failure(state, "The site's own report could not be written."):
        report = own_report(state.job, state.name)
        report.pooled, report.seconds = pooled.scores, {"masking": round(state.masking_seconds, 3)}
        report.add_final(_shared_models_scores(state, pooled, final))
        if not state.evaluates:
            report.warn(_NO_OWN_MODEL)
        write_report(folder, report, final.model.catalogue)
        return report
    return None


def add_own_model(folder: Path, state: StageState, shared: Bundle, report: JobReport) -> None:
    """To the job's result, which already holds `shared` and `report`."""
    with _logging_failure(state, "The site's own model could not be trained."):
        coded, alone = state.job.coded, Alone(state.assembly, state.pulse)
        own = train_own_model(
            alone, state.coding.model, shared, coded["train"], coded["validation"]
        )
        assert own.model is not None
        notes = coded[state.population.final_split]
        scored, filed = scored_and_filed(own.model, own.decision, notes, state.pulse)
        scored = [note.decided(own.decision) for note in scored]
        if scored:
            tally = Tally.of(scored, own.model.labels.codes)
            report.add_own(tally.part(PER_ROW), code_rows(tally.codes))
            report.add_own_filing(filed)
        # Staff may have removed the result meanwhile.
        if not folder.exists():
            return
        bundle = replace(own.model.to_bundle(own.decision, UNBOUNDED), own=True)
        with atomic_folder(folder / OWN_MODEL, private=True) as draft:
            write_own_model(draft, bundle, state.job.encoder_files, report, shared.id)
        report.warnings.remove(_NO_OWN_MODEL)
        write_report(folder, report, shared.catalogue)
        if scored and state.settings.compare_alone:
            report.gain = _gain(state, alone, scored)
            write_report(folder, report, shared.catalogue)


@contextlib.contextmanager
def _logging_failure(state: StageState, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with contextlib.suppress(OSError):
            state.site_state.log(what, error)


def _gain(state: StageState, alone: Alone, scored: Sequence[ScoredNote]) -> Gain:
    start, train = state.job.start, state.job.coded["train"]
    job = Job.with_tables_of(start, state.settings)
    other = alone.train_head(job, own_labels(job, train), train, state.job.coded["validation"])
    counts = counts_by_patient(list(_decided(state, other)))
    return paired_gain(counts_by_patient(scored), counts, len(scored))


def _decided(state: StageState, trained: Trained) -> Iterator[ScoredNote]:
    notes = state.job.coded[state.population.final_split]
    for done, note in enumerate(notes):
        state.pulse("scoring with the site's own model", done, len(notes))
        yield from trained.decided([note], state.settings.labels)


def _shared_models_scores(state: StageState, pooled: FinalScores, final: FinalSums) -> FinalScores:
    card = final.own_card()
    return FinalScores(
        split=pooled.split,
        scores=card.scores(final.decision.threshold),
        rows=[row for row in card.rows() if row.patients],
        parts=[*card.parts(), *filing_parts(final.own_filing(state))],
        duplicates=card.duplicates,
        classes=pooled.classes,
    )
