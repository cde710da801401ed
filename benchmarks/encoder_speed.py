"""A frozen encoder on a CPU: how fast it codes, and whether its scores hold in fewer bits.

    python benchmarks/encoder_speed.py speed NOTES [--against 840b9ba] [--run FOLDER]
    python benchmarks/encoder_speed.py scores CORPORA [--corpus NAME] [--head NAME]

speed    NOTES is as for speed.py. Each version trains the default head with the encoder for one
         round on the first notes of each site. Then they code the first notes of d.jsonl by turns,
         on one thread, and the CPU time of one short note is taken off. Last, this version codes
         them on two cores, which needs an idle machine. `--run` keeps the models.
scores   CORPORA has the folders codiesp/, tcga/ and vaers/, each with sites/ and dev-by-site/. One
         model for each head trains on a sample, and codes the same development notes in fp32 and
         in the precision that this processor gets.

It fails if a ratio misses its target, or a score falls by more than 0.01.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from refit import shuffled
from speed import LEAST_FROM_TWO_CORES, REPOSITORY, Version, checked_out

from fedicd import Coder
from fedicd.deploy.jobs import find_job
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.store import find_encoder_files
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.assembly import Assembly
from fedicd.simulation.local_job import LocalJob
from fedicd.site.alone import Alone, own_labels

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LEAST_GAIN, MOST_LOST = 2, 0.01
TRAINING_NOTES, TURNS = 20, 2
# Training, validation and development notes.
SIZES = {"codiesp": (150, 30, 150), "tcga": (150, 30, 100), "vaers": (600, 100, 600)}


def first_lines(source: Path, target: Path, count: int) -> Path:
    with source.open("rb") as lines:
        target.write_bytes(b"".join(itertools.islice(lines, count)))
    return target


def speed(args: argparse.Namespace, scratch: Path) -> bool:
    kept, folder = (args.run or scratch).resolve(), find_encoder_files(args.encoder).folder
    earlier = Version(checked_out(args.against, scratch / "tree"), kept / args.against)
    versions = earlier, Version(REPOSITORY, kept / "now")
    job = ["icd-head", "--engine=inprocess", f"--set=encoder={folder}", "--set=rounds=1"]
    # So few notes are under any other policy's floor.
    job += ["--policy=open-data", "--set=split.test=0"]
    for site, name in ((site, f"{site}.jsonl") for site in "abc"):
        job.append(f"--site={site}={first_lines(args.data / name, scratch / name, TRAINING_NOTES)}")
    for version in versions:
        if not (version.scratch / "run").exists():
            version.run("simulate", *job, "--out", version.scratch / "run")
        # The first start fills the caches.
        version.start()

    notes = first_lines(args.data / "d.jsonl", scratch / "d.jsonl", args.notes)
    # The seconds of each turn and version, in CPU time and on the clock.
    turns = [[(own.start(), own.code(notes)) for own in versions] for _ in range(TURNS)]

    def seconds(version: int, clock: int) -> tuple[float, float]:
        start, whole = (statistics.mean(t[version][n][clock] for t in turns) for n in range(2))
        return start, (whole - start) / args.notes

    (start_before, before), (start_now, now) = seconds(0, 0), seconds(1, 0)
    print(f"start-up: {start_now:.1f} s against {start_before:.1f}")
    print(
        f"coding a note: {1000 * now:.0f} ms against {1000 * before:.0f}, "
        f"{before / now:.2f} times as fast (target {LEAST_GAIN})"
    )
    start, alone = seconds(1, 1)
    gain = alone * args.notes / (versions[1].code(notes, threads=2)[1] - start)
    print(f"two cores: {gain:.2f} times as many notes a second (target {LEAST_FROM_TWO_CORES})")
    return before / now >= LEAST_GAIN and gain >= LEAST_FROM_TWO_CORES


def scores(args: argparse.Namespace, scratch: Path) -> bool:
    files, cache = find_encoder_files(args.encoder), StateCache(args.run or scratch, 10**10)
    auto, lost = Hardware.choose("cpu"), 0.0
    alone = Alone(Assembly(files, auto, cache), lambda *_: None)
    print("| Corpus | Head | Precision | Micro-F1 | MAP |\n|---|---|---|---|---|")
    for corpus, head in itertools.product(args.corpus or SIZES, args.head or ["mention"]):
        train, validation, held = SIZES[corpus]
        notes = shuffled(args.data / corpus / "sites", train + validation)
        notes = [replace(note, evidence=()) for note in notes]
        dev = shuffled(args.data / corpus / "dev-by-site", held)
        options = [f"encoder={files.folder}", f"head={head}", "rounds=5"]
        if corpus == "vaers":
            titles = args.data / "vaers/titles.tsv"
            options += ["labels.system=icd10who"]
            options += [f"labels.descriptions={titles}"] * (head in ("mention", "attention"))
        job = LocalJob.write(find_job("icd-head"), options, scratch / f"{corpus}-{head}").job
        labels = own_labels(job, notes[:train])
        trained = alone.train_head(job, labels, notes[:train], notes[train:])
        bundle, found = trained.model.to_bundle(trained.decision, UNBOUNDED), []
        for hardware in (Hardware.choose("cpu", "fp32"), auto):
            model = Model.from_bundle(bundle, files, hardware, cache)
            card = Coder(model, bundle.decision).evaluate(dev)
            found.append(own := (card["micro_f1"], card["map"]))
            precision = model.encoder.narrow_precision or "fp32"
            print(f"| {corpus} | {head} | {precision} | {own[0]:.4f} | {own[1]:.4f} |", flush=True)
        lost = max(lost, *(exact - narrow for exact, narrow in zip(*found, strict=True)))
    return lost <= MOST_LOST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "scores"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--against", default="840b9ba")
    parser.add_argument("--notes", type=int, default=100)
    parser.add_argument("--corpus", action="append", choices=SIZES)
    parser.add_argument("--head", action="append")
    parser.add_argument("--run", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if not (speed if args.what == "speed" else scores)(args, Path(name)):
            sys.exit("a target is missed")


if __name__ == "__main__":
    main()
