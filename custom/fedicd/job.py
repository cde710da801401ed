"""A job's settings and the files that come with them, as the server reads them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from fedicd.digest import digest
from fedicd.documents import read_mapping
from fedicd.errors import InputError
from fedicd.files import read_text
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.code_tables import read_edition, read_label_list, read_synonyms, read_titles
from fedicd.icd.procedure_table import read_procedure_titles
from fedicd.languages.rules import BUILT_IN, builtin_procedure_wordings
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.protocol.tasks import Start
from fedicd.protocol.wire import cut
from fedicd.settings import LabelSettings, Settings, job_settings

# Not arguments in NVFlare's own configuration, where `{$NAME}` would expand to a variable of the
# server or the site, and where a nested `path` would build a class.
SETTINGS_FILE = "settings.yaml"
MODEL_FOLDER = "model"
SUBMISSION_FILE = "submission.txt"
# Sites get the job's files only in the first task. Its submitter's signature of this covers them.
DIGEST_FILE = "digest.txt"
WAIT_FILE = "wait-for-approval.txt"


@dataclass(frozen=True, repr=False)
class Job:
    settings: Settings
    label_list: list[str] | None = None
    titles: dict[str, str] = field(default_factory=dict)
    model_files: dict[str, bytes] = field(default_factory=dict)
    submission: str | None = None
    """The same in each of a supervisor's attempts at one job."""
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    waits: bool = False
    """Whether the server goes on asking the sites whose staff have not approved it yet."""
    edition: list[str] | None = None
    procedure_titles: dict[str, str] = field(default_factory=dict)

    @classmethod
    def with_tables_of(cls, other: "Job | Start", settings: Settings) -> Self:
        return cls(
            settings,
            other.label_list,
            other.titles,
            synonyms=other.synonyms,
            edition=other.edition,
            procedure_titles=other.procedure_titles,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From a job's `app/config` folder. Names in the settings cannot lead out of it."""
        settings = job_settings(read_mapping(folder / SETTINGS_FILE), str(folder / SETTINGS_FILE))
        labels, model, mark = settings.labels, folder / MODEL_FOLDER, folder / SUBMISSION_FILE
        model_files = read_bundle_files(model) if model.is_dir() else {}
        if model_files:
            Bundle.from_files(model_files, str(model)).require_shared()
        edition = read_edition(folder / labels.edition, labels.system) if labels.edition else {}
        titles = {code: title for code, title in edition.items() if title}
        if labels.descriptions:
            titles |= read_titles(folder / labels.descriptions, labels.system)
        procedures = labels.procedure_descriptions
        return cls(
            settings,
            read_label_list(folder / labels.list, labels.system) if labels.list else None,
            titles,
            model_files,
            read_text(mark).strip() if mark.is_file() else None,
            read_synonyms(folder / labels.synonyms, labels.system) if labels.synonyms else {},
            (folder / WAIT_FILE).is_file(),
            sorted(edition) or None,
            read_procedure_titles(folder / procedures) if procedures else {},
        )

    def digest(self) -> bytes:
        files = (part for item in sorted(self.model_files.items()) for part in item)
        # Only if given, so that a job without synonyms keeps its checkpoint's name.
        synonyms = [self.synonyms] if self.synonyms else []
        labels = json.dumps([self.label_list, self.titles, *synonyms, *filing_tables(self)])
        return digest(self.settings.identity(), labels, *files)

    def labels(self) -> LabelSettings:
        """An evaluation's are those of its model, if it brings one."""
        if self.settings.model and self.model_files:
            return Bundle.from_files(self.model_files, "the job's model").settings.labels
        return self.settings.labels

    def earlier_model(self) -> Bundle | None:
        """The bundle that the job continues."""
        if self.settings.init_from is None:
            return None
        if not self.model_files:
            raise InputError(
                "The job lacks its `init_from` bundle. Give `fedicd job new` its folder."
            )
        bundle = Bundle.from_files(self.model_files, "the job's model")
        bundle.require_continuable(self.settings)
        return bundle

    def start(
        self, sites: list[str], settings: Settings | None = None, run: str = 32 * "0"
    ) -> Start:
        return Start(
            run=run,
            sites=sorted(sites),
            settings=(settings or self.settings).model_dump(mode="json"),
            label_list=self.label_list,
            titles=self.titles,
            synonyms=self.synonyms,
            edition=self.edition,
            procedure_titles=self.procedure_titles,
            arrays=cut(pack_files(self.model_files)) if self.model_files else [],
        )


def catalogue_for(settings: Settings, job: Job | Start) -> Catalogue:
    languages = BUILT_IN if settings.language == "auto" else [settings.language]
    labels = settings.labels
    catalogue = labels.label_system.catalogue(labels.system, job.titles, job.synonyms, languages)
    wordings = builtin_procedure_wordings(languages) if settings.learns_procedures else {}
    return replace(
        catalogue,
        edition=job.edition,
        procedure_titles=job.procedure_titles,
        procedure_wordings=wordings,
    )


def filing_tables(job: Job | Start) -> list[object]:
    """For a digest. With neither it adds nothing, so that a stored checkpoint keeps its name."""
    given = job.edition is not None or job.procedure_titles
    return [job.edition, job.procedure_titles] if given else []


def pack_files(files: Mapping[str, bytes]) -> NDArray[np.uint8]:
    arrays = {name: np.frombuffer(content, np.uint8) for name, content in files.items()}
    return np.frombuffer(save(arrays), np.uint8)


def unpack_files(packed: NDArray[np.uint8]) -> dict[str, bytes]:
    return {name: array.tobytes() for name, array in load(packed.tobytes()).items()}
