"""`fedicd data`: checking and converting a hospital's exports, on its own machine."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from fedicd.cli.source_flags import Flags, NotesPath, source_of, with_source_flags
from fedicd.cli.terminal import new_app, say, warn, with_progress
from fedicd.corpus.findings import Findings, Tally
from fedicd.corpus.language import language_of
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import SOURCE_SUFFIXES, Source
from fedicd.corpus.splits import Splitter
from fedicd.corpus.survey import Survey
from fedicd.corpus.writing import write_notes
from fedicd.errors import InputError
from fedicd.files import atomic_folder, write_file
from fedicd.icd.catalogue import is_builtin
from fedicd.icd.code_tables import read_titles
from fedicd.settings import NO_ENCODER, SplitShares

app = new_app("Check and convert notes.")

_SHOWN = 10
_DUPLICATES = {
    "repeated": "texts that occur more than once",
    "conflicting": "of them with conflicting codes",
    "straddling": "of them in more than one split",
}


def _catalogue(source: Source, titles: Mapping[str, str]) -> Callable[[str], bool] | None:
    if source.system == "icd10cm":
        return lambda code: code in titles or is_builtin(code)
    return titles.__contains__ if titles else None


@app.command()
@with_source_flags()
def check(
    notes: NotesPath,
    flags: Flags,
    titles: Annotated[
        Path | None, typer.Option(help="A table of codes and titles, to check the codes against.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="Warn if this encoder cannot relate titles to notes.")
    ] = None,
    kit: Annotated[
        Path | None, typer.Option(help="Split as this site does, and not as `simulate`.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="A .yaml source file that keeps the paths and flags.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how notes are read, what they hold, and all that is left out."""
    source = source_of(notes, flags)
    if save:
        _require_source_file(save)
    findings = Findings()
    described = read_titles(titles, source.system, findings.leave_out) if titles else {}
    findings.in_catalogue = _catalogue(source, described)
    if titles:
        findings.detected["Titles"] = f"{titles}: {len(described):,} codes"
    survey = Survey.of(source, _splitter(kit), findings)
    if survey.without_patient and not source.one_note_per_patient:
        findings.warn(
            f"{survey.without_patient:,} notes name no patient, so a site with a support floor "
            "refuses them. If a column does, name it with --column patient=NAME. If no person has "
            "two of these notes, give --one-note-per-patient."
        )
    if not findings.in_catalogue:
        findings.warn(f"Only icd10cm is built in. To check {source.system} codes, give --titles.")
    if encoder and (warning := _language_warning(survey.sample, described, encoder)):
        findings.warn(warning)
    summary = {"system": source.system, "language": language_of(survey.sample)} | survey.summary()
    if as_json:
        say(json.dumps({"format": 1} | summary | findings.as_json(), indent=1))
    else:
        say("\n".join(_lines(summary, findings, "this site's" if kit else "`simulate`'s default")))
    if save:
        stated = source.resolved().stated()
        write_file(
            save, yaml.safe_dump({"format": 1} | stated, sort_keys=False, allow_unicode=True)
        )
        warn(f"Wrote {save}. Give it wherever notes are asked for.")


def _require_source_file(path: Path) -> None:
    if path.suffix.lower() not in SOURCE_SUFFIXES:
        raise InputError(f"--save {path}: a source file is YAML. Give a name that ends in .yaml.")
    try:
        if path.exists():
            Source.of(path)
    except InputError:
        raise InputError(f"{path} exists, and is not a source file. Choose another name.") from None


def _splitter(kit: Path | None) -> Splitter:
    if kit is None:
        return Splitter.from_seed(0, **SplitShares().model_dump())
    from fedicd.flare.kit import Kit

    return Kit.open(kit, "site").site_state().splitter()


def _language_warning(texts: list[str], titles: Mapping[str, str], encoder: str) -> str | None:
    from fedicd.deploy.languages import language_warning
    from fedicd.models.encoders.store import find_encoder_files

    return language_warning(
        texts, titles, None if encoder == NO_ENCODER else find_encoder_files(encoder)
    )


def _lines(summary: Mapping[str, Any], findings: Findings, split: str) -> Iterator[str]:
    def counts(values: Mapping[str, int]) -> str:
        shown = (f"{name[:40]} {count:,}" for name, count in list(values.items())[:_SHOWN])
        return ", ".join(shown) + f", and {len(values) - _SHOWN:,} more" * (len(values) > _SHOWN)

    spread = "from {least:,} to {most:,}, median {median:,g}".format_map
    facts = findings.detected | {
        "Notes read": "{notes:,}, of which {coded_notes:,} are coded".format_map(summary)
        + f" and {summary['notes_with_evidence']:,} have evidence",
        "Language": summary["language"] or "not recognised",
        "Patients": f"{summary['patients']:,}",
        "Split": f"{counts(summary['splits'])} notes, by {split} split",
        "Words in a note": spread(summary["words"]),
    }
    if summary["coded_notes"]:
        facts["Codes of a note"] = spread(summary["codes_of_a_note"])
        facts["Distinct codes"] = f"{summary['distinct_codes']:,}, read as {summary['system']}"
        facts["Notes that give"] = (
            "a principal diagnosis {notes_with_principal:,}, procedures {notes_with_procedures:,}"
        ).format_map(summary)
        facts["Commonest"] = counts(summary["commonest_codes"])
    facts |= {
        n.capitalize(): counts(summary[n]) for n in ("services", "years", "labels") if summary[n]
    }
    facts["Distinct texts"] = f"{summary['distinct_texts']:,}"
    for name, fact in facts.items():
        yield f"{name + ':':19}{fact}"
    for kind, what in _DUPLICATES.items():
        if (tally := Tally(**summary["duplicates"][kind])).count:
            yield f"{'':19}{tally.describe(f'duplicate {what}' if kind == 'repeated' else what)}"
    yield ""
    if not findings.left_out:
        yield "Nothing was left out."
    yield from findings.lines()


@app.command()
@with_source_flags()
def convert(
    notes: NotesPath,
    flags: Flags,
    out: Annotated[Path, typer.Option(help="A .jsonl file.")],
) -> None:
    """Write notes as JSON Lines."""
    source = source_of(notes, flags)
    if out.suffix.lower() != ".jsonl" or out.is_dir():
        raise InputError(f"{out}: notes are written as JSON Lines. Give a .jsonl file.")
    if source.includes(out):
        raise InputError(f"{out} is among the files to read. Give another file as --out.")
    findings = Findings(_catalogue(source, {}))
    count = write_notes(out, with_progress(read_notes(source, findings)))
    for name, detected in findings.detected.items():
        say(f"{name}: {detected}")
    for line in findings.lines():
        warn(line)
    say(f"Wrote {count:,} note{'s' * (count != 1)} to {out}")


@app.command()
def sample(out: Annotated[Path, typer.Option(help="A new folder.")]) -> None:
    """Write the demo's synthetic notes, for trying a deployment without patient data."""
    from fedicd.simulation.demo import write_synthetic_notes

    with atomic_folder(out) as draft:
        write_synthetic_notes(draft)
        names = sorted(path.name for path in draft.iterdir())
    say(f"Wrote synthetic notes and their codes' titles to {out}: {', '.join(names)}")
