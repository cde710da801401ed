"""The server's work in a job, from the first task to the result folder."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import FedicdError, InputError
from fedicd.evaluation.scores import collapse_warning
from fedicd.federation.job import Job
from fedicd.federation.results import final_section, write_model, write_report
from fedicd.federation.sums import SiteRefusal, Sums, expect
from fedicd.federation.tasks import Contribute
from fedicd.federation.transport import Transport
from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.icd.labels import LabelSet
from fedicd.learning.cache import StateCache
from fedicd.learning.checkpoint import Checkpoint
from fedicd.learning.store import EncoderStore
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
        self._sums = Sums(transport, job.settings.task_deadline_minutes, self._record)
        self._metrics: dict[str, Any] = {
            "format": 1,
            "fedicd": VERSION,
            "settings": job.settings.model_dump(mode="json"),
            "sites": self._sums.sites,
            "best_round": None,
            "rounds": [],
            "test": None,
            "privacy": {"epsilon": None, "delta": None},
            "warnings": [],
        }

    def run(self, result: Path) -> None:
        """Fill `result`. Raises FedicdError unless the job did all that it was asked."""
        started = time.monotonic()
        stages = {"head": self._train, "evaluate": self._evaluate, "preflight": self._preflight}
        self._announce(f"Asking {', '.join(self._sums.sites)} to accept the job")
        answers = dict(self._sums.replies(self._job.start(self._sums.sites)))
        stages[self._settings.stage](answers, result)
        self._metrics["seconds"] = {
            "job": round(time.monotonic() - started, 1),
            "server_unmasking": round(self._sums.unmasking_seconds, 3),
        }
        write_report(result, self._metrics, Catalogue(builtin_terms(), self._job.titles))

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
        self._announce("Pooled notes: " + ", ".join(f"{n} {s}" for s, n in census.notes.items()))

    def _agree(self, answers: dict[str, Reply]) -> tuple[Checkpoint | None, LabelSet]:
        accepted = expect(self._sums.unanimous(answers), Accepted)
        # Only now, so that a job cannot make the server fetch a model that no site allows.
        name = self._settings.encoder
        checkpoint = None if name == NO_ENCODER else self._encoders.open(name)
        if accepted.encoder_digest != (checkpoint.digest if checkpoint else None):
            raise InputError(
                f"The server's copy of {name} differs from the sites', so its bundle would be "
                "wrong. Import the sites' copy at the server with `fedicd encoder import`."
            )
        self._census(answers)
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
        self._announce(f"Label set: {len(labels.codes)} codes at the {labels.level} level")
        return checkpoint, labels

    def _preflight(self, answers: dict[str, Reply], _: Path) -> None:
        """A refusal is this job's answer, not its failure."""
        rules = {site: reply.rule for site, reply in answers.items() if isinstance(reply, Refusal)}
        problems = []
        try:
            (self._agree if self._settings.work == "head" else self._census)(answers)
        except SiteRefusal as refusal:
            rules, problems = refusal.rules, str(refusal).splitlines()
        except FedicdError as error:
            problems = [str(error)]
        verdicts = {site: rules.get(site, "accepted") for site in self._sums.sites}
        self._metrics["preflight"] = {"ready": not problems, "sites": verdicts}
        self._metrics["warnings"] += problems
        self._announce("\n".join(problems) or "Every site would accept and could run this job")

    def _evaluate(self, answers: dict[str, Reply], _: Path) -> None:
        self._census(answers)
        self._score(Contribute(purpose="final"))

    def _train(self, answers: dict[str, Reply], result: Path) -> None:
        checkpoint, labels = self._agree(answers)
        phrases = None
        if self._settings.head == "mention":
            self._sums.blind(Contribute(purpose="phrase_sizes"), Done)
            table = self._sums.blind(Contribute(purpose="phrases"), PhraseCounts)
            phrases = join(table.arrays, np.uint64).reshape(-1, 2)
            self._announce(f"Pooled {len(phrases):,} phrase counts")
        best_round, offset, threshold = self._rounds()
        self._score(Contribute(purpose="final", round=best_round, arrays=cut(offset)))

        self._announce("Writing the model")
        # The first and only use of torch at the server.
        from fedicd.learning.local import Learner

        learner = Learner(self._settings, checkpoint, "cpu", self._cache)
        learner.begin(labels, Catalogue(builtin_terms(), self._job.titles))
        if phrases is not None:
            learner.use_phrases(phrases[:, 0], phrases[:, 1].astype(np.int64))
        learner.move_to(offset)
        write_model(result, learner.model.to_bundle(threshold), checkpoint, self._metrics)

    def _rounds(self) -> tuple[int, NDArray[np.float32], float]:
        """The best round by validation micro-F1 and then loss, its model and its threshold."""
        settings = self._settings
        offset = best_offset = np.zeros(0, np.float32)
        best_merit, threshold = (-1.0, 0.0), 0.5
        for number in range(1, settings.rounds + 1):
            task = Contribute(purpose="update", round=number, arrays=cut(offset))
            average = self._sums.average(task, settings.value_range)
            offset = offset + average if number > 1 else average
            task = Contribute(purpose="validation", round=number, arrays=cut(offset))
            scores = self._sums.blind(task, RoundScores).scores
            self._metrics["rounds"].append(
                {
                    "round": number,
                    "stage": "head",
                    "sites": len(self._sums.sites),
                    "validation": scores,
                }
            )
            self._announce(
                f"Round {number} of {settings.rounds}: validation loss {scores['loss']:.4f}, "
                f"micro-F1 {scores['micro_f1']:.3f}, MAP {scores['map']:.3f}"
            )
            if (merit := (scores["micro_f1"], -scores["loss"])) >= best_merit:
                best_merit, best_offset, threshold = merit, offset, scores["threshold"]
                self._metrics["best_round"] = number
        return self._metrics["best_round"], best_offset, threshold

    def _score(self, task: Contribute) -> None:
        self._sums.blind(task, Done)
        final = self._sums.blind(Contribute(purpose="codes"), FinalScores)
        self._metrics |= final_section(final)
        if final.split != "test":
            self._metrics["warnings"].append(
                "There are no test patients, or too few to release. The final scores are on the "
                "validation patients, who also chose the round and the threshold, so they run high."
            )
        if warning := collapse_warning(final.scores):
            self._metrics["warnings"].append(warning)
