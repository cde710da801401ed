"""One training and its scores. Each is kept under the digest of all that it depends on, so that
a study resumes, and cells share whatever they have in common."""

import json
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fedicd.corpus.duplicates import text_key
from fedicd.corpus.notes import Note
from fedicd.digest import digest
from fedicd.evaluation.gain import counts_by_patient
from fedicd.evaluation.scorecard import PER_ROW, Scorecard, Tally, sections
from fedicd.files import atomic_folder, write_file
from fedicd.job import Job
from fedicd.models.bundle import ENCODER, Bundle, read_bundle_files
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.assembly import Assembly
from fedicd.reports.job_report import JobReport
from fedicd.settings import Settings, Training
from fedicd.site.alone import Alone, Trained, own_labels
from fedicd.study.division import ONE_CORPUS, BySite, Division, coded, notes_digest, together
from fedicd.study.federating import Federation
from fedicd.study.plan import Arm, Cell
from fedicd.version import VERSION

Result = dict[str, Any]

_FORMAT = 2
_CACHE_BYTES = 20 * 10**9


@dataclass(frozen=True, repr=False)
class Task:
    """What every arm of a cell is scored on."""

    labels: Sequence[str]
    """Those of all training notes together."""
    is_reduced: bool
    """Whether the job keeps only some codes. As in the papers, the others then do not count."""
    test: BySite
    digest: str

    @classmethod
    def of(cls, job: Job, division: Division) -> "Task":
        asked, sites = job.settings.labels, [coded(own) for own in division.train.values()]
        pooled = own_labels(job, coded(together(division.train)))
        system, labels = asked.label_system, set(pooled.codes)
        for notes in sites if asked.at_every_site else ():
            labels &= system.all_at_level(
                (c for note in notes for c in note.codes or ()), asked.level
            )
        reduced, test = pooled.closed and system.published, division.test
        if reduced:
            test = {
                site: [
                    replace(
                        n,
                        codes=tuple(
                            sorted(system.all_at_level(n.codes or (), asked.level) & labels)
                        ),
                    )
                    for n in own
                ]
                for site, own in test.items()
            }
        return cls(
            sorted(labels),
            reduced,
            test,
            digest(*sorted(labels), notes_digest(together(test))).hex(),
        )


@dataclass(frozen=True, repr=False)
class Run:
    cell: Cell
    arm: Arm
    site: str | None
    seed: int
    division: Division
    task: Task
    encoders: Mapping[str, EncoderFiles]

    @property
    def job(self) -> Job:
        job = self.cell.local.job if self.arm == "federated" else self.cell.baseline
        settings = job.settings.model_copy(update={"seed": self.seed})
        agrees = self.arm == "federated" and not self.cell.design.split.service
        if agrees or not self.task.is_reduced:
            return replace(job, settings=settings)
        # A site's or a service's own commonest codes would be another task.
        labels = settings.labels.model_copy(update={"min_share": 0.0, "at_every_site": False})
        settings = settings.model_copy(update={"labels": labels})
        return replace(job, settings=settings, label_list=list(self.task.labels))

    @property
    def train(self) -> Sequence[Note]:
        return self.division.train[self.site] if self.site else together(self.division.train)

    @property
    def validation(self) -> Sequence[Note]:
        division = self.division
        return division.own_validation(self.site) if self.site else together(division.validation)

    def own_test(self, site: str) -> Sequence[Note]:
        """A hospital's own test notes or, given --test, those. A partition has none."""
        test = self.task.test
        return test.get(site, () if self.division.is_partitioned else test.get(ONE_CORPUS, ()))

    def key(self, work: str) -> str:
        """Of `work` on this run's notes and encoder."""
        if self.arm == "federated":
            notes = [self.cell.policy.read_text("utf-8"), *self.division.digests.values()]
        else:
            notes = [notes_digest([*self.train, *self.validation])]
        encoders = (encoder_files.digest for encoder_files in self.encoders.values())
        return digest(VERSION, work, *encoders, *notes).hex()[:32]

    def describe(self) -> str:
        parts = [
            self.cell.name,
            f"seed {self.seed}",
            f"{self.site} alone" if self.site else self.arm,
        ]
        return "; ".join(filter(None, parts))


class Workshop:
    def __init__(self, out: Path, scratch: Path, cache: Path, show: Callable[[str], None]) -> None:
        self._out, self._scratch, self._cache, self._show = out, scratch, cache, show
        self._hardware = Hardware.choose()

    def federation(self, run: Run, encoders: Mapping[str, EncoderFiles]) -> Federation:
        return Federation(run.division, run.cell.policy, encoders, self._scratch, self._cache)

    def path(self, run: Run) -> Path:
        return self._out / "runs" / f"{run.key(run.job.digest().hex() + run.task.digest)}.json"

    @staticmethod
    def recall(path: Path) -> Result | None:
        """A damaged result is made again."""
        try:
            result = json.loads(path.read_text("utf-8"))
            return dict(result) if result["format"] == _FORMAT else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def make(self, run: Run, path: Path) -> Result:
        started, job, encoders = time.monotonic(), run.job, run.encoders
        # Under differential privacy the two stages share one ε, so they stay one job.
        if job.settings.stage == "pipeline" and not job.settings.dp.epsilon:
            first, last = job.settings.stages()
            job, encoders = (
                replace(job, settings=last),
                {last.encoder: self._pretrained(run, first)},
            )
        if run.arm == "federated":
            self._encode_once(run, job.settings, encoders)
            federation = self.federation(run, encoders)
            with federation.run(job, self._show) as (folder, report):
                result = self._score(run, self._federated(folder / "model", report))
                for site in run.division.train:
                    if notes := run.own_test(site):
                        own = self._federated(federation.own_model(folder, site), report)
                        decided = own.decided(notes, job.settings.labels)
                        result["by_patient"][site] = counts_by_patient(decided)
            result["epsilon"] = report.privacy and report.privacy.epsilon
        else:
            train, validation = coded(run.train), coded(run.validation)
            trained = self._alone(encoders).train_head(
                job, own_labels(job, train), train, validation
            )
            result = self._score(run, trained) | {"epsilon": None}
        result["seconds"] = round(time.monotonic() - started, 1)
        write_file(path, json.dumps(result), private=True)
        return result

    def _encode_once(
        self, run: Run, settings: Settings, encoders: Mapping[str, EncoderFiles]
    ) -> None:
        """Otherwise every site would load a copy of the encoder for its own notes."""
        if not encoders or settings.tune != "none" or settings.stage != "head":
            return
        (encoder_files,), texts = (
            encoders.values(),
            {n.text for n in coded([*run.train, *run.validation])},
        )
        encoder = Encoder.of(settings, encoder_files, self._hardware, self._states())
        for done, text in enumerate(texts):
            if encoder.cache and encoder.cache.has_room:
                self._show(f"encoding notes: {done:,} of {len(texts):,}")
                encoder.states(text)

    def _states(self) -> StateCache:
        return StateCache(self._cache, _CACHE_BYTES)

    def _alone(self, encoders: Mapping[str, EncoderFiles]) -> Alone:
        def pulse(work: str, done: int, total: int) -> None:
            self._show(f"{work}: {done:,} of {total:,}")

        files = next(iter(encoders.values()), None)
        return Alone(Assembly(files, self._hardware, self._states()), pulse)

    def _pretrained(self, run: Run, settings: Settings) -> EncoderFiles:
        relevant = settings.model_dump_json(include={*Training.model_fields, "clean", "seed"})
        folder = self._out / "encoders" / run.key(relevant)
        if not folder.exists():
            with atomic_folder(folder, private=True) as draft:
                if run.arm == "federated":
                    job = replace(run.job, settings=settings)
                    with self.federation(run, run.encoders).run(job, self._show) as (result, _):
                        shutil.move(result / ENCODER, draft / ENCODER)
                else:
                    notes = {"train": run.train, "validation": run.validation}
                    self._alone(run.encoders).pretrain(settings, notes, draft / ENCODER)  # type: ignore[arg-type]
        return EncoderFiles(folder / ENCODER)

    def _federated(self, folder: Path, report: JobReport) -> Trained:
        bundle = Bundle.from_files(read_bundle_files(folder), str(folder))
        model = Model.from_bundle(
            bundle, bundle.own_encoder(folder), self._hardware, self._states()
        )
        rounds = [entry for entry in report.rounds if entry.stage == "head"]
        return Trained(model, bundle.decision, rounds, report.best_round)

    def _score(self, run: Run, trained: Trained) -> Result:
        self._show("scoring the test notes")
        labels, task = run.job.settings.labels, run.task
        by_site = {site: trained.decided(own, labels) for site, own in task.test.items()}
        card = Scorecard.of(
            [note for own in by_site.values() for note in own],
            task.labels,
            labels.label_system,
            labels.level,
            {text_key(note.text) for note in coded(run.train)},
        )
        if len(by_site) > 1:
            card.tallies |= {("sites", s): Tally.of(own, task.labels) for s, own in by_site.items()}
        by_patient = {}
        if run.site and run.own_test(run.site):
            own = by_site[run.site if run.site in by_site else ONE_CORPUS]
            by_patient[run.site] = counts_by_patient(own)
        return {
            "format": _FORMAT,
            "by_patient": by_patient,
            "best_round": trained.best_round,
            "threshold": trained.decision.threshold,
            "rounds": [{"round": e.round, "validation": e.validation} for e in trained.rounds],
            **sections([card.tallies[PER_ROW].part(PER_ROW), *card.parts()], card.duplicates),
            "codes": [asdict(row) for row in card.rows()],
        }
