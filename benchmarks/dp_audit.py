"""An attack on whole DP jobs with planted patients, and the ε that its success proves.

    python benchmarks/dp_audit.py [--canaries 1000] [--epsilon 1 4]

Each canary has a code of their own, and joins the larger of two sites on the toss of a coin. The
attacker reads that code's score off the trained model, and guesses for the fifth of canaries who
score highest and the fifth who score lowest. Steinke, Nasr and Jagielski (2023), corollary 5.4,
turns the right guesses into a lower bound on ε, at 95% confidence.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from scipy import special, stats

from fedicd.icd.catalogue import builtin_terms
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.noise import SecretRandom
from fedicd.simulation.simulate import simulate

DELTA, CONFIDENCE = 1e-6, 0.95
ENCODER = "google/bert_uncased_L-2_H-128_A-2"


def lower_bound(canaries: int, guesses: int, right: int) -> float:
    def plausible(epsilon: float) -> bool:
        fewer = np.arange(canaries + 1)
        tails = stats.binom.sf(right - fewer - 1, guesses, special.expit(epsilon))
        slack = 2 * canaries * DELTA * ((tails[1:] - tails[0]) / fewer[1:]).max()
        return bool(tails[0] + slack > 1 - CONFIDENCE)

    return next(float(e) for e in np.arange(0, 20, 0.01) if plausible(e + 0.01))


def attack(folder: Path, canaries: int, epsilon: float) -> tuple[int, int]:
    random, terms = np.random.default_rng(), builtin_terms()
    codes = sorted(code for code in terms if len(code) == 3)[: canaries + 1]
    common, own = codes[0], codes[1:]
    member = random.random(canaries) < 0.5
    rows: dict[str, list[tuple[str, str]]] = {
        site: [(common, "train")] * 90 + [(common, "validation")] * 10 for site in "ab"
    }
    rows["a"] += [(code, "train") for code, inside in zip(own, member, strict=True) if inside]
    for site, patients in rows.items():
        notes = (
            {"id": n, "patient": n, "text": terms[code][0], "codes": [code], "split": split}
            for n, (code, split) in enumerate(patients)
        )
        (folder / site).write_text("".join(json.dumps(note) + "\n" for note in notes))
    (folder / "codes").write_text("\n".join(codes))

    settings = {"head": "linear", "encoder": ENCODER, "labels.list": folder / "codes"}
    settings |= {"dp.epsilon": epsilon, "rounds": 5, "local_epochs": 4, "learning_rate": 0.01}
    simulate(
        "icd-head-dp",
        {site: folder / site for site in rows},
        folder / "run",
        policy="two-site-dp",
        overrides=[f"{key}={value}" for key, value in settings.items()],
        engine="inprocess",
        cache=folder / "cache",
    )
    saved = folder / "run" / "model"
    bundle = Bundle.from_files(read_bundle_files(saved), str(saved))
    model = Model.from_bundle(bundle, bundle.own_encoder(saved), Hardware.choose("cpu"))
    scores = [model.logits(model.head.example(terms[c][0]))[n] for n, c in enumerate(own, 1)]
    ranked, each = member[np.argsort(scores)], canaries // 5
    return 2 * each, int((~ranked[:each]).sum() + ranked[-each:].sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--canaries", type=int, default=1000)
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1, 4, 8])
    args = parser.parse_args()
    print("| Claimed ε | Noise | Right guesses | Lower bound on ε |\n|--:|---|--:|--:|")
    failed = False
    for claimed, noisy in [*((e, True) for e in args.epsilon), (min(args.epsilon), False)]:
        silenced = mock.patch.object(SecretRandom, "add_noise")
        with TemporaryDirectory() as folder, contextlib.nullcontext() if noisy else silenced:
            guesses, right = attack(Path(folder), args.canaries, claimed)
        bound = lower_bound(args.canaries, guesses, right)
        noise = "as shipped" if noisy else "removed"
        print(f"| {claimed:g} | {noise} | {right} of {guesses} | {bound:.2f} |", flush=True)
        failed |= (bound <= claimed) != noisy
    if failed:
        sys.exit("the audit passed a claim, or missed the run without noise")


if __name__ == "__main__":
    main()
