"""Four ways of reading a patient off a job's outputs, each without its protection and with it.

    python -m benchmarks.leakage_audit [--encoder NAME]

The notes are invented, and the policy is `standard`. Each module of `leakage/` describes its
attack, and switches the protection off by a patch. It fails unless each attack works without the
protection and fails with it.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.leakage import differencing, names, probing, surnames

PATIENTS = (110, 80, 60)
GUESSES = 600


def both(title: str, attack: Any, **options: Any) -> list[dict[str, Any]]:
    found = []
    for protected in (False, True):
        with TemporaryDirectory() as folder:
            found.append(attack(Path(folder), protected=protected, **options))
    for figure in found[0]:
        print(f"| {title} | {figure} | {found[0][figure]} | {found[1][figure]} |", flush=True)
    return found


def differences(_: Path, *, protected: bool) -> dict[str, Any]:
    found = differencing.measure(protected=protected, patients=PATIENTS)
    return {"pairs of runs that isolate a patient": found.isolating_pairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    encoder = parser.parse_args().encoder
    print("| Attack | Figure | Unprotected | Protected |\n|---|---|--:|--:|")
    held = []

    settings = [f"encoder={encoder}", "rounds=5"]
    off, on = both("Names", names.measure, patients=PATIENTS, settings=settings)
    held.append(names.shows_a_name(off) and not names.shows_a_name(on))

    pretraining = {"encoder": encoder, "guesses": GUESSES, "settings": ["rounds=3"]}
    off, on = both("Surnames", surnames.measure, patients=PATIENTS, **pretraining)
    held.append(off["AUC"] > 0.8 and on["AUC"] <= 0.6)

    off, on = both("Probing", probing.measure, encoder=encoder)
    held.append(all(off.values()) and not any(on.values()))

    off, on = both("Differencing", differences)
    held.append(all(off.values()) and not any(on.values()))
    if not all(held):
        sys.exit("an attack worked with its protection, or failed without it")


if __name__ == "__main__":
    main()
