"""One real round of full pretraining: is the average right, and what does the server hold?

    python benchmarks/large_round.py                      # multilingual BERT, 3 sites
    python benchmarks/large_round.py --encoder google/bert_uncased_L-2_H-128_A-2 --sites 3 10

Training is repeatable, so the plain average comes from repeating each site's steps afterwards. The
sites have the `open-data` policy, under which they train on every word, as that repeat does.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from watching import peak_memory, write_notes

from fedicd.corpus.reading import read_notes
from fedicd.models.encoders.store import find_encoder_files
from fedicd.models.hardware import Hardware, limit_threads
from fedicd.models.training.loop import train_round
from fedicd.models.training.pretraining import Pretraining
from fedicd.models.training.weights import Weights
from fedicd.secagg.masks import available_cores
from fedicd.settings import Settings
from fedicd.simulation.simulate import simulate

ROUND = {"tune": "full", "rounds": 1, "local_steps": 2, "batch_size": 2}


def largest_error(encoder: str, notes: dict[str, Path], run: Path) -> tuple[float, float]:
    """Between the run's encoder and the float64 average, and the largest step in that average."""
    limit_threads(max(1, available_cores() // len(notes)))
    settings = Settings(stage="pretrain", **ROUND)
    objective = Pretraining(settings, find_encoder_files(encoder), Hardware.choose("cpu"))
    weights = Weights(objective.parameters())
    training = [[n for n in read_notes(path) if n.split == "train"] for path in notes.values()]
    average = {name: np.zeros(tuple(p.shape)) for name, p in objective.parameters().items()}
    for own in training:
        objective.load([("train", note) for note in own], len(own), run, lambda *_: None)
        objective.optimiser = None
        train_round(objective, settings, 1, lambda *_: None)
        for name, moved in weights.movement().items():
            average[name] += len(own) / sum(map(len, training)) * moved.astype(np.float64)
        weights.move_to(np.zeros(weights.size, np.float32))
    result = load_file(run / "encoder" / "model.safetensors")
    error = max(
        np.abs(result[name] - (start.detach().numpy() + average[name])).max()
        for name, start in objective.parameters().items()
    )
    return error, max(np.abs(step).max() for step in average.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="google-bert/bert-base-multilingual-cased")
    parser.add_argument("--sites", type=int, nargs="+", default=[3])
    args = parser.parse_args()
    server_peaks, failed = [], False
    for sites in args.sites:
        with tempfile.TemporaryDirectory() as folder:
            notes = {
                f"s{n}": write_notes(Path(folder, f"{n}.jsonl"), 20 + 3 * n, 0, 100, n)
                for n in range(sites)
            }
            run = Path(folder, "run")
            overrides = [
                f"{key}={value}" for key, value in (ROUND | {"encoder": args.encoder}).items()
            ]
            with peak_memory() as peaks:
                simulate(
                    "pretrain", notes, run, policy="open-data", overrides=overrides, announce=print
                )
            payload = (run / "encoder" / "model.safetensors").stat().st_size / 1e9
            limit = 4 * payload + 0.5
            print(f"{sites} sites, payload {payload:.3f} GB: server peak {peaks['server']:.2f} GB")
            print(f"  4 payloads + 0.5 GB is {limit:.2f} GB; largest site {peaks['site']:.2f} GB")
            error, step = largest_error(args.encoder, notes, run)
            print(
                f"  largest difference from the plain average {error:.1e}, of steps to {step:.1e}"
            )
        server_peaks.append(peaks["server"])
        failed |= error > 1e-6 or (len(args.sites) == 1 and peaks["server"] > limit)
    if len(server_peaks) > 1:
        print(f"server peak, most sites against fewest: {server_peaks[-1] / server_peaks[0]:.2f}")
    if failed or server_peaks[-1] > 1.2 * server_peaks[0]:
        sys.exit("over a limit")


if __name__ == "__main__":
    main()
