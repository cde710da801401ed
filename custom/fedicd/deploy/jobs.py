"""Job folders: finding one, and writing a checked variant of it."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedicd.assets import asset_folder
from fedicd.corpus.findings import Findings
from fedicd.documents import read_mapping, write_document
from fedicd.errors import InputError
from fedicd.files import atomic_folder, write_file
from fedicd.head_specs import HEADS
from fedicd.icd.code_tables import read_edition, read_label_list, read_synonyms, read_titles
from fedicd.icd.procedure_table import read_procedure_titles
from fedicd.job import DIGEST_FILE, MODEL_FOLDER, SETTINGS_FILE, WAIT_FILE, Job
from fedicd.models.bundle import Bundle, find_bundle, read_bundle_files
from fedicd.settings import (
    CODER,
    COMPARISON,
    DEFAULT_ENCODER,
    NO_ENCODER,
    LabelSettings,
    Settings,
    job_settings,
    with_overrides,
)

CONFIG = Path("app", "config")
_LABEL_FILES = {
    "list": "labels.txt",
    "descriptions": "descriptions.tsv",
    "synonyms": "synonyms.tsv",
    "edition": "edition.tsv",
    "procedure_descriptions": "procedures.tsv",
}

Files = dict[str, str | bytes]


def find_job(name_or_folder: str) -> Path:
    builtin = {path.name: path for path in asset_folder("jobs").iterdir()}
    for folder in (Path(name_or_folder), builtin.get(name_or_folder)):
        if folder and (folder / CONFIG / SETTINGS_FILE).is_file():
            return folder
    raise InputError(
        f"{name_or_folder!r} is neither a job's folder nor a built-in job. "
        f"Give a folder from `fedicd job new`, or one of: {', '.join(sorted(builtin))}."
    )


def write_job(
    template: Path,
    overrides: Sequence[str],
    out: Path,
    *,
    wait: bool = False,
    findings: Findings | None = None,
) -> Settings:
    """Files that the overrides name are read here, and their content goes into the job."""
    given = with_overrides({}, overrides)
    content = with_overrides(
        read_mapping(template / CONFIG / SETTINGS_FILE), [*_inherited(given), *overrides]
    )
    if (
        not given.keys() & {"encoder", "init_from"}
        and content.get("encoder") == NO_ENCODER
        and _needs_encoder(content)
    ):
        content["encoder"] = DEFAULT_ENCODER
    settings, files = _checked(given, content, findings or Findings())
    if out.resolve().is_relative_to(template.resolve()):
        raise InputError(f"{out} is inside the job that it would copy. Choose another folder.")
    with atomic_folder(out) as draft:
        shutil.copytree(template, draft, dirs_exist_ok=True, copy_function=shutil.copyfile)
        if given.keys() & {"model", "init_from"}:
            shutil.rmtree(draft / CONFIG / MODEL_FOLDER, ignore_errors=True)
        if wait:
            files[WAIT_FILE] = "The job waits at the server until every site has approved it.\n"
        for name, data in files.items():
            write_file(draft / CONFIG / name, data)
        write_document(draft / CONFIG / SETTINGS_FILE, settings)
        meta = read_mapping(draft / "meta.json") | {"name": settings.name}
        write_file(draft / "meta.json", json.dumps(meta, indent=2) + "\n")
        job = Job.read(draft / CONFIG)
        job.earlier_model()
        write_file(draft / CONFIG / DIGEST_FILE, f"{job.digest().hex()}\n")
    return settings


def _needs_encoder(content: Mapping[str, Any]) -> bool:
    """Of settings that are not checked yet."""
    head = HEADS.get(str(content.get("head")))
    trains = content.get("tune", "none") != "none" or content.get("stage") in (
        "pretrain",
        "pipeline",
    )
    return trains or (head is not None and head.needs_encoder)


def _checked(
    given: dict[str, Any], content: dict[str, Any], findings: Findings
) -> tuple[Settings, Files]:
    """Raises one error for all that is wrong with the settings and the files that they name."""
    problems: list[str] = []
    files: Files = {}
    if "split" in content:
        del content["split"]
        problems.append(
            "A job cannot set `split`: each site fixes its own with `fedicd site init`."
        )
    for key in _LABEL_FILES:
        try:
            files |= _label_file(key, given, content, findings)
        except InputError as error:
            problems.append(str(error))
    files |= _model_files(given, content)
    try:
        settings = job_settings(content, "Settings")
    except InputError as error:
        raise InputError("\n".join([*problems, str(error)])) from None
    if given.get("name") == CODER and settings.name == COMPARISON:
        problems.append(
            f"A comparison cannot be named `{CODER}`: `evaluate` would take it for the sites' "
            f"model. Choose another `name`, or drop it for `{COMPARISON}`."
        )
    if problems:
        raise InputError("\n".join(problems))
    return settings, files


def _label_file(
    key: str, given: dict[str, Any], content: dict[str, Any], findings: Findings
) -> Files:
    labels = given.get("labels")
    if not (isinstance(labels, dict) and isinstance(labels.get(key), str)):
        return {}
    # An unknown edition is refused with the other settings.
    system: Any = content["labels"].get("system", "icd10cm")
    path, content["labels"][key] = Path(labels[key]).expanduser(), _LABEL_FILES[key]
    if key == "descriptions":
        return _titles_file(read_titles(path, system, findings.leave_out), content)
    if key == "edition":
        return _titles_file(read_edition(path, system, findings.leave_out), content, key)
    if key == "procedure_descriptions":
        return _titles_file(read_procedure_titles(path, findings.leave_out), content, key)
    if key == "synonyms":
        return _synonyms_file(read_synonyms(path, system), content)
    return {_LABEL_FILES[key]: "".join(f"{code}\n" for code in read_label_list(path, system))}


def _model_files(given: dict[str, Any], content: dict[str, Any]) -> Files:
    """A bundle travels without its encoder, which each site must hold already."""
    folder = given_bundle(given)
    if folder is None:
        return {}
    files = read_bundle_files(folder)
    bundle = Bundle.from_files(files, str(folder))
    bundle.require_shared()
    content["init_from" if given.get("init_from") else "model"] = bundle.settings.name
    kept: Files = {f"{MODEL_FOLDER}/{name}": data for name, data in files.items()}
    labels = content.get("labels")
    # The inherited weights were trained against these words.
    if given.get("init_from") and isinstance(labels, dict):
        if bundle.catalogue.titles and not (labels.get("descriptions") or labels.get("edition")):
            kept |= _titles_file(bundle.catalogue.titles, content)
        if bundle.catalogue.synonyms and not labels.get("synonyms"):
            kept |= _synonyms_file(bundle.catalogue.synonyms, content)
        if bundle.catalogue.edition and not labels.get("edition"):
            kept |= _titles_file(dict.fromkeys(bundle.catalogue.edition, ""), content, "edition")
        key, titles = "procedure_descriptions", bundle.catalogue.procedure_titles
        if titles and not labels.get(key) and _learns_procedures(labels):
            kept |= _titles_file(titles, content, key)
    return kept


def _learns_procedures(labels: Mapping[str, Any]) -> bool:
    """Of settings that are not checked yet. A bad value is refused with the others."""
    try:
        return LabelSettings(procedures=labels.get("procedures", True)).procedures
    except ValueError:
        return False


def _synonyms_file(synonyms: Mapping[str, list[str]], content: dict[str, Any]) -> Files:
    content["labels"]["synonyms"] = name = _LABEL_FILES["synonyms"]
    rows = (f"{code}\t{synonym}\n" for code, own in synonyms.items() for synonym in own)
    return {name: "".join(rows)}


def _titles_file(
    titles: Mapping[str, str], content: dict[str, Any], key: str = "descriptions"
) -> Files:
    content["labels"][key] = name = _LABEL_FILES[key]
    # Under a header, no delimiter within the first titles can be taken for the file's own.
    rows = (f"{code}\t{title}\n" for code, title in titles.items())
    return {name: ("" if key == "descriptions" else "code\ttitle\n") + "".join(rows)}


def given_bundle(given: dict[str, Any]) -> Path | None:
    """The bundle that the overrides name. `model` may instead name one that the sites kept."""
    path = given.get("init_from") or given.get("model")
    if isinstance(path, str) and (given.get("init_from") or "/" in path or Path(path).is_dir()):
        return find_bundle(Path(path).expanduser().resolve())
    return None


def _inherited(given: dict[str, Any]) -> list[str]:
    if not given.get("init_from") or (folder := given_bundle(given)) is None:
        return []
    bundle = Bundle.from_files(read_bundle_files(folder), str(folder))
    return [
        f"{key}={','.join(value) if isinstance(value, tuple) else value}"
        for key, value in bundle.inherited_settings().items()
    ]
