"""What the server makes of each thing that the sites release, outside the rounds."""

import numpy as np

from fedicd.evaluation.scores import collapse_warning
from fedicd.icd.labels import LabelSet
from fedicd.protocol.replies import (
    Accepted,
    Census,
    CountTable,
    FinalScores,
    LabelList,
    Reply,
    WordCount,
)
from fedicd.protocol.schedule import Row
from fedicd.reports.job_report import EncoderEntry, Labels, Privacy
from fedicd.server.checkpoint import JobCheckpoint
from fedicd.server.watch import Watch
from fedicd.settings import Settings
from fedicd.snapshot import Arrays

_UNBOUNDED_ANCESTOR = (
    "The job starts from an encoder or a model that was trained on notes without differential "
    "privacy, so its result has no ε. Start from a public encoder, or pretrain with `dp.epsilon`."
)
_NO_TEST_PATIENTS = (
    "There are no test patients, or too few to release. The final scores are on the "
    "validation patients, who also chose the round and the threshold, so they run high."
)


class Releases:
    """For one stage."""

    def __init__(self, settings: Settings, checkpoint: JobCheckpoint, watch: Watch) -> None:
        self._settings = settings
        self._stage, self._report = checkpoint.progress.stage, checkpoint.report
        self._watch = watch
        self.statistics: dict[str, Arrays] = {}
        """Until the checkpoint takes them."""

    def take(self, row: Row, reply: Reply) -> None:
        match reply:
            case Census():
                self._census(reply)
            case LabelList():
                self._labels(reply.labels)
            case WordCount(count=int(count)):
                self._report.shared_words = True
                self._watch.announce(f"Shared words beyond the catalogue's: {count:,}")
            case CountTable():
                keys, counts = reply.columns()
                self.statistics[row.purpose] = {"keys": keys, "counts": counts.astype(np.int64)}
                self._watch.announce(f"Pooled {len(keys):,} counts of {row.purpose}")
            case Accepted(encoder_digest=digest):
                name = self._settings.name
                self._report.encoder = EncoderEntry(name=name, digest=digest or "", round=row.round)
            case FinalScores():
                self._final(reply)

    def _census(self, census: Census) -> None:
        report, announce = self._report, self._watch.announce
        report.notes, report.patients = census.notes, census.patients
        kind, counts = ("notes", census.notes) if census.notes else ("patients", census.patients)
        announce(f"Pooled {kind}: " + ", ".join(f"{n} {s}" for s, n in counts.items()))
        self._stage.guarantee = guarantee = census.privacy
        report.privacy = Privacy.of(guarantee)
        self._watch.status.epsilon = guarantee.epsilon
        if guarantee.epsilon is not None:
            announce(
                f"At the end of this stage ε = {guarantee.epsilon} for each {guarantee.unit}, "
                f"at δ = {guarantee.delta:g}"
            )
        elif self._settings.private:
            report.warn(_UNBOUNDED_ANCESTOR)
            announce(_UNBOUNDED_ANCESTOR)

    def _labels(self, labels: LabelSet) -> None:
        self._stage.labels = labels
        self._report.labels = Labels(
            level=labels.level, codes=len(labels.codes), floor=labels.floor
        )
        system = self._settings.labels.label_system
        extent = f"{len(labels.codes)} {system.plural}" if labels.codes else "the whole catalogue"
        level = f" at the {labels.level} level" if len(system.levels) > 1 else ""
        self._watch.announce(f"Label set: {extent}{level}")
        if labels.procedures:
            self._watch.announce(f"Procedures: {len(labels.procedures.codes) or 'the whole table'}")

    def _final(self, final: FinalScores) -> None:
        self._report.add_final(final)
        self._stage.signatures = final.signatures
        if final.split != "test":
            self._report.warn(_NO_TEST_PATIENTS)
        if warning := collapse_warning(final.scores):
            self._report.warn(warning)
