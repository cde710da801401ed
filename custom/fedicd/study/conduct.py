"""A study from its plan to its report. Everything is checked before anything is trained."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedicd.corpus.source import Source
from fedicd.deploy.languages import language_warning, reads_titles
from fedicd.errors import FedicdError, InputError
from fedicd.files import require_vacant
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import EncoderFiles
from fedicd.simulation.pace import Announce, Pace
from fedicd.study.division import Corpus, Division, together
from fedicd.study.federating import without_model
from fedicd.study.output import write_study
from fedicd.study.plan import Cell, Plan, cells_of, in_cell
from fedicd.study.runs import Result, Run, Task, Workshop
from fedicd.study.summary import summarise
from fedicd.version import VERSION

_MARK = ".fedicd-study"


def conduct(
    plan: Plan,
    sources: Mapping[str, Source],
    test: Source | None,
    out: Path,
    cache: Path,
    announce: Announce,
) -> dict[str, Any]:
    if not (out / _MARK).exists():
        require_vacant(out)
    warnings: list[str] = []

    @functools.cache
    def warn(line: str) -> None:
        warnings.append(line)
        announce(line)

    with tempfile.TemporaryDirectory(prefix="fedicd-") as temporary:
        scratch, pace = Path(temporary).resolve(), Pace(announce)
        workshop = Workshop(out, scratch, cache, pace.now_and_then)
        cells = list(cells_of(plan, scratch))
        announce(f"Checking {len(cells):,} cell{'s' * (len(cells) > 1)}")
        planner = _Planner(plan, Corpus(sources, test, warn), workshop, warn)
        runs = [planner.runs_of(cell) for cell in cells]
        with _working_in(out):
            results = _results([run for own in runs for run in own], workshop, pace)
            study = {
                "format": 1,
                "fedicd": VERSION,
                "plan": plan.model_dump(mode="json"),
                "warnings": warnings,
                "cells": [
                    summarise([(run, next(results)) for run in own], plan.metric) for own in runs
                ],
            }
            write_study(out, study)
    return study


@contextlib.contextmanager
def _working_in(out: Path) -> Iterator[None]:
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    (out / _MARK).touch()
    try:
        with FileLock(out / ".lock", timeout=0):
            yield
    except Timeout:
        raise InputError(
            f"Another study is running in {out}. Wait, or choose another folder."
        ) from None


class _Planner:
    def __init__(
        self, plan: Plan, corpus: Corpus, workshop: Workshop, warn: Callable[[str], None]
    ) -> None:
        self._plan, self._corpus, self._workshop, self._warn = plan, corpus, workshop, warn
        self._encoders: dict[tuple[str, Path | None], Mapping[str, EncoderFiles]] = {}
        self._checked: set[object] = set()

    def runs_of(self, cell: Cell) -> list[Run]:
        try:
            return list(self._runs(cell))
        except FedicdError as error:
            raise in_cell(cell.choices, error) from None

    def _runs(self, cell: Cell) -> Iterator[Run]:
        job, arms = cell.local.job, self._plan.arms
        for seed in range(job.settings.seed, job.settings.seed + self._plan.seeds):
            division = self._corpus.divide(cell.design, job.settings.labels, seed)
            task = Task.of(
                job, self._corpus.divide(cell.design.of_all_services(), job.settings.labels, seed)
            )
            if not task.labels:
                raise InputError("No code meets the `labels` settings. Relax them.")
            about = seed, division, task, self._encoders_of(cell, division)
            for site in division.train if "alone" in arms else ():
                yield Run(cell, "alone", site, *about)
            if "federated" in arms:
                self._check(run := Run(cell, "federated", None, *about))
                yield run
            if "pooled" in arms:
                yield Run(cell, "pooled", None, *about)

    def _encoders_of(self, cell: Cell, division: Division) -> Mapping[str, EncoderFiles]:
        local, settings = cell.local, cell.local.job.settings
        if (key := (local.encoder, local.bundle_folder)) not in self._encoders:
            self._encoders[key] = local.encoders()
            for found in self._encoders[key].values():
                Encoder(found, chunk_tokens=settings.chunk_tokens).load()
        encoder_files = next(iter(self._encoders[key].values()), None)
        trains = settings.pretrains or settings.tune != "none"
        if encoder_files and encoder_files.is_static and trains:
            raise InputError("Word vectors cannot be tuned or pretrained. Set `tune=none`.")
        texts = (note.text for note in together(division.train))
        if reads_titles(settings) and (
            warning := language_warning(texts, local.job.titles, encoder_files)
        ):
            self._warn(warning)
        return self._encoders[key]

    def _check(self, run: Run) -> None:
        if self._workshop.path(run).exists():
            return
        federation, job = self._workshop.federation(run, run.encoders), run.cell.local.job
        of_notes = run.division, run.cell.policy, without_model(job).digest()
        of_job = run.cell.policy, job.digest()
        for key, check in ((of_notes, federation.check_notes), (of_job, federation.check_job)):
            if key not in self._checked:
                check(job)
                self._checked.add(key)


def _results(runs: Sequence[Run], workshop: Workshop, pace: Pace) -> Iterator[Result]:
    paths = [workshop.path(run) for run in runs]
    results = {path: workshop.recall(path) for path in paths}
    missing = {
        path: run
        for path, run in reversed(list(zip(paths, runs, strict=True)))
        if not results[path]
    }
    if kept := len(results) - len(missing):
        pace.now(f"Resuming: {kept:,} of {len(results):,} runs are done")
    for number, path in enumerate((path for path in list(results) if path in missing), kept + 1):
        pace.now(f"Run {number:,} of {len(results):,}: {missing[path].describe()}")
        results[path] = workshop.make(missing[path], path)
    return (results[path] or {} for path in paths)
