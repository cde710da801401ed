"""What a site has at hand in a stage, and what it has learnt from the sums that it opened."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict

from fedicd.corpus.notes import SplitName
from fedicd.digest import digest
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.icd.labels import LabelSet
from fedicd.job import catalogue_for
from fedicd.models.pulse import Pulse
from fedicd.models.shared_words import SharedWords
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.coding import Coding
from fedicd.protocol.schedule import Schedule
from fedicd.protocol.signatures import BundleSignature
from fedicd.protocol.tasks import Regroup
from fedicd.secagg.identity import Identity, Trust
from fedicd.site.admission import refusing
from fedicd.site.budget.spending import Spending
from fedicd.site.checkpoint import Record, SiteCheckpoint
from fedicd.site.policy import Policy
from fedicd.site.shared_model import SharedModel
from fedicd.site.state_folder import SiteState
from fedicd.site.sums.population import Population
from fedicd.site.verified_models import VerifiedModels
from fedicd.snapshot import Arrays


class StageState:
    population: Population
    """From the last census, as are the next two."""
    share: float
    """This site's part of the training notes, which is its weight in an average."""
    validation_noise: float
    """Under DP, the deviation of the noise in a pooled validation."""

    def __init__(
        self,
        identity: Identity,
        trust: Trust,
        spending: Spending,
        site_state: SiteState,
        policy: Policy,
        schedule: Schedule,
        assembly: Assembly,
        pulse: Pulse,
    ) -> None:
        self.name = identity.name
        self.spending = spending
        self.job = job = spending.job
        self.settings = job.settings
        self.site_state = site_state
        self.policy = policy
        self.assembly = assembly
        self.pulse = pulse
        self._planned_splits = schedule.splits
        self.checkpoint = SiteCheckpoint(site_state.checkpoints, job)
        self.verified = VerifiedModels(job, self.checkpoint, site_state.audit, identity, trust)
        scratch = site_state.cache_folder()
        self.model = SharedModel(job, self.checkpoint, self.verified, scratch, pulse)
        self.evaluates = job.settings.stage == "evaluate"
        self.size = job.dataset_patients if self.evaluates else job.sizes.patients["train"]
        """The patients by which this site counts toward `min_sites`."""
        self.sites = frozenset(job.start.sites)
        self.regrouped: Regroup | None = None
        self.guarantee = UNBOUNDED
        self.labels: LabelSet | None = None
        self.labels_digest = b""
        """With the catalogue that goes with them."""
        self.words: SharedWords | None = None
        self.statistics: dict[str, Arrays] = {}
        self.masking_seconds = 0.0
        self.unfinished: Callable[[Sequence[BundleSignature]], None] | None = None
        """Work that releases nothing, and so waits until the last reply has left."""

    @property
    def splits(self) -> list[SplitName]:
        """Those that the stage trains on or scores. With too few test patients it scores none."""
        final = self.population.final_split
        return [final if split == "test" else split for split in self._planned_splits]

    @property
    def coding(self) -> Coding:
        assert isinstance(self.model.objective, Coding)
        return self.model.objective

    def finish(self, signatures: Sequence[BundleSignature]) -> None:
        work, self.unfinished = self.unfinished, None
        if work:
            work(signatures)

    def load(self) -> None:
        """Whatever must work for the site to accept the job."""
        if self.settings.pretrains:
            self.model.objective = self.assembly.pretraining(self.settings)
            return
        if self.settings.preflight:
            self.assembly.try_encoder(self.settings)
        if self.evaluates:
            assert self.job.bundle is not None
            with refusing("model"):
                self.model.objective = self.assembly.evaluation(self.job.bundle)

    def use_labels(self, labels: LabelSet) -> None:
        if self.settings.preflight:
            return
        catalogue = catalogue_for(self.settings, self.job.start)
        self.model.objective = self.assembly.coding(self.settings, labels, catalogue)
        self.labels, self.statistics = labels, {}
        self.labels_digest = digest(json.dumps([asdict(labels), catalogue.parts]))

    def use_words(self, shared: SharedWords) -> None:
        self.model.objective.keep_to(shared)
        self.words = shared

    def use_statistic(self, name: str, pooled: Arrays) -> None:
        self.coding.use(name, pooled)
        self.statistics[name] = pooled

    def restore(self, record: Record) -> None:
        """From this site's own record, as if it had just opened the sums before the rounds."""
        pooled = {s.name: self.checkpoint.statistic(s.name) for s in self.settings.statistics}
        if record.labels:
            self.use_labels(record.labels)
        if record.has_words:
            self.use_words(self.checkpoint.words())
        for name, table in pooled.items():
            # A training note is scored without its own patient's part of the table.
            self.coding.count(name, self.job.coded["train"], self.pulse)
            self.use_statistic(name, table)
        if not (record.has_words or record.floor == 1 or self.settings.private):
            # The first release agreed on no words. Its counts have left, and its encoder need not
            # learn any more names.
            self.model.objective.keep_to(SharedWords.of())
