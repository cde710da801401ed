"""A model for one hospital that has no federation. Nothing leaves, so no floor applies."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from fedicd.corpus.findings import Findings
from fedicd.corpus.reading import read_some_coded
from fedicd.corpus.source import Source
from fedicd.corpus.splits import Splitter, splits_in
from fedicd.deploy.jobs import find_job
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.errors import InputError
from fedicd.evaluation.scorecard import PER_ROW, Tally
from fedicd.evaluation.scores import code_rows
from fedicd.files import atomic_folder, require_vacant
from fedicd.models.encoders.cache import StateCache
from fedicd.models.hardware import Hardware
from fedicd.models.prediction import scored_and_filed
from fedicd.models.training.assembly import Assembly
from fedicd.reports.job_report import JobReport
from fedicd.reports.results import write_own_model, write_report
from fedicd.simulation.local_job import LocalJob, split_and_others
from fedicd.simulation.pace import Announce, Pace
from fedicd.site.alone import Alone, own_labels

_CACHE_BYTES = 20 * 10**9


def train_alone(
    source: Source, out: Path, overrides: Sequence[str], hardware: Hardware, announce: Announce
) -> JobReport:
    require_vacant(out)
    shares, others = split_and_others(overrides)
    with tempfile.TemporaryDirectory(prefix="fedicd-") as scratch:
        local = LocalJob.write(find_job("icd-head"), others, Path(scratch, "job"))
        job, settings = local.job, local.job.settings
        if settings.stage != "head" or settings.private or settings.preflight:
            raise InputError("`train` only trains a head. Drop `stage`, `preflight` and `dp.*`.")
        source, findings = source.declaring(settings.labels.system), Findings()
        system = settings.labels.label_system
        # Of an uncoded note only the split counts, and an export may have mostly those.
        read = [
            note if system.gold(note) is not None else replace(note, text="")
            for note in read_some_coded(source, system, findings)
        ]
        for line in (*local.left_out, *findings.lines()):
            announce(line)
        splitter = Splitter.from_seed(settings.seed, shares.validation, shares.test)
        notes = splitter.coded_notes(read, splits_in(source, read), system)
        if not notes["train"]:
            raise InputError(
                f"{source.notes}: no coded note is in the train split. Correct the `split` column, "
                "or add notes."
            )
        if not notes["validation"]:
            raise InputError(
                "There are too few patients to keep some for validation. Add notes, or raise "
                "`split.validation`."
            )
        encoder_files = next(iter(local.encoders().values()), None)
        cache = StateCache(Path(scratch, "states"), _CACHE_BYTES)
        alone = Alone(Assembly(encoder_files, hardware, cache), Pace(announce).pulse)
        labels = own_labels(job, notes["train"])
        trained = alone.train_head(job, labels, notes["train"], notes["validation"])
        if trained.model is None:
            raise InputError("No code meets the `labels` settings. Relax them.")
        split: Literal["validation", "test"] = "test" if notes["test"] else "validation"
        scored, filed = scored_and_filed(trained.model, trained.decision, notes[split], alone.pulse)
        tally = Tally.of([note.decided(trained.decision) for note in scored], labels.codes)

        report = JobReport.own_to("", settings, [], {str(s): len(own) for s, own in notes.items()})
        report.rounds, report.best_round = trained.rounds, trained.best_round
        report.add_own(tally.part(PER_ROW), code_rows(tally.codes))
        report.add_own_filing(filed)
        report.own_split = split
        bundle = replace(trained.model.to_bundle(trained.decision, UNBOUNDED), own=True)
        parent = job.earlier_model()
        with atomic_folder(out, private=True) as draft:
            write_own_model(
                draft / "model", bundle, encoder_files, report, parent.id if parent else None
            )
            write_report(draft, report, bundle.catalogue)
    return report
