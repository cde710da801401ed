"""The files of a known corpus, given its top folder: CodiEsp, MIMIC-IV and OMOP."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedicd.corpus.findings import Findings
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.tables.opening import visible_files

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".jsonl", ".gz")
_MIMIC = {"notes": "discharge", "codes": "diagnoses_icd", "procedures": "procedures_icd"}
_OMOP = {"notes": "note", "codes": "condition_occurrence", "procedures": "procedure_occurrence"}


def with_layout(source: Source, findings: Findings) -> Source:
    """What the user has named stays."""
    folder = source.notes
    found = _codiesp(source) if (folder / "text_files").is_dir() else _by_name(source, findings)
    named = {role: path for role in found if role != "notes" and (path := getattr(source, role))}
    return source.model_copy(update=found | named)


def _codiesp(source: Source) -> dict[str, Path]:
    """It has diagnoses in trainD.tsv, procedures in trainP.tsv and evidence in trainX.tsv."""
    folder = source.notes
    tables = [p for p in folder.iterdir() if p.suffix.lower() in _TABLES and p.name[0] != "."]
    codes, procedures, evidence = (
        [path for path in tables if path.name.endswith(f"{kind}.tsv")] for kind in "DPX"
    )
    codes = [source.codes] if source.codes else codes or tables
    if len(codes) > 1:
        raise InputError(f"{folder} has several tables. Name that of the codes with --codes.")
    others = {"procedures": procedures, "evidence": evidence}
    found = {role: own[0] for role, own in others.items() if len(own) == 1 and own != codes}
    return found | {"notes": folder / "text_files"} | ({"codes": codes[0]} if codes else {})


def _by_name(source: Source, findings: Findings) -> dict[str, Path]:
    folder = source.notes
    files = visible_files(folder)
    # A table in Parquet parts is a folder.
    tables = [path for path in files if path.suffix.lower() in _TABLES]
    tables += sorted({path.parent for path in tables if path.suffix == ".parquet"} - {folder})
    for names in (_MIMIC, _OMOP):
        tables += [path for path in files if names is _OMOP and path.suffix.lower() == ".txt"]
        if names is _OMOP and not _named(tables, names["codes"]):
            break
        found = {role: _one(source, role, tables, name) for role, name in names.items()}
        if found["codes"] and not (found["notes"] or source.codes):
            raise InputError(
                f"{folder} has {found['codes'].name}, but no table `{names['notes']}` of notes. "
                "Give a folder that has both, or the notes and then that file as --codes."
            )
        if found["notes"]:
            for path in _named(tables, "observation"):
                findings.warn(f"{path} was not read. OMOP keeps many Z codes there.")
            if not (found["codes"] or source.codes):
                findings.warn(f"{folder} has no table `{names['codes']}`. Give it as --codes.")
            return {role: path for role, path in found.items() if path}
    return {}


def _named(tables: Sequence[Path], name: str) -> list[Path]:
    """Also with a shard's number. A table may lie beside the archive that it was unpacked from."""
    pattern = re.compile(rf"{name}([._-]?\d+)*(\.[a-z]+)*", re.I)
    found = [path for path in tables if pattern.fullmatch(path.name)]
    by_stem = {path.parent / re.sub(r"(\.[a-z]+)*$", "", path.name): path for path in found}
    return [path for path in by_stem.values() if path.parent not in found]


def _one(source: Source, role: str, tables: Sequence[Path], name: str) -> Path | None:
    found = _named(tables, name)
    if len(found) > 1 and (role == "notes" or not getattr(source, role)):
        raise InputError(
            f"{source.notes} has several tables `{name}`: {', '.join(map(str, found))}. "
            + f"Join them, or give one as {'the notes' if role == 'notes' else '--' + role}."
        )
    return next(iter(found), None)
