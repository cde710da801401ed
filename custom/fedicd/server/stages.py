"""The server's work in a job, from the first task to the result folder."""

import itertools
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedicd.dp.guarantee import UNBOUNDED
from fedicd.errors import FedicdError
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scores import collapse_warning
from fedicd.files import atomic_folder
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.job import Job, agrees_on_labels, catalogue_for, counts_phrases
from fedicd.models.bundle import ENCODER, Bundle
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import EncoderStore, new_result
from fedicd.protocol.replies import (
    Accepted,
    Census,
    Done,
    FinalScores,
    LabelList,
    PhraseCounts,
    Reply,
)
from fedicd.protocol.tasks import Contribute, Purpose
from fedicd.protocol.wire import Message, join
from fedicd.reports.results import final_section, write_model, write_report
from fedicd.server.aggregator import Aggregator, SiteRefusal, expect
from fedicd.server.checkpoint import JobCheckpoint, StageProgress, open_checkpoint
from fedicd.server.roster import Roster
from fedicd.server.rounds import Rounds
from fedicd.server.transport import Transport
from fedicd.server.watch import Watch
from fedicd.settings import NO_ENCODER, Settings
from fedicd.snapshot import Arrays
from fedicd.telemetry.status import ServerStatus, run_label
from fedicd.version import VERSION

_UNTUNED_THRESHOLD = 0.5
_UNBOUNDED_ANCESTOR = (
    "The job starts from an encoder or a model that was trained on notes without differential "
    "privacy, so its result has no ε. Start from a public encoder, or pretrain with `dp.epsilon`."
)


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
    ) -> None:
        self._job = job
        self._settings = job.settings
        self._transport = transport
        self._encoders = encoders
        self._announce = announce
        self._cache = cache
        self._watch = Watch(ServerStatus(run="", job_id=job_id), transcript, announce)
        self._aggregator = Aggregator(transport, job.settings, self._watch)

    def run(self, result: Path) -> None:
        """Fill `result`. Raises FedicdError unless the job did all that it was asked."""
        state, status = self._encoders.state, self._watch.status
        with open_checkpoint(state, self._job, self._transport.sites) as checkpoint:
            self._checkpoint, progress = checkpoint, checkpoint.progress
            self._metrics = progress.metrics
            self._open_metrics()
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
                self._close_metrics()
                write_report(result, self._metrics, self._titles())
                checkpoint.finish()

    def _open_metrics(self) -> None:
        progress = self._checkpoint.progress
        blank = {
            "format": 1,
            "fedicd": VERSION,
            "sites": progress.stage.members,
            "best_round": None,
            "rounds": [],
            "test": None,
            "privacy": UNBOUNDED.summary(),
            "warnings": [],
        }
        now = {"settings": self._job.settings.model_dump(mode="json"), "resumes": progress.resumes}
        self._metrics.update(blank | self._metrics | now)

    def _opening(self) -> str:
        if not self._checkpoint.progress.resumes:
            return f"Asking {', '.join(self._stage.members)} to accept the job"
        if done := self._metrics["rounds"]:
            return f"Resuming from the model of {done[-1]['stage']} round {done[-1]['round']}"
        return "Resuming before the first round"

    def _start_afresh(self, refusal: SiteRefusal, result: Path) -> None:
        """If a site's notes have changed. Under DP that costs budget, so a person must decide."""
        changed = [site for site, rule in refusal.rules.items() if rule == "notes_changed"]
        if not changed or self._job.settings.dp.epsilon:
            raise refusal
        self._checkpoint.start_afresh(self._transport.sites)
        shutil.rmtree(result / ENCODER, ignore_errors=True)
        self._open_metrics()
        warning = (
            f"Notes that the job began with have changed or are gone at {', '.join(changed)}, "
            "so it started afresh."
        )
        self._warn(warning)
        self._announce(warning)
        self._checkpoint.save()

    def _close_metrics(self) -> None:
        rounds = self._metrics["rounds"]
        for site in self._metrics["sites"]:
            if missed := sum(site in entry.get("absent", ()) for entry in rounds):
                self._warn(f"{site} missed {missed} of the job's rounds.")
            if site not in self._stage.roster and "final_split" in self._metrics:
                self._warn(f"The final scores leave out {site}, which was absent.")
        self._metrics["seconds"] = {
            "job": round(self._checkpoint.seconds(), 1),
            "server_unmasking": round(self._aggregator.unmasking_seconds, 3),
        }

    def _warn(self, warning: str) -> None:
        """Once, however often a step is repeated."""
        if warning not in self._metrics["warnings"]:
            self._metrics["warnings"].append(warning)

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
                    progress.stage.encoder_digest = self._metrics["encoder"]["digest"]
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
        roster = Roster(stage, start, settings, self._transport, aggregator, self._watch)
        if settings.preflight:
            return self._preflight(roster)
        if settings.stage == "evaluate":
            roster.set_up(self._evaluate)
            return True
        rounds = Rounds(settings, self._checkpoint, roster, aggregator, self._watch)
        if stage.step is None:
            rounds.begin(roster.set_up(self._agree))
        elif stage.concluded and not self._checkpoint.progress.finished:
            roster.require_same_notes()
        (self._pretrain if settings.pretrains else self._train)(rounds, result)
        for site in sorted(roster.unchecked if not self._checkpoint.progress.finished else ()):
            self._warn(f"{site} did not confirm that its notes are as when the job began.")
        return True

    def _titles(self) -> Catalogue:
        """For the report's rows by code."""
        if not self._metrics.get("codes"):
            return Catalogue({}, {})
        if self._settings.stage == "evaluate" and self._job.model_files:
            return Bundle.from_files(self._job.model_files, "the job's model").catalogue
        return catalogue_for(self._settings, self._job)

    def _accepted(self, answers: dict[str, Reply]) -> None:
        """Their policies may differ, but not their encoders."""
        same = {site: a.model_copy(update={"fewest_sites": 2}) for site, a in answers.items()}
        self._stage.encoder_digest = expect(
            self._aggregator.unanimous(same), Accepted
        ).encoder_digest

    def _census(self) -> None:
        census = self._aggregator.blind(Contribute(purpose="census"), Census)
        self._metrics |= {"notes": census.notes, "patients": census.patients}
        kind, counts = ("notes", census.notes) if census.notes else ("patients", census.patients)
        self._announce(f"Pooled {kind}: " + ", ".join(f"{n} {s}" for s, n in counts.items()))
        self._stage.guarantee = guarantee = census.privacy
        self._metrics["privacy"] = guarantee.summary()
        self._watch.status.epsilon = guarantee.epsilon
        if guarantee.epsilon is not None:
            self._announce(
                f"At the end of this stage ε = {guarantee.epsilon} for each {guarantee.unit}, "
                f"at δ = {guarantee.delta:g}"
            )
        elif self._settings.dp.epsilon:
            self._warn(_UNBOUNDED_ANCESTOR)
            self._announce(_UNBOUNDED_ANCESTOR)

    def _encoder(self) -> EncoderFiles | None:
        """Only once the sites accept, so that a job cannot make the server fetch any model."""
        if self._settings.encoder == NO_ENCODER:
            return None
        return self._encoders.open(self._settings.encoder, self._stage.encoder_digest or "none")

    def _walk(self, purpose: Purpose) -> Message:
        """As many sums as the sites need before they release something."""
        tasks = (Contribute(purpose=purpose, round=number) for number in itertools.count())
        replies = (self._aggregator.blind(task, Message) for task in tasks)
        return next(reply for reply in replies if not isinstance(reply, Done))

    def _labels(self) -> LabelSet:
        labels = expect(self._walk("labels"), LabelList).labels
        self._metrics["labels"] = {
            "level": labels.level,
            "codes": len(labels.codes),
            "floor": labels.floor,
        }
        extent = f"{len(labels.codes)} codes" if labels.codes else "the whole catalogue"
        classes = self._settings.labels.classes
        self._announce(
            f"Label set: {len(classes)} classes"
            if classes
            else f"Label set: {extent} at the {labels.level} level"
        )
        return labels

    def _preflight(self, roster: Roster) -> bool:
        """A refusal is this job's answer, not its failure."""

        def try_out(answers: dict[str, Reply]) -> None:
            self._accepted(answers)
            if self._settings.stage != "evaluate":
                self._encoder()
            self._census()
            if agrees_on_labels(self._settings):
                self._labels()

        rules, problems = {}, []
        try:
            roster.set_up(try_out)
        except SiteRefusal as refusal:
            rules, problems = refusal.rules, str(refusal).splitlines()
        except FedicdError as error:
            problems = [str(error)]
        verdicts = {
            site: rules.get(site, "accepted" if site in self._aggregator.sites else "absent")
            for site in self._metrics["sites"]
        }
        self._metrics["preflight"] = {"ready": not problems, "sites": verdicts}
        self._metrics["warnings"] += problems
        if not problems:
            self._announce(
                f"Every site would accept and could run the {self._settings.stage} stage"
            )
        return not problems

    def _evaluate(self, answers: dict[str, Reply]) -> None:
        self._accepted(answers)
        self._census()
        with self._watch.phase("final"):
            self._score(Contribute(purpose="final"))

    def _agree(self, answers: dict[str, Reply]) -> Arrays | None:
        """All that comes before the rounds. Gives the pooled phrases, if the head has any."""
        self._accepted(answers)
        # Either could fail, and better now than after the rounds.
        encoder, _ = self._encoder(), self._job.earlier_model()
        if self._settings.pretrains and encoder and not encoder.has_language_head:
            warning = (
                f"{self._settings.encoder} has no masked-language head, so one starts afresh. "
                "Much of the first fall in loss is that head learning, and not the encoder."
            )
            self._warn(warning)
            self._announce(warning)
        self._census()
        if self._settings.pretrains:
            return None
        self._stage.labels = labels = self._labels()
        if not counts_phrases(self._settings, labels):
            return None
        self._aggregator.blind(Contribute(purpose="phrase_sizes"), Done)
        table = self._aggregator.blind(Contribute(purpose="phrases"), PhraseCounts)
        phrases = join(table.arrays, np.uint64).reshape(-1, 2)
        self._announce(f"Pooled {len(phrases):,} phrase counts")
        return {"keys": phrases[:, 0].copy(), "counts": phrases[:, 1].astype(np.int64)}

    def _train(self, rounds: Rounds, result: Path) -> None:
        stage, checkpoint = self._stage, self._encoder()
        offset, labels = rounds.run(self._score), stage.labels
        assert labels is not None
        assert stage.best is not None
        self._metrics["privacy"] = stage.guarantee.summary()

        self._announce("Writing the model")
        # The server needs torch only now.
        from fedicd.models.hardware import Hardware
        from fedicd.models.model import Model
        from fedicd.models.training.coding import Coding
        from fedicd.models.training.weights import shift

        catalogue = catalogue_for(self._settings, self._job)
        model = Model(
            self._settings, labels, catalogue, checkpoint, Hardware.choose("cpu"), self._cache
        )
        coding = Coding(model)
        if counts_phrases(self._settings, labels):
            phrases = self._checkpoint.phrases()
            coding.use_phrases(phrases["keys"], phrases["counts"])
        coding.start(self._job.earlier_model())
        shift(model.parameters(), offset)
        threshold = stage.best.scores.get("threshold", _UNTUNED_THRESHOLD)
        decision = Decision(threshold, self._metrics.get("thresholds", {}))
        bundle = model.to_bundle(decision, stage.guarantee)
        write_model(result, bundle, checkpoint, self._metrics)

    def _pretrain(self, rounds: Rounds, result: Path) -> None:
        def conclude(final: Contribute) -> None:
            kept = self._aggregator.blind(final, Accepted).encoder_digest
            name = self._settings.name
            self._metrics["encoder"] = {"name": name, "digest": kept, "round": final.round}

        stage, checkpoint = self._stage, self._encoder()
        offset = rounds.run(conclude)
        assert checkpoint is not None
        assert stage.best is not None
        self._metrics["privacy"] = stage.guarantee.summary()
        before, after = self._metrics["rounds"][0]["validation"], stage.best.scores
        if before and after and after["loss"] >= before["loss"]:
            self._warn("Pretraining did not lower the validation loss. Lower its `learning_rate`.")

        self._announce("Writing the encoder")
        from fedicd.models.hardware import Hardware
        from fedicd.models.training.pretraining import Pretraining
        from fedicd.models.training.weights import shift

        pretraining = Pretraining(self._settings, checkpoint, Hardware.choose("cpu"))
        shift(pretraining.parameters(), offset)
        del offset
        encoder = pretraining.save(result / ENCODER, stage.guarantee)
        if encoder.digest != self._metrics["encoder"]["digest"]:
            raise FedicdError(
                "The server's encoder differs from the sites'. Compare the installations."
            )
        with atomic_folder(new_result(self._encoders.state, self._settings.name)) as draft:
            encoder.copy_to(draft / ENCODER, share_disk=True)

    def _deliver_encoder(self, result: Path) -> None:
        """Of a first stage that an earlier submission finished."""
        kept = self._metrics["encoder"]
        self._encoders.open(kept["name"], kept["digest"]).copy_to(result / ENCODER)

    def _score(self, task: Contribute) -> None:
        if self._settings.dp.epsilon:
            final = self._aggregator.blind(task, FinalScores)
        else:
            self._aggregator.blind(task, Done)
            final = expect(self._walk("codes"), FinalScores)
        self._metrics |= final_section(final)
        if final.split != "test":
            self._warn(
                "There are no test patients, or too few to release. The final scores are on the "
                "validation patients, who also chose the round and the threshold, so they run high."
            )
        if warning := collapse_warning(final.scores):
            self._warn(warning)
