"""Whether each hospital gets a better model than it could train alone, and what more notes add.

    python benchmarks/own_models.py CORPORA OUT [--tables targets curve] [--corpora NAME ...]

CORPORA has the folders codiesp/, vaers/ and tcga/, each with sites/ and dev-by-site/. Every run is
a federation of three sites in one process, under `standard`, with the default settings and
`split.test=0`. Each development note is scored by its own hospital's model. OUT keeps each finished
run's scores, so the command goes on where it stopped.

targets  The shared model, the own models, and each site alone. It fails if a target is missed.
curve    The shared and the own models, from the first lines of each of VAERS's sites, beside
         CORPORA/baseline.py on the same notes pooled. It fails if the baseline is ever ahead.
"""

import argparse
import gzip
import itertools
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedicd import Coder
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.digest import digest
from fedicd.files import write_file
from fedicd.models.hardware import Hardware
from fedicd.simulation.one_hospital import train_alone
from fedicd.simulation.simulate import simulate

SITES = "abc"
CURVE = (167, 500, 1667, 5000, None)
Counts = dict[str, list[float]]
"""For each site: right suggestions, errors, notes, summed average precision, then by tenth of the
score the sum of the scores less the right codes, and last how many scores those are."""


@dataclass(frozen=True)
class Run:
    corpus: str
    lines: int | None = None
    seed: int = 0
    settings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    run: Run
    seeds: int
    own: float
    shared: float
    least_gain: float
    mean_gain: float = -1


TARGETS = [
    Target(Run("codiesp"), 3, own=0.70, shared=0.665, least_gain=0, mean_gain=0.015),
    Target(Run("vaers", 5000), 1, own=0.655, shared=0.63, least_gain=0.03),
    Target(Run("tcga"), 3, own=0.835, shared=0, least_gain=-0.005),
]
MOST_CALIBRATION_ERROR = 0.03


def first_lines(path: Path, count: int | None = None) -> bytes:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
        return b"".join(itertools.islice(lines, count))


def tally(model: Path, dev: Source) -> list[float]:
    """By this script's own arithmetic, from what a user of `Coder` sees."""
    coder, totals, gaps = Coder.load(model, "cpu"), np.zeros(4), np.zeros(11)
    for note in read_notes(dev):
        (found,), gold = coder.predict([note.text], top=100), set(note.codes or ())
        hits = np.array([each.code in gold for each in found])
        suggested = np.array([each.suggested for each in found])
        ranks, right = np.flatnonzero(hits) + 1, (hits & suggested).sum()
        precision = (np.arange(1, len(ranks) + 1) / ranks).sum() / max(len(gold), 1)
        totals += [right, suggested.sum() + len(gold) - 2 * right, 1, precision]
        for each, hit in zip(found, hits, strict=True):
            if each.score >= 0.05:
                gaps[[min(int(10 * each.score), 9), 10]] += [each.score - hit, 1]
    return [*totals, *gaps]


@dataclass(frozen=True)
class Bench:
    corpora: Path
    out: Path

    def counts(self, run: Run, arm: str) -> dict[str, Any]:
        """`arm` is `federated`, which gives `shared` and `own`, `alone` or `baseline`."""
        kept = self.out / f"{run.corpus}-{digest(repr(run), arm).hex()[:12]}.json"
        if not kept.exists():
            with tempfile.TemporaryDirectory() as scratch:
                write_file(kept, json.dumps(self._measure(run, arm, Path(scratch))))
        return json.loads(kept.read_text())

    def _measure(self, run: Run, arm: str, scratch: Path) -> dict[str, Any]:
        folder, system = self.corpora / run.corpus, "icd10cm"
        settings = ["split.test=0", f"seed={run.seed}", *run.settings]
        if (titles := folder / "titles.tsv").exists():
            system = "icd10who"
            settings += [f"labels.system={system}", f"labels.descriptions={titles}"]
        notes, dev = {}, {}
        for site in SITES:
            (path,), (held,) = (folder.glob(f"{s}/{site}.jsonl*") for s in ("sites", "dev-by-site"))
            write_file(scratch / f"{site}.jsonl", first_lines(path, run.lines))
            notes[site] = Source(notes=scratch / f"{site}.jsonl", system=system)
            dev[site] = Source(notes=held, system=system)
        if arm == "baseline":
            held = scratch / "dev.jsonl"
            write_file(held, b"".join(first_lines(source.notes) for source in dev.values()))
            files = [self.corpora / "baseline.py", held, *(each.notes for each in notes.values())]
            return json.loads(subprocess.check_output([sys.executable, *files]))
        if arm == "alone":
            for site in SITES:
                train_alone(
                    notes[site], scratch / site, settings, Hardware.choose(), lambda _: None
                )
            return {"alone": {site: tally(scratch / site, dev[site]) for site in SITES}}
        out = scratch / "run"
        simulate("icd-head", notes, out, overrides=settings, engine="inprocess", cache=self.out)
        return {
            "shared": {site: tally(out, dev[site]) for site in SITES},
            "own": {site: tally(out / "sites" / site, dev[site]) for site in SITES},
        }


def f1(*counts: list[float]) -> float:
    right, errors = np.sum(counts, axis=0)[:2]
    return float(2 * right / (2 * right + errors))


def scores(by_site: Counts) -> list[float]:
    """Micro-F1, MAP, the calibration error of scores from 0.05, and each site's micro-F1."""
    total = np.sum(list(by_site.values()), axis=0)
    overall = [f1(*by_site.values()), total[3] / total[2], abs(total[4:14]).sum() / total[14]]
    return [*overall, *map(f1, by_site.values())]


def show(*cells: object) -> None:
    shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def targets(bench: Bench, args: argparse.Namespace) -> bool:
    show("Corpus", "Model", "Micro-F1", "MAP", "Calibration error", *SITES)
    met = True
    for target in (target for target in TARGETS if target.run.corpus in args.corpora):
        base = replace(target.run, settings=tuple(args.set))
        runs = [replace(base, seed=seed) for seed in range(min(target.seeds, args.seeds))]
        found = [bench.counts(run, "federated") | bench.counts(run, "alone") for run in runs]
        means = {model: np.mean([scores(each[model]) for each in found], 0) for model in found[0]}
        for model, own in means.items():
            show(base.corpus, model, *own)
        gains = (means["own"] - means["alone"])[3:]
        met &= bool(
            means["own"][0] >= target.own
            and means["own"][2] <= MOST_CALIBRATION_ERROR
            and means["shared"][0] >= target.shared
            and gains.min() > target.least_gain
            and gains.mean() >= target.mean_gain
        )
    return met


def curve(bench: Bench, args: argparse.Namespace) -> bool:
    show("Notes a site", "Baseline: micro-F1", "MAP", "Shared", "MAP", "Own", "MAP")
    met = True
    for lines in args.lines or CURVE:
        found = bench.counts(Run("vaers", lines, settings=tuple(args.set)), "federated")
        baseline = bench.counts(Run("vaers", lines), "baseline")
        shared, own = scores(found["shared"]), scores(found["own"])
        show(lines or "all", baseline["micro_f1"], baseline["map"], *shared[:2], *own[:2])
        met &= own[0] > baseline["micro_f1"]
    return met


def main() -> None:
    tables = {table.__name__: table for table in (targets, curve)}
    names = [target.run.corpus for target in TARGETS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", nargs="+", choices=tables, default=["targets"])
    parser.add_argument("--corpora", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=3, help="At most so many.")
    parser.add_argument("--lines", nargs="+", type=int, help="The curve's notes a site.")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    met = [tables[name](Bench(args.folder, args.out), args) for name in args.tables]
    if not all(met):
        sys.exit("a score is under its target")


if __name__ == "__main__":
    main()
