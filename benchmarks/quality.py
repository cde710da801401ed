"""Coding quality on CodiEsp as three hospitals, what each part adds, and what more notes add.

    python benchmarks/quality.py FOLDER OUT [--tables targets parts growth] [--set KEY=VALUE]

FOLDER is as for codiesp.py, with sites-with-evidence/ as well. Every run is a federation in one
process, with the real secure sum, the default settings and `split.test=0`, and score.py scores it
on dev.jsonl. OUT keeps each finished run's scores, so the command goes on where it stopped.

targets  The three settings, each the mean of three seeds. It fails if one is under its target.
parts    One part left out at a time, in training and prediction alike. One seed.
growth   Each head, from the first fifth, half or all of each site's notes. One seed.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from fedicd import Coder
from fedicd.corpus.reading import read_notes
from fedicd.digest import digest
from fedicd.files import write_file
from fedicd.languages.rules import builtin_rules
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.encoders.cache import StateCache
from fedicd.models.hardware import Hardware
from fedicd.models.heads.mention.features import WIDTHS, Candidates, Featuriser
from fedicd.models.model import Model
from fedicd.settings import DEFAULT_ENCODER
from fedicd.simulation.simulate import simulate

SEEDS = 3
METRICS = ("micro_f1", "map")


@dataclass(frozen=True)
class Run:
    sites: str
    policy: str
    titles: bool
    settings: tuple[str, ...] = ()
    without: str = "Nothing"
    share: float = 1.0

    def setting(self, *more: str) -> "Run":
        return replace(self, settings=(*self.settings, *more))


TARGETS = {
    Run("sites-with-evidence", "open-data", titles=True): (0.72, 0.68),
    Run("sites", "open-data", titles=True): (0.65, 0.62),
    Run("sites", "standard", titles=False): (0.59, 0.54),
}
Patch = contextlib.AbstractContextManager[Any]


def without_features(part: str) -> Patch:
    candidates, columns = Featuriser.candidates, np.repeat(list(WIDTHS), list(WIDTHS.values()))

    def blanked(*given: Any, **named: Any) -> Candidates:
        found = candidates(*given, **named)
        found.features[:, columns == part] = 0
        return found

    return mock.patch.object(Featuriser, "candidates", blanked)


def without_synonyms() -> Patch:
    def bare(name: str) -> dict[str, Any]:
        return builtin_rules(name) | {"synonyms": [], "abbreviations": {}}

    return mock.patch("fedicd.icd.catalogue.builtin_rules", bare)


def without_terms() -> Patch:
    return mock.patch("fedicd.icd.catalogue.builtin_wordings", return_value={})


@contextlib.contextmanager
def without_either() -> Iterator[None]:
    with without_terms(), without_synonyms():
        yield


PARTS: dict[str, Callable[[], Patch]] = {
    "Nothing": contextlib.nullcontext,
    "The Spanish terms": without_terms,
    "The terms, synonyms and abbreviations": without_either,
    "Counts of mentions, marked or inferred": lambda: mock.patch.object(
        Featuriser, "mark", return_value=[]
    ),
    "Rivals for the same words": lambda: without_features("rivals"),
    "How common the matched words are": lambda: without_features("words"),
    "Cues": lambda: without_features("cues"),
}


@dataclass(frozen=True)
class Bench:
    data: Path
    out: Path
    cache: Path
    settings: tuple[str, ...]

    def scores(self, run: Run) -> list[float]:
        run = replace(run, settings=(*self.settings, *run.settings))
        kept = self.out / f"{digest(repr(run)).hex()[:12]}.json"
        if not kept.exists():
            with tempfile.TemporaryDirectory() as scratch, PARTS[run.without]():
                self._train(run, Path(scratch))
                write_file(kept, json.dumps(vars(run) | self._score(Path(scratch))))
        return [json.loads(kept.read_text())[name] for name in METRICS]

    def _train(self, run: Run, scratch: Path) -> None:
        notes = {site: scratch / f"{site}.jsonl" for site in "abc"}
        for path in notes.values():
            lines = (self.data / run.sites / path.name).read_bytes().splitlines()
            write_file(path, b"\n".join(lines[: round(run.share * len(lines))]))
        titles = [f"labels.descriptions={self.data / 'code-descriptions.tsv'}"] * run.titles
        simulate(
            "icd-head",
            notes,
            scratch / "run",
            policy=run.policy,
            overrides=["split.test=0", *titles, *run.settings],
            engine="inprocess",
            cache=self.cache,
        )

    def _score(self, scratch: Path) -> dict[str, float]:
        """As `fedicd predict` does, but with the encoder's states cached."""
        folder, dev = scratch / "run" / "model", self.data / "dev.jsonl"
        bundle = Bundle.from_files(read_bundle_files(folder), str(folder))
        cache = StateCache(self.cache, 10**10)
        model = Model.from_bundle(bundle, bundle.own_encoder(folder), Hardware.choose(), cache)
        coder, lines = Coder(model, bundle.decision), []
        for note in read_notes(dev):
            (found,) = coder.predict([note.text], top=1000)
            codes = [{"code": each.code, "suggested": each.suggested} for each in found]
            lines.append(json.dumps({"id": note.id, "codes": codes}))
        write_file(scratch / "predictions.jsonl", "\n".join(lines))
        scorer = [sys.executable, self.data / "score.py", dev, scratch / "predictions.jsonl"]
        return json.loads(subprocess.run(scorer, check=True, stdout=subprocess.PIPE).stdout)


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def both(scores: list[float]) -> str:
    return ", ".join(f"{score:.3f}" for score in scores)


def targets(bench: Bench) -> bool:
    show("Training data", "Policy", "Titles file", "Micro-F1", "MAP", "Targets")
    met = True
    for run, least in TARGETS.items():
        found = np.array([bench.scores(run.setting(f"seed={seed}")) for seed in range(SEEDS)])
        cells = [f"{own.mean():.3f} ± {own.std(ddof=1):.3f}" for own in found.T]
        show(run.sites, run.policy, "yes" if run.titles else "no", *cells, least)
        met &= bool((found.mean(axis=0) >= least).all())
    return met


def parts(bench: Bench) -> bool:
    runs = [run.setting("seed=0") for run in TARGETS]
    show("Left out: micro-F1, MAP", *(f"{run.sites}, {run.policy}" for run in runs))
    for part in PARTS:
        show(part, *(both(bench.scores(replace(run, without=part))) for run in runs))
    return True


def growth(bench: Bench) -> bool:
    _, run, _ = (run.setting("seed=0") for run in TARGETS)
    show("Head: micro-F1, MAP", "100 notes", "250 notes", "500 notes")
    for change in (
        (),
        (f"encoder={DEFAULT_ENCODER}",),
        ("head=attention",),
        ("head=linear",),
        ("head=mlp",),
    ):
        runs = (replace(run.setting(*change), share=share) for share in (0.2, 0.5, 1.0))
        show(" ".join(change) or "the default", *(both(bench.scores(run)) for run in runs))
    return True


def main() -> None:
    tables = {table.__name__: table for table in (targets, parts, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", nargs="+", choices=tables, default=["targets", "parts"])
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.folder, args.out, args.cache or args.out / "cache", tuple(args.set))
    met = [tables[name](bench) for name in args.tables]
    if not all(met):
        sys.exit("a score is under its target")


if __name__ == "__main__":
    main()
