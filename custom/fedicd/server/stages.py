"""The server's work in a job, from the first task to the result folder."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path

from fedicd.errors import FedicdError
from fedicd.icd.catalogue import Catalogue
from fedicd.job import Job, catalogue_for
from fedicd.models.bundle import ENCODER, Bundle
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import EncoderStore
from fedicd.models.training.assembly import Assembly
from fedicd.protocol.replies import (
    Accepted,
    Reply,
)
from fedicd.protocol.schedule import Schedule
from fedicd.protocol.tasks import Contribute
from fedicd.reports.job_report import EncoderEntry, JobReport, Preflight, Privacy
from fedicd.reports.results import write_report
from fedicd.server.aggregator import Aggregator, SiteRefusal, expect
from fedicd.server.checkpoint import JobCheckpoint, StageProgress, open_checkpoint
from fedicd.server.releases import Releases
from fedicd.server.roster import Roster
from fedicd.server.rounds import Rounds
from fedicd.server.transport import Transport
from fedicd.server.watch import Watch
from fedicd.settings import NO_ENCODER, Settings
from fedicd.telemetry.status import ServerStatus, run_label


class Server:
    def __init__(
        self,
        job: Job,
        transport: Transport,
        encoders: EncoderStore,
        transcript: Path,
        announce: Callable[[str], None],
        cache: StateCache | None = None,
        job_id: str = "",
        assembly: type[Assembly] = Assembly,
    ) -> None:
        self._job = job
        self._settings = job.settings
        self._transport = transport
        self._encoders = encoders
        self._announce = announce
        self._cache = cache
        self._assembly = assembly
        self._would_wait: list[str] = []
        """In a preflight, the sites whose staff would have to approve the job."""
        self._watch = Watch(ServerStatus(run="", job_id=job_id), transcript, announce)
        self._aggregator = Aggregator(transport, job.settings, self._watch)

    def run(self, result: Path) -> None:
        """Fill `result`. Raises FedicdError unless the job did all that it was asked."""
        state, status = self._encoders.state, self._watch.status
        with open_checkpoint(state, self._job, self._transport.sites) as checkpoint:
            self._checkpoint, progress = checkpoint, checkpoint.progress
            self._announce(self._opening())
            status.run, status.resumes = (
                run_label(self._settings.name, progress.run),
                progress.resumes,
            )
            with self._watch.publishing(state, self._transport):
                try:
                    self._run_stages(checkpoint, result)
                except SiteRefusal as refusal:
                    self._start_afresh(refusal, result)
                    self._run_stages(checkpoint, result)
                self._close_report()
                write_report(result, self._report, self._titles())
                checkpoint.finish()

    def _opening(self) -> str:
        if not self._checkpoint.progress.resumes:
            return f"Asking {', '.join(self._stage.members)} to accept the job"
        if done := self._report.rounds:
            return f"Resuming from the model of {done[-1].stage} round {done[-1].round}"
        return "Resuming before the first round"

    def _start_afresh(self, refusal: SiteRefusal, result: Path) -> None:
        """If a site's notes have changed. Under DP that costs budget, so a person must decide."""
        changed = [site for site, rule in refusal.rules.items() if rule == "notes_changed"]
        if not changed or self._job.settings.dp.epsilon:
            raise refusal
        self._checkpoint.start_afresh(self._transport.sites)
        shutil.rmtree(result / ENCODER, ignore_errors=True)
        self._warn_now(
            f"Notes that the job began with have changed or are gone at {', '.join(changed)}, "
            "so it started afresh."
        )
        self._checkpoint.save()

    def _close_report(self) -> None:
        report = self._report
        for site in report.sites:
            if missed := sum(site in entry.absent for entry in report.rounds):
                report.warn(f"{site} missed {missed} of the job's rounds.")
            if site not in self._stage.roster and report.final_split:
                report.warn(f"The final scores leave out {site}, which was absent.")
        report.seconds = {
            "job": round(self._checkpoint.seconds(), 1),
            "server_unmasking": round(self._aggregator.unmasking_seconds, 3),
        }

    @property
    def _report(self) -> JobReport:
        return self._checkpoint.report

    @property
    def _pretrained(self) -> EncoderEntry:
        assert self._report.encoder is not None
        return self._report.encoder

    @property
    def _stage(self) -> StageProgress:
        return self._checkpoint.progress.stage

    def _run_stages(self, checkpoint: JobCheckpoint, result: Path) -> None:
        whole, progress, status = self._job.settings, checkpoint.progress, self._watch.status
        if progress.stage.number:
            self._deliver_encoder(result)
        for number, settings in list(enumerate(whole.stages()))[progress.stage.number :]:
            if number > progress.stage.number:
                # Only the sites that saw the last stage to its end hold its encoder.
                progress.stage = StageProgress(number=number, members=self._stage.roster)
                if not whole.preflight:
                    progress.stage.encoder_digest = self._pretrained.digest
                    checkpoint.save()
            if whole.preflight:
                # The pretrained encoder does not exist yet, so its base stands in.
                settings = settings.model_copy(update={"encoder": whole.encoder})
            self._settings = settings
            step = self._stage.step
            status.stage, status.round = settings.stage, step.round if step else 0
            status.rounds = settings.rounds if settings.has_rounds else 0
            # Sites get the whole job first, to check all of its stages before they begin one.
            if not self._run_stage(settings if number else whole, result):
                break

    def _run_stage(self, sent: Settings, result: Path) -> bool:
        """Whether the job goes on."""
        stage, settings, aggregator = self._stage, self._settings, self._aggregator
        start = self._job.start(stage.members, sent, self._checkpoint.progress.run)
        transport, waits = self._transport, self._job.waits
        roster = Roster(stage, start, settings, transport, aggregator, self._watch, waits)
        releases = Releases(settings, self._checkpoint, self._watch)
        open_stage = functools.partial(self._open_stage, releases)
        if settings.preflight:
            return self._preflight(roster, open_stage)
        if not settings.has_rounds:
            roster.set_up(open_stage)
            return True
        rounds = Rounds(settings, self._checkpoint, roster, aggregator, self._watch)
        if stage.step is None:
            roster.set_up(open_stage)
            rounds.begin(releases.statistics)
            releases.statistics.clear()
        elif stage.concluded and not self._checkpoint.progress.finished:
            roster.require_same_notes()
        encoder = self._encoder()
        scores_now = not (settings.pretrains or stage.concluded)
        rounds.run(releases)
        self._report.privacy = Privacy.of(stage.guarantee)
        self._export(encoder, result)
        if scores_now:
            self._announce("Each site trains its own model")
            with self._watch.phase("final"):
                for site in aggregator.let_sites_finish(stage.signatures):
                    self._announce(f"{site} did not say that it has finished its own model.")
        for site in sorted(roster.unchecked if not self._checkpoint.progress.finished else ()):
            self._report.warn(f"{site} did not confirm that its notes are as when the job began.")
        return True

    def _open_stage(self, releases: Releases, answers: dict[str, Reply]) -> None:
        """All that comes before the rounds, or all of a stage that has none."""
        settings = self._settings
        self._accepted(answers)
        # Either could fail, and better now than after the rounds.
        encoder = None if settings.stage == "evaluate" else self._encoder()
        if settings.has_rounds:
            self._job.earlier_model()
        if settings.has_rounds and settings.pretrains and encoder and not encoder.has_language_head:
            self._warn_now(
                f"{settings.encoder} has no masked-language head, so one starts afresh. "
                "Much of the first fall in loss is that head learning, and not the encoder."
            )
        for row in Schedule(settings).opening:
            task = Contribute(purpose=row.purpose, round=row.round)
            with self._watch.phase("final" if row.purpose in ("final", "codes") else "setup"):
                for released in self._aggregator.walk([row], task):
                    releases.take(*released)

    def _warn_now(self, warning: str) -> None:
        self._report.warn(warning)
        self._announce(warning)

    def _titles(self) -> Catalogue:
        """For the report's rows by code."""
        if not self._report.codes:
            return Catalogue({}, {})
        if self._settings.stage == "evaluate" and self._job.model_files:
            return Bundle.from_files(self._job.model_files, "the job's model").catalogue
        return catalogue_for(self._settings, self._job)

    def _accepted(self, answers: dict[str, Reply]) -> None:
        """Their policies may differ, and when they answered, but not their encoders."""
        # A pipeline's first stage answers for all of it.
        if not self._stage.number:
            self._would_wait = [s for s, a in answers.items() if getattr(a, "would_wait", False)]
        alike = {"fewest_sites": 2, "would_wait": False, "serial": None}
        same = {site: a.model_copy(update=alike) for site, a in answers.items()}
        self._stage.encoder_digest = expect(
            self._aggregator.unanimous(same), Accepted
        ).encoder_digest

    def _encoder(self) -> EncoderFiles | None:
        """Only once the sites accept, so that a job cannot make the server fetch any model."""
        if self._settings.encoder == NO_ENCODER:
            return None
        return self._encoders.open(self._settings.encoder, self._stage.encoder_digest or "none")

    def _preflight(self, roster: Roster, try_out: Callable[[dict[str, Reply]], None]) -> bool:
        """A refusal is this job's answer, not its failure."""
        rules, problems = {}, []
        try:
            roster.set_up(try_out)
        except SiteRefusal as refusal:
            rules, problems = refusal.rules, str(refusal).splitlines()
        except FedicdError as error:
            problems = [str(error)]
        rules = dict.fromkeys(self._would_wait, "approval") | rules
        verdicts = {
            site: rules.get(site, "accepted" if site in self._aggregator.sites else "absent")
            for site in self._report.sites
        }
        self._report.preflight = Preflight(ready=not (problems or rules), sites=verdicts)
        if self._would_wait:
            staff = ", ".join(sorted(self._would_wait))
            self._report.warn(f"The job would wait until the staff of {staff} have approved it.")
        self._report.warnings += problems
        if not problems:
            verdict = "Once approved, every site" if rules else "Every site would accept and"
            self._announce(f"{verdict} could run the {self._settings.stage} stage")
        return not problems

    def _export(self, encoder: EncoderFiles | None, result: Path) -> None:
        settings, checkpoint, best = self._settings, self._checkpoint, self._stage.best
        self._announce(f"Writing the {'encoder' if settings.pretrains else 'model'}")
        # The server needs torch only now.
        from fedicd.models.hardware import Hardware
        from fedicd.server.export import export_encoder, export_model

        assembly = self._assembly(encoder, Hardware.choose("cpu"), self._cache)
        if not settings.pretrains:
            job_id = self._watch.status.job_id
            export_model(self._job, settings, checkpoint, assembly, result, job_id)
            return
        before = self._report.rounds[0].validation
        if before and best and best.scores and best.scores["loss"] >= before["loss"]:
            self._report.warn(
                "Pretraining did not lower the validation loss. Lower its `learning_rate`."
            )
        export_encoder(settings, checkpoint, assembly, result, self._encoders.state)

    def _deliver_encoder(self, result: Path) -> None:
        """Of a first stage that an earlier submission finished."""
        kept = self._pretrained
        self._encoders.open(kept.name, kept.digest).copy_to(result / ENCODER)
