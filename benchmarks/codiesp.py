"""Quality, time and the cost of masking on CodiEsp, as three hospitals over real NVFlare.

    python benchmarks/codiesp.py FOLDER OUT [--policy standard] [--no-titles] [--set KEY=VALUE]
    python benchmarks/codiesp.py FOLDER OUT --job icd-head-dp --policy dp --list --set dp.epsilon=8

FOLDER holds sites/{a,b,c}.jsonl, dev.jsonl, code-descriptions.tsv and score.py, a scorer that
is independent of fedicd. With an encoder, its cache starts empty, so the time includes every note.
It fails if the run takes more than 15 minutes.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from fedicd.corpus.reading import read_notes
from fedicd.files import write_file

FEDICD = Path(sys.executable).with_name("fedicd")
MOST_SECONDS = 15 * 60


def output_of(*command: object) -> dict[str, float]:
    done = subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--job", default="icd-head")
    parser.add_argument("--policy", default="open-data")
    parser.add_argument("--engine", default="provisioned")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--no-titles", action="store_true")
    parser.add_argument("--list", action="store_true", help="the sites' codes as `labels.list`")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    data, run = args.folder, args.out / "run"

    settings = ["labels.level=full", "split.test=0", *args.set]
    if not args.no_titles:
        settings.append(f"labels.descriptions={data / 'code-descriptions.tsv'}")
    if args.list:
        notes = (note for site in "abc" for note in read_notes(data / "sites" / f"{site}.jsonl"))
        codes = sorted({code for note in notes for code in note.codes or ()})
        write_file(args.out / "codes.txt", "\n".join(codes))
        settings.append(f"labels.list={args.out / 'codes.txt'}")
    command = [FEDICD, "simulate", args.job, "--out", run, "--policy", args.policy]
    command += ["--engine", args.engine, "--cache", args.cache or args.out / "cache"]
    command += [f"--site={site}={data / 'sites' / site}.jsonl" for site in "abc"]
    start = time.monotonic()
    subprocess.run([*command, *(f"--set={setting}" for setting in settings)], check=True)
    seconds = time.monotonic() - start

    masking = json.loads((run / "metrics.json").read_text())["seconds"]["server_unmasking"]
    for path in run.glob("sites/*/metrics.json"):
        masking += json.loads(path.read_text())["seconds"]["masking"]
    dev, predictions = data / "dev.jsonl", args.out / "dev-predictions.jsonl"
    predict = [FEDICD, "predict", run / "model", dev, "--out", predictions, "--top", "1000"]
    subprocess.run(predict, check=True)
    scorer = output_of(sys.executable, data / "score.py", dev, predictions)
    own = output_of(FEDICD, "evaluate", run / "model", dev)

    print(f"run: {seconds:.0f} s, {seconds / MOST_SECONDS:.2f} of the limit")
    print(f"masking and unmasking, all parties: {masking:.1f} CPU s, {masking / seconds:.1%}")
    for name in ("micro_f1", "map"):
        print(f"{name}: scorer {scorer[name]}, fedicd evaluate {own[name]}")
    if any(abs(scorer[name] - own[name]) > 1e-4 for name in ("micro_f1", "map")):
        sys.exit("fedicd evaluate and the scorer disagree")
    if seconds > MOST_SECONDS:
        sys.exit("the run took longer than the limit")


if __name__ == "__main__":
    main()
