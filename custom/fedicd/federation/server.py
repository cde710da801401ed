"""The server's work in a job, from the first task to the result folder."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fedicd.errors import FedicdError
from fedicd.evaluation.scores import Scores, collapse_warning
from fedicd.federation.job import Job
from fedicd.federation.results import final_section, write_model, write_report
from fedicd.federation.sums import Offset, SiteRefusal, Sums, expect
from fedicd.federation.tasks import Contribute
from fedicd.federation.transport import Transport
from fedicd.files import atomic_folder
from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.icd.labels import LabelSet
from fedicd.learning.bundle import ENCODER, Bundle
from fedicd.learning.cache import StateCache
from fedicd.learning.checkpoint import Checkpoint
from fedicd.learning.store import EncoderStore, new_result
from fedicd.privacy.guarantee import UNBOUNDED
from fedicd.privacy.replies import (
    Accepted,
    Census,
    Done,
    FinalScores,
    LabelList,
    PhraseCounts,
    Refusal,
    Reply,
    RoundScores,
)
from fedicd.privacy.wire import Message, cut, join
from fedicd.settings import NO_ENCODER
from fedicd.version import VERSION

_UNBOUNDED_ANCESTOR = (
    "The job starts from an encoder or a model that was trained on notes without differential "
    "privacy, so its result has no ε. Start from a public encoder, or pretrain with `dp.epsilon`."
)


def _merit(scores: Scores) -> tuple[float, float]:
    return scores.get("micro_f1", 0.0), -scores["loss"]


class Server:
    def __init__(
        self,
        job: Job,
        transport: Transport,
        encoders: EncoderStore,
        transcript: Path,
        announce: Callable[[str], None],
        cache: StateCache | None = None,
    ) -> None:
        self._job = job
        self._settings = job.settings
        self._encoders = encoders
        self._transcript = transcript
        self._announce = announce
        self._cache = cache
        self._guarantee = UNBOUNDED
        self._sums = Sums(transport, job.settings.task_deadline_minutes, self._record)
        self._metrics: dict[str, Any] = {
            "format": 1,
            "fedicd": VERSION,
            "settings": job.settings.model_dump(mode="json"),
            "sites": self._sums.sites,
            "best_round": None,
            "rounds": [],
            "test": None,
            "privacy": UNBOUNDED.summary(),
            "warnings": [],
        }

    def run(self, result: Path) -> None:
        """Fill `result`. Raises FedicdError unless the job did all that it was asked."""
        started, whole = time.monotonic(), self._job.settings
        work = {"pretrain": self._pretrain, "head": self._train, "evaluate": self._evaluate}
        self._announce(f"Asking {', '.join(self._sums.sites)} to accept the job")
        for number, self._settings in enumerate(whole.stages()):
            if whole.preflight:
                # The pretrained encoder does not exist yet, so its base stands in.
                self._settings = self._settings.model_copy(update={"encoder": whole.encoder})
            # Sites get the whole job first, to check all of its stages before they begin one.
            start = self._job.start(self._sums.sites, self._settings if number else whole)
            answers = dict(self._sums.replies(start))
            if not whole.preflight:
                work[self._settings.stage](answers, result)
            elif not self._preflight(answers):
                break
        self._metrics["seconds"] = {
            "job": round(time.monotonic() - started, 1),
            "server_unmasking": round(self._sums.unmasking_seconds, 3),
        }
        write_report(result, self._metrics, self._titles())

    def _titles(self) -> Catalogue:
        """For the report's rows by code."""
        if not self._metrics.get("codes"):
            return Catalogue({}, {})
        if self._settings.stage == "evaluate" and self._job.model_files:
            return Bundle.from_files(self._job.model_files, "the job's model").catalogue
        return Catalogue(builtin_terms(), self._job.titles)

    def _record(self, site: str, reply: Reply) -> None:
        """All that the server received, with digests that match the site's own audit log."""
        line = {
            "site": site,
            "digest": reply.digest().hex(),
            "array_bytes": sum(array.nbytes for array in reply.arrays),
            # An old seed, with a copy of the upload, helps nobody but is no use to keep either.
            "header": reply.model_dump(mode="json", exclude={"seed"}),
        }
        with self._transcript.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def _census(self, answers: dict[str, Reply]) -> None:
        self._sums.unanimous(answers)
        census = self._sums.blind(Contribute(purpose="census"), Census)
        self._metrics |= {"notes": census.notes, "patients": census.patients}
        kind, counts = ("notes", census.notes) if census.notes else ("patients", census.patients)
        self._announce(f"Pooled {kind}: " + ", ".join(f"{n} {s}" for s, n in counts.items()))
        self._guarantee = guarantee = census.privacy
        self._metrics["privacy"] = guarantee.summary()
        if guarantee.epsilon is not None:
            self._announce(
                f"At the end of this stage ε = {guarantee.epsilon} for each {guarantee.unit}, "
                f"at δ = {guarantee.delta:g}"
            )
        elif self._settings.dp.epsilon and _UNBOUNDED_ANCESTOR not in self._metrics["warnings"]:
            self._metrics["warnings"].append(_UNBOUNDED_ANCESTOR)
            self._announce(_UNBOUNDED_ANCESTOR)

    def _encoder(self, answers: dict[str, Reply]) -> Checkpoint | None:
        """Only once the sites accept, so that a job cannot make the server fetch any model."""
        accepted = expect(self._sums.unanimous(answers), Accepted)
        if self._settings.encoder == NO_ENCODER:
            return None
        return self._encoders.open(self._settings.encoder, accepted.encoder_digest or "none")

    def _labels(self) -> LabelSet:
        step = 0
        while isinstance(
            reply := self._sums.blind(Contribute(purpose="labels", round=step), Message), Done
        ):
            step += 1
        labels = expect(reply, LabelList).labels
        self._metrics["labels"] = {
            "level": labels.level,
            "codes": len(labels.codes),
            "floor": labels.floor,
        }
        extent = f"{len(labels.codes)} codes" if labels.codes else "the whole catalogue"
        self._announce(f"Label set: {extent} at the {labels.level} level")
        return labels

    def _preflight(self, answers: dict[str, Reply]) -> bool:
        """A refusal is this job's answer, not its failure."""
        rules = {site: reply.rule for site, reply in answers.items() if isinstance(reply, Refusal)}
        problems = []
        try:
            if self._settings.stage != "evaluate":
                self._encoder(answers)
            self._census(answers)
            if self._settings.stage == "head":
                self._labels()
        except SiteRefusal as refusal:
            rules, problems = refusal.rules, str(refusal).splitlines()
        except FedicdError as error:
            problems = [str(error)]
        verdicts = {site: rules.get(site, "accepted") for site in self._sums.sites}
        self._metrics["preflight"] = {"ready": not problems, "sites": verdicts}
        self._metrics["warnings"] += problems
        if not problems:
            self._announce(
                f"Every site would accept and could run the {self._settings.stage} stage"
            )
        return not problems

    def _evaluate(self, answers: dict[str, Reply], _: Path) -> None:
        self._census(answers)
        self._score(Contribute(purpose="final"))

    def _train(self, answers: dict[str, Reply], result: Path) -> None:
        checkpoint, earlier = self._encoder(answers), self._job.earlier_model()
        self._census(answers)
        labels = self._labels()
        phrases = None
        if self._settings.head == "mention" and not labels.private:
            self._sums.blind(Contribute(purpose="phrase_sizes"), Done)
            table = self._sums.blind(Contribute(purpose="phrases"), PhraseCounts)
            phrases = join(table.arrays, np.uint64).reshape(-1, 2)
            self._announce(f"Pooled {len(phrases):,} phrase counts")
        final, offset, scores = self._rounds()
        self._score(final)

        self._announce("Writing the model")
        # The server needs torch only now.
        from fedicd.learning.coding import Coding
        from fedicd.learning.hardware import Hardware
        from fedicd.learning.model import Model
        from fedicd.learning.weights import shift

        catalogue = Catalogue(builtin_terms(), self._job.titles)
        model = Model(
            self._settings, labels, catalogue, checkpoint, Hardware.choose("cpu"), self._cache
        )
        coding = Coding(model)
        if phrases is not None:
            coding.use_phrases(phrases[:, 0], phrases[:, 1].astype(np.int64))
        coding.start(earlier)
        shift(model.parameters(), offset)
        bundle = model.to_bundle(scores["threshold"], self._guarantee)
        write_model(result, bundle, checkpoint, self._metrics)

    def _pretrain(self, answers: dict[str, Reply], result: Path) -> None:
        checkpoint = self._encoder(answers)
        assert checkpoint is not None
        if not checkpoint.has_language_head:
            warning = (
                f"{self._settings.encoder} has no masked-language head, so one starts afresh. "
                "Much of the first fall in loss is that head learning, and not the encoder."
            )
            self._metrics["warnings"].append(warning)
            self._announce(warning)
        self._census(answers)
        before = self._validate(0, None)
        assert before is not None
        final, offset, after = self._rounds()
        if after["loss"] >= before["loss"]:
            self._metrics["warnings"].append(
                "Pretraining did not lower the validation loss. Lower its `learning_rate`."
            )
        kept = self._sums.blind(final, Accepted).encoder_digest

        self._announce("Writing the encoder")
        from fedicd.learning.hardware import Hardware
        from fedicd.learning.pretraining import Pretraining
        from fedicd.learning.weights import shift

        pretraining = Pretraining(self._settings, checkpoint, Hardware.choose("cpu"))
        shift(pretraining.parameters(), offset)
        del final, offset
        encoder = pretraining.save(result / ENCODER, self._guarantee)
        if encoder.digest != kept:
            raise FedicdError(
                "The server's encoder differs from the sites'. Compare the installations."
            )
        with atomic_folder(new_result(self._encoders.state, self._settings.name)) as draft:
            encoder.copy_to(draft / ENCODER, share_disk=True)
        self._metrics["encoder"] = {
            "name": self._settings.name,
            "digest": kept,
            "round": self._metrics["best_round"],
        }

    def _rounds(self) -> tuple[Contribute, Offset, Scores]:
        """The task that ends the stage, and the best round's model and scores."""
        rounds, offset = self._settings.rounds, None
        best: tuple[int, Offset, Scores] | None = None
        for number in range(1, rounds + 1):
            if best and best[1] is offset:
                offset = best[1].copy()
            task = Contribute(purpose="update", round=number)
            offset = self._sums.add_average(task, self._settings.value_range, offset)
            scores = self._validate(number, offset)
            if scores and (best is None or _merit(scores) >= _merit(best[2])):
                best = number, offset, scores
        assert best is not None
        number, offset, scores = best
        self._metrics["best_round"] = number
        # The sites still hold the last round's model.
        arrays = cut(offset) if number < rounds else []
        return Contribute(purpose="final", round=number, arrays=arrays), offset, scores

    def _validate(self, number: int, offset: Offset | None) -> Scores | None:
        """Sends the round's model to the sites, whether or not they are to score it."""
        arrays = [] if offset is None else cut(offset)
        task = Contribute(purpose="validation", round=number, arrays=arrays)
        scores = None
        if number in self._settings.evaluated_rounds:
            scores = self._sums.blind(task, RoundScores).scores
        else:
            self._sums.blind(task, Done)
        stage, sites = self._settings.stage, len(self._sums.sites)
        self._metrics["rounds"].append(
            {"round": number, "stage": stage, "sites": sites, "validation": scores}
        )
        line = f"{'Pretraining round' if stage == 'pretrain' else 'Round'} {number}"
        line += f" of {self._settings.rounds}"
        if scores:
            line += f": validation loss {scores['loss']:.4f}"
        if scores and stage != "pretrain":
            line += f", micro-F1 {scores['micro_f1']:.3f}, MAP {scores['map']:.3f}"
        self._announce(line)
        return scores

    def _score(self, task: Contribute) -> None:
        if not self._settings.dp.epsilon:
            self._sums.blind(task, Done)
            task = Contribute(purpose="codes")
        final = self._sums.blind(task, FinalScores)
        self._metrics |= final_section(final)
        if final.split != "test":
            self._metrics["warnings"].append(
                "There are no test patients, or too few to release. The final scores are on the "
                "validation patients, who also chose the round and the threshold, so they run high."
            )
        if warning := collapse_warning(final.scores):
            self._metrics["warnings"].append(warning)
