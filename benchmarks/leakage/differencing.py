"""What runs before and after an erasure give away, with and without holding patients back.

    python benchmarks/leakage/differencing.py

Three hospitals run the default job on invented notes three times. Before the second run one patient
objects, and before the third another is erased from the export. The attacker holds the three shared
models. She subtracts their counts of patients by code and by stem, trying every word of the notes.

It also counts the patients that holding back costs a large site over a year.
"""

import contextlib
import itertools
import json
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.deploy.jobs import CONFIG, find_job, write_job
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.heads.mention.phrases import PhraseTable, find_phrases
from fedicd.reports.job_report import JobReport
from fedicd.secagg.identity import ThrowawayAuthority
from fedicd.server.run import RunFolder, run_job
from fedicd.simulation.demo import write_synthetic_notes
from fedicd.simulation.inprocess import InProcessTransport
from fedicd.simulation.scratch_sites import ScratchSites
from fedicd.site.differencing.choice import NOTE_BITS, Earlier, choose
from fedicd.site.opt_out import change_list
from fedicd.site.policy import find_policy
from fedicd.site.session import Site
from fedicd.text.words import Readers

MINIMUM = 20


@dataclass(frozen=True)
class Found:
    """Of one kind of count, in the difference between the first two runs."""

    shown: int
    hers_shown: int
    hers: int
    """How many the patient who objected has."""


@dataclass(frozen=True)
class Figures:
    fewest_apart: int
    """The fewest training patients by which two of the runs differ."""
    isolating_pairs: int
    """The pairs of runs whose whole difference is one patient's codes and stems."""
    codes: Found
    stems: Found
    lone_codes: Found
    """The codes whose count fell by just one, and so belong to one of those who left."""


@dataclass(frozen=True)
class _Seen:
    patients: int
    codes: Counter[str]
    stems: Counter[str]


def measure(
    *, protected: bool, patients: tuple[int, int, int] = (220, 160, 120), third_run: bool = True
) -> Figures:
    switched_off = mock.patch("fedicd.site.session.holding_back", lambda job, *_: job)
    with TemporaryDirectory() as scratch, contextlib.nullcontext() if protected else switched_off:
        return _attack(Path(scratch), patients, third_run)


def _attack(folder: Path, patients: tuple[int, int, int], third_run: bool) -> Figures:
    exports = write_synthetic_notes(folder, patients)
    sites = ScratchSites(exports, find_policy("standard"), folder / "state")
    authority = ThrowawayAuthority()
    identities = {name: authority.issue(name) for name in exports}
    sites.create_states(identities, share_cores=False)
    write_job(find_job("icd-head"), ["encoder=none", "rounds=1", "local_epochs=1"], folder / "job")
    name, export = next(iter(exports.items()))
    hospital = sites.site_state(name)
    training = hospital.splitter().coded_notes(read_notes(export), {}, DIAGNOSES)["train"]

    def run(number: int) -> Path:
        members = {
            site: Site(sites.site_state(site), identity, authority.root, f"run-{number}")
            for site, identity in identities.items()
        }
        (out := RunFolder(folder / f"run-{number}")).folder.mkdir()
        transport = InProcessTransport(members)
        run_job(folder / "job" / CONFIG, transport, sites.server_state, out, lambda line: None)
        return out.result

    # The second must not be among those who are held back with the first, or no third run differs.
    subjects = sorted({note.subject for note in training})
    by_key = [subjects[row] for row in np.argsort(hospital.ledger().hashes(subjects))]
    objector, erased = (subject.removeprefix("patient:") for subject in by_key[-2:])
    results = [run(1)]
    change_list(hospital, [objector], [])
    results.append(run(2))
    if third_run:
        rows = export.read_text("utf-8").splitlines(keepends=True)
        export.write_text("".join(r for r in rows if json.loads(r)["patient"] != erased), "utf-8")
        results.append(run(3))
    return _compare(results, training, objector)


def _compare(results: list[Path], training: list[Note], objector: str) -> Figures:
    bundles = [Bundle.from_files(read_bundle_files(r / "model"), str(r)) for r in results]
    readers = Readers(bundles[0].catalogue.languages, bundles[0].catalogue.note_languages)
    guesses: dict[str, int] = {}
    truth: dict[str | None, tuple[set[str], set[str]]] = {}
    for note in training:
        words = readers.read(note.text)
        guesses |= dict(zip(words.stems, find_phrases(words).keys.tolist(), strict=False))
        codes, stems = truth.setdefault(note.patient, (set(), set()))
        codes.update(note.codes or ())
        stems.update(words.stems)

    def seen(result: Path, bundle: Bundle) -> _Seen:
        table = PhraseTable(bundle.tensors["phrases.keys"], bundle.tensors["phrases.counts"])
        counts = table.lookup(np.array(list(guesses.values()), np.uint64)).tolist()
        stems = Counter(dict(zip(guesses, counts, strict=True)))
        return _Seen(
            JobReport.read(result).patients["train"], Counter(bundle.labels.patients), stems
        )

    def isolates(before: _Seen, after: _Seen) -> bool:
        codes, stems = set(before.codes - after.codes), set(before.stems - after.stems)
        return bool(stems) and any(codes <= own[0] and stems <= own[1] for own in truth.values())

    def found(shown: set[str], hers: set[str]) -> Found:
        return Found(len(shown), len(shown & hers), len(hers))

    runs = list(map(seen, results, bundles))
    pairs, (her_codes, her_stems) = list(itertools.combinations(runs, 2)), truth[objector]
    fallen = runs[0].codes - runs[1].codes
    return Figures(
        fewest_apart=min(before.patients - after.patients for before, after in pairs),
        isolating_pairs=sum(itertools.starmap(isolates, pairs)),
        codes=found(set(fallen), her_codes),
        stems=found(set(runs[0].stems - runs[1].stems), her_stems),
        lone_codes=found({code for code, count in fallen.items() if count == 1}, her_codes),
    )


def held_back_after_a_year(jobs: int, objections: int) -> tuple[int, int]:
    """And the patients on offer. A split of 10,000 gains 2,400, evenly between the jobs."""
    random = np.random.default_rng(0)

    def arrivals(count: int) -> np.ndarray:
        return random.integers(2**39, size=count).astype(np.uint64) << np.uint64(NOTE_BITS)

    offered, used = arrivals(10_000), []
    for number in range(jobs + 1):
        if number:
            offered = random.permutation(offered)[objections // jobs :]
            offered = np.concatenate([offered, arrivals(2_400 // jobs)])
        used.append(offered[choose(offered, offered, Earlier(used, used, used), MINIMUM, 5)])
    return len(offered) - len(used[-1]), len(offered)


def main() -> None:
    print("| Holding back | Fewest patients between runs | Pairs that isolate a patient ", end="")
    print("| Codes | Stems | Codes that fell by one |\n|---|--:|--:|---|---|---|")
    off, on = measure(protected=False), measure(protected=True)
    for name, own in (("switched off", off), ("as shipped", on)):
        kinds = (own.codes, own.stems, own.lone_codes)
        cells = " | ".join(f"{k.shown}, with {k.hers_shown} of her {k.hers}" for k in kinds)
        print(f"| {name} | {own.fewest_apart} | {own.isolating_pairs} of 3 | {cells} |")
    print("\n| Further jobs in the year | Objections | Held back by the last |\n|--:|--:|---|")
    for jobs, objections in itertools.product((1, 4, 12), (12, 120)):
        held, offered = held_back_after_a_year(jobs, objections)
        print(f"| {jobs} | {objections} | {held:,} of {offered:,} |")
    if not off.isolating_pairs or on.isolating_pairs or on.fewest_apart < MINIMUM:
        sys.exit("a pair of runs isolated a patient, or the attack failed without the protection")


if __name__ == "__main__":
    main()
