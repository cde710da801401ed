"""Federated pretraining against the same steps on the pooled notes.

    python benchmarks/pretraining.py FOLDER OUT        # FOLDER holds a.jsonl, b.jsonl, c.jsonl

The limit is against one machine that holds all the notes, and takes a site's steps with a site's
settings. A second pooled run has batches as large as the three sites' together, so it reads as many
chunks as they do. Every encoder is scored on the same validation chunks and masks.
"""

import argparse
import sys
from pathlib import Path

from fedicd.corpus.reading import read_notes
from fedicd.corpus.splits import Splitter
from fedicd.digest import digest
from fedicd.models.encoders.store import find_encoder_files
from fedicd.models.hardware import Hardware
from fedicd.models.training.loop import train_round
from fedicd.models.training.pretraining import Pretraining
from fedicd.settings import Settings
from fedicd.simulation.simulate import simulate

BATCH, VALIDATION = 16, 0.03


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rate", type=float, default=2e-3)
    args = parser.parse_args()
    notes = {site: args.folder / f"{site}.jsonl" for site in "abc"}
    common = {"tune": "full", "learning_rate": args.rate, "local_epochs": 1000}
    federated = common | {"rounds": args.rounds, "local_steps": args.steps, "batch_size": BATCH}
    federated |= {"encoder": args.encoder, "split.validation": VALIDATION, "split.test": 0}
    overrides = [f"{key}={value}" for key, value in federated.items()]
    simulate("pretrain", notes, args.out, overrides=overrides, engine="inprocess", announce=print)

    # The key that `simulate` derives from seed 0.
    splitter = Splitter(digest("split", "0"), VALIDATION, 0)
    placed = [pair for path in notes.values() for pair in splitter.place_all(read_notes(path), {})]
    steps = args.rounds * args.steps
    settings = Settings(stage="pretrain", rounds=1, local_steps=steps, **common)

    def loaded(encoder: str, splits: set[str]) -> Pretraining:
        objective = Pretraining(settings, find_encoder_files(encoder), Hardware.choose())
        objective.load((p for p in placed if p[0] in splits), 0, args.out, lambda *_: None)
        return objective

    def loss(objective: Pretraining) -> float:
        total, tokens = objective.validate(lambda *_: None)
        return total / tokens

    def pooled(batch: int) -> float:
        objective = loaded(args.encoder, {"train", "validation"})
        train_round(
            objective, settings.model_copy(update={"batch_size": batch}), 1, lambda *_: None
        )
        return loss(objective)

    before = loss(loaded(args.encoder, {"validation"}))
    apart = loss(loaded(str(args.out.resolve() / "encoder"), {"validation"}))
    print(f"validation loss: before {before:.3f}, federated {apart:.3f}, {apart / before - 1:+.1%}")
    together = {batch: pooled(batch) for batch in (BATCH, 3 * BATCH)}
    for batch, value in together.items():
        print(f"pooled, batches of {batch}: {value:.3f}; federated is {apart / value - 1:+.1%}")
    if apart > 0.75 * before or apart > 1.05 * together[BATCH]:
        sys.exit("over a limit")


if __name__ == "__main__":
    main()
