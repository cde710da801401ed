"""What clipping each patient costs against a plain gradient, in fedicd and in stock Opacus.

    python benchmarks/dp_cost.py NOTES.jsonl [--encoder NAME] [--patients 16] [--device cuda]

On one CPU thread, with the same notes on both sides. The optimiser's step is the same for both
and is left out. Opacus needs a model of its own layers, and clips notes or chunks and not patients,
so its ratio is against its own model's plain gradient. The noise is timed apart.
On a GPU the time is the clock's, and Opacus and the limit are left out.
"""

import argparse
import itertools
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer

from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import find_encoder_files
from fedicd.models.hardware import Hardware
from fedicd.models.heads.mention.features import FEATURES
from fedicd.models.model import Model
from fedicd.models.training.coding import Coding
from fedicd.models.training.dp_sgd import clipped_sum
from fedicd.models.training.loop import Objective
from fedicd.models.training.noise import SecretRandom
from fedicd.models.training.pretraining import Pretraining
from fedicd.settings import Settings

LIMIT = 1.3
CASES: dict[str, dict[str, str]] = {
    "mention, no encoder": {"encoder": "none"},
    "mention": {},
    "linear": {"head": "linear"},
    "attention": {"head": "attention"},
    "linear, LoRA": {"head": "linear", "tune": "lora"},
    "linear, full": {"head": "linear", "tune": "full"},
    "MLM, LoRA": {"stage": "pretrain", "tune": "lora"},
    "MLM, full": {"stage": "pretrain", "tune": "full"},
}
Work = Callable[[], object]


def now() -> float:
    if not torch.cuda.is_initialized():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def medians(*works: Work) -> list[float]:
    """In turns, so that a busy moment slows them all alike."""
    times: list[list[float]] = [[] for _ in works]
    while len(times[0]) < 6 or (sum(times[0]) < 1 and len(times[0]) < 300):
        for own, work in zip(times, works, strict=True):
            start = now()
            work()
            own.append(now() - start)
    return [statistics.median(own[1:]) for own in times]


def build(
    settings: Settings,
    notes: Sequence[Note],
    codes: list[str],
    encoder: EncoderFiles,
    folder: Path,
    hardware: Hardware,
) -> Objective:
    if settings.pretrains:
        pretraining = Pretraining(settings, encoder, hardware)
        pretraining.load([("train", note) for note in notes], 0, folder, lambda *_: None)
        return pretraining
    labels = LabelSet("full", codes, {}, 5, closed=True, private=True)
    catalogue, cache = Catalogue(builtin_terms(), {}), StateCache(folder, 10**9)
    encoder_files = None if settings.encoder == "none" else encoder
    coding = Coding(Model(settings, labels, catalogue, encoder_files, hardware, cache))
    coding.read(notes, lambda *_: None)
    coding.start(None)
    return coding


def own_costs(objective: Objective) -> list[float]:
    patients, parameters = objective.patients(), objective.parameters().values()
    random, secret = np.random.RandomState(0), SecretRandom()
    items = np.argsort(objective.lengths())
    gradients = [torch.zeros_like(parameter) for parameter in parameters]

    def plain() -> None:
        def backward(part: object) -> torch.Tensor:
            loss = objective.summed_loss(part, random) / divisor
            loss.backward()
            return loss.detach()

        batch, divisor = objective.collate(items, random)
        objective.in_parts(batch, backward)
        for parameter in parameters:
            parameter.grad = None

    return medians(
        plain,
        lambda: clipped_sum(objective, patients, secret.seeds(len(patients)), 1.0),
        lambda: [secret.add_noise(gradient, 1.0) for gradient in gradients],
    )


def opacus_ratio(case: str, objective: Objective, notes: int, codes: int, width: int) -> str:
    nn = torch.nn
    if case == "linear":
        model, inputs = nn.Linear(width, codes), (torch.randn(notes, width),)
    elif case == "mention, no encoder":
        model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 1))
        inputs = (torch.randn(notes, 300, FEATURES),)
    elif isinstance(objective, Pretraining):
        model = objective.transformer.network
        # Opacus fails on a bias that is registered twice, and on one row of positions for a batch.
        model.cls.predictions.bias = None
        batch, _ = objective.collate(np.arange(notes), np.random.RandomState(0))
        positions = torch.arange(batch.ids.shape[1]).expand_as(batch.ids)
        inputs = (batch.ids, batch.mask.long(), torch.zeros_like(batch.ids), positions)
    else:
        return "-"
    hooked = GradSampleModule(model, loss_reduction="sum", strict=False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = DPOptimizer(
        torch.optim.SGD(trained), noise_multiplier=0, max_grad_norm=1, expected_batch_size=notes
    )

    def step(private: bool) -> None:
        hooked.enable_hooks() if private else hooked.disable_hooks()
        output = hooked(*inputs)
        logits = getattr(output, "logits", output)
        nn.functional.softplus(logits).sum().backward()
        if private:
            optimiser.clip_and_accumulate()
        optimiser.zero_grad(set_to_none=True)

    plain, private = medians(lambda: step(False), lambda: step(True))
    return f"{private / plain:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", type=Path)
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--patients", type=int, default=16)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    hardware = Hardware.choose(args.device)
    on_cpu = hardware.device.type == "cpu"
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Full backward hook")
    encoder, every = find_encoder_files(args.encoder), list(read_notes(args.notes))
    codes = sorted({code for note in every for code in note.codes or ()})
    chosen = set(itertools.islice(dict.fromkeys(note.subject for note in every), args.patients))
    notes = [note for note in every if note.subject in chosen]
    print(f"{args.encoder}, {len(chosen)} patients, {len(notes)} notes, {len(codes)} codes\n")
    print("| Trains | Plain, ms | fedicd / plain | Opacus / plain | Noise, ms |")
    print("|---|--:|--:|--:|--:|")
    over = []
    for case in args.cases:
        with TemporaryDirectory() as folder:
            objective = build(
                Settings(**CASES[case]), notes, codes, encoder, Path(folder), hardware
            )
            if objective.transformer:
                objective.transformer.network.train()
            plain, private, noise = own_costs(objective)
            sizes = len(notes), len(codes), encoder.width
            stock = opacus_ratio(case, objective, *sizes) if on_cpu else "-"
        print(
            f"| {case} | {1e3 * plain:.1f} | {private / plain:.2f} | {stock} | {1e3 * noise:.1f} |",
            flush=True,
        )
        over += [case] * (on_cpu and private > LIMIT * plain)
    if over:
        sys.exit(f"over {LIMIT} times a plain gradient: {'; '.join(over)}")


if __name__ == "__main__":
    main()
