"""A study's federated arm: real sites and a real server, in this process."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fedicd.corpus.source import Source
from fedicd.corpus.writing import write_notes
from fedicd.documents import read_document
from fedicd.errors import FedicdError, InputError
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.labels import LabelSet
from fedicd.job import Job
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import EncoderStore
from fedicd.protocol.refusals import Refused
from fedicd.reports.job_report import JobReport
from fedicd.server.aggregator import SiteRefusal
from fedicd.server.stages import Server
from fedicd.settings import NO_ENCODER
from fedicd.simulation.engines import inprocess_transport
from fedicd.simulation.pace import Announce
from fedicd.simulation.scratch_sites import ScratchSites
from fedicd.site.admission import admit
from fedicd.site.history.kept import OWN_MODEL
from fedicd.site.policy import Policy
from fedicd.site.sums.label_walk import can_learn, walk_together
from fedicd.study.division import Division, as_exported, coded


@dataclass(frozen=True)
class Federation:
    """The sites hold no test notes: the study scores every arm on the whole common test set."""

    division: Division
    policy: Path
    encoders: Mapping[str, EncoderFiles]
    scratch: Path
    cache: Path

    @property
    def _names(self) -> dict[str, str]:
        """A column's values need not be fit to name a site."""
        names = list(self.division.train)
        return {
            n: f"site-{k}" if self.division.is_partitioned else n for k, n in enumerate(names, 1)
        }

    def _sources(self, job: Job) -> dict[str, Source]:
        labels, sources = job.settings.labels, {}
        for site, name in self._names.items():
            path = self.scratch / "notes" / f"{self.division.digests[site]}.jsonl"
            if not path.exists():
                notes = [*self.division.train[site], *self.division.validation[site]]
                if not self.division.is_partitioned:
                    notes = [as_exported(note, site) for note in notes]
                if labels.label_system is not DIAGNOSES:
                    # A file's `codes` are read as diagnoses. Other labels have their own field.
                    notes = [replace(note, codes=None) for note in notes]
                write_notes(path, notes)
            sources[name] = Source(
                notes=path, system=labels.system, one_note_per_patient=self.division.names_patients
            )
        return sources

    @contextmanager
    def _scene(self, job: Job) -> Iterator[tuple[ScratchSites, Path]]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            datasets = sorted({stage.dataset for stage in job.settings.stages()})
            state = Path(folder, "state")
            yield (
                ScratchSites(
                    self._sources(job),
                    self.policy,
                    state,
                    datasets=datasets,
                    encoders=self.encoders,
                    cache=self.cache,
                ),
                Path(folder),
            )

    @contextmanager
    def run(self, job: Job, announce: Announce) -> Iterator[tuple[Path, JobReport]]:
        """The result's folder, which lasts as long as the block, and its report."""
        with self._scene(job) as (scratch_sites, folder):
            store, result = EncoderStore(scratch_sites.server_state), folder / "result"
            transport = inprocess_transport(scratch_sites)
            cache = scratch_sites.site_state(transport.sites[0]).cache()
            Server(job, transport, store, folder / "received.jsonl", announce, cache).run(result)
            del transport
            for site, name in self._names.items():
                site_state = scratch_sites.site_state(name)
                if own := next(site_state.results.glob(f"*/[0-9]*/{OWN_MODEL}"), None):
                    own.rename(self.own_model(result, site))
                elif (result / "model").exists():
                    cause = site_state.log_file.read_text("utf-8").splitlines()[-1]
                    raise FedicdError(f"{site} could not train its own model: {cause}")
            yield result, JobReport.read(result)

    def own_model(self, result: Path, site: str) -> Path:
        return result / f"own-{self._names[site]}"

    def check_job(self, job: Job) -> None:
        """What a site refuses of the job alone."""
        with self._scene(job) as (scratch_sites, _):
            sites = inprocess_transport(scratch_sites).sites
            site_state = scratch_sites.site_state(sites[0])
            try:
                admit(job.start(sites), site_state, site_state.policy())
            except Refused as refusal:
                raise SiteRefusal({sites[0]: refusal.rule}) from None

    def check_notes(self, job: Job) -> None:
        """What the sites refuse of their numbers: a preflight that loads no encoder."""
        with self.run(without_model(job), lambda _: None) as (_, report):
            if report.preflight and not report.preflight.ready:
                raise InputError("\n".join(report.warnings))
        if job.settings.dp.epsilon is None and not can_learn(job.settings, self._labels(job)):
            raise SiteRefusal(dict.fromkeys(self._names.values(), "empty_label_set"))

    def _labels(self, job: Job) -> LabelSet:
        """A preflight counts no codes, but here one user holds every site's notes."""
        sites = [coded(notes) for notes in self.division.train.values()]
        return walk_together(job, sites, read_document(Policy, self.policy).min_support)


def without_model(job: Job) -> Job:
    settings = job.settings
    bare = type(settings)(
        encoder=NO_ENCODER, preflight=True, labels=settings.labels, dp=settings.dp
    )
    return Job.with_tables_of(job, bare)
