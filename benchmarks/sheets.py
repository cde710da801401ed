"""Sheets on discharge reports, and procedures on CodiEsp.

    python benchmarks/sheets.py CORPORA OUT [--tables sheets procedures] [--reports FILE ...]

CORPORA has codiesp/, with sites/, dev-by-site/ and with-procedures/, and discharge/reports.jsonl.
Each has its own score.py, which does the scoring. Every run is a federation of three sites in one
process, with the default settings and `split.test=0`. OUT keeps the models, so a second run only
predicts. It fails if a target is missed.

sheets      The shared model under `standard`, trained on case reports that name no principal.
procedures  The shared model with spans under `open-data`, and each hospital's own model without
            spans under `standard`. Both get the table of ICD-10-PCS, unless --no-table is given.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from fedicd import Coder
from fedicd.corpus.notes import Note
from fedicd.corpus.source import Source
from fedicd.files import write_file
from fedicd.filing.rules import exclude_each_other
from fedicd.reports.suggestions.lines import render
from fedicd.simulation.simulate import simulate

SITES = "abc"
# Model-written and model-labelled. Score them, and never mend a rule to fit one.
HELD_OUT = Path(__file__).with_name("discharge_reports.jsonl")
Rows = list[dict[str, Any]]


def rows_of(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def trained(out: Path, sites: dict[str, Rows], policy: str, settings: list[str]) -> Path:
    if not out.exists():
        notes = {}
        for name, rows in sites.items():
            path = out.with_name(f"{out.name}-{name}.jsonl")
            write_file(path, "".join(json.dumps(row) + "\n" for row in rows))
            notes[name] = Source(notes=path)
        overrides = ["split.test=0", *settings]
        simulate("icd-head", notes, out, policy=policy, overrides=overrides, engine="inprocess")
    return out


def predicted(model: Path, rows: Rows) -> str:
    coder, notes = Coder.load(model, "cpu"), [Note(row["id"], row["text"]) for row in rows]
    return "".join(render(zip(notes, coder.predictions([n.text for n in notes], 100), strict=True)))


def scored(scorer: Path, gold: Path, lines: str, out: Path, *flags: str) -> dict[str, float]:
    write_file(out, lines)
    return json.loads(subprocess.check_output([sys.executable, scorer, gold, out, *flags]))


def sheets(corpora: Path, out: Path, reports: list[Path]) -> bool:
    sites = {name: rows_of(corpora / "codiesp" / "sites" / f"{name}.jsonl") for name in SITES}
    model, met = trained(out / "sheets", sites, "standard", []) / "model", True
    print(
        "| File | Precision | Recall | Micro-F1 | Principal | Not billable | Excludes1 | Denied |"
    )
    for path in reports:
        lines = predicted(model, rows_of(path))
        found = scored(corpora / "discharge" / "score.py", path, lines, out / "sheets.jsonl")
        filed = (json.loads(line)["sheet"]["diagnoses"] for line in lines.splitlines())
        pairs = sum(exclude_each_other(*p) for own in filed for p in itertools.combinations(own, 2))
        *figures, denied = found.values()
        print("| " + " | ".join(map(str, [path.name, *figures, pairs, denied])) + " |")
        met &= found["micro_f1"] >= 0.58 and found["principal"] >= 0.6 and denied <= 0.02
        met &= not (found["not_billable"] or pairs)
    return met


def procedures(corpora: Path, out: Path, *, table: bool) -> bool:
    folder = corpora / "codiesp"
    own = folder / "with-procedures"
    settings = [f"labels.procedure_descriptions={next(own.glob('icd10pcs*'))}"] if table else []
    sites, dev = {n: rows_of(own / f"{n}.jsonl") for n in SITES}, rows_of(own / "dev.jsonl")

    def show(name: str, lines: str) -> dict[str, float]:
        place = out / "procedures.jsonl"
        found, codes = (
            scored(folder / "score.py", own / "dev.jsonl", lines, place, "--field", field)
            for field in ("procedures", "codes")
        )
        print("| " + " | ".join(map(str, [name, *found.values(), codes["micro_f1"]])) + " |")
        return found

    print("| Model | Precision | Recall | Micro-F1 | MAP | Diagnoses: micro-F1 |")
    run = trained(out / f"spans-{table}", sites, "open-data", settings)
    shared = show("Shared, spans, open-data", predicted(run / "model", dev))
    plain = {name: [row | {"evidence": []} for row in rows] for name, rows in sites.items()}
    run, lines = trained(out / f"plain-{table}", plain, "standard", settings), ""
    for name in SITES:
        ids = {row["id"] for row in rows_of(folder / "dev-by-site" / f"{name}.jsonl")}
        lines += predicted(run / "sites" / name / "model", [r for r in dev if r["id"] in ids])
    owned = show("Own, no spans, standard", lines)
    return shared["micro_f1"] >= 0.55 and shared["map"] >= 0.58 and owned["micro_f1"] >= 0.48


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", nargs="+", default=["sheets", "procedures"])
    parser.add_argument("--reports", nargs="+", type=Path)
    parser.add_argument("--no-table", action="store_true")
    given = parser.parse_args()
    met = True
    if "sheets" in given.tables:
        reports = given.reports or [given.corpora / "discharge" / "reports.jsonl", HELD_OUT]
        met &= sheets(given.corpora, given.out, reports)
    if "procedures" in given.tables:
        met &= procedures(given.corpora, given.out, table=not given.no_table)
    if not met:
        sys.exit("a score is under its target")


if __name__ == "__main__":
    main()
