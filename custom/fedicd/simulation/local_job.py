"""A job for scratch sites, whose encoder may be any name or folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedicd.corpus.findings import Findings
from fedicd.deploy.jobs import CONFIG, given_bundle, write_job
from fedicd.documents import Document, read_mapping, validate
from fedicd.errors import InputError
from fedicd.job import SETTINGS_FILE, Job
from fedicd.models.bundle import Bundle
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import find_encoder_files, is_path
from fedicd.settings import NO_ENCODER, SplitShares, with_overrides


@dataclass(frozen=True)
class LocalJob:
    job: Job
    encoder: str
    """The name or folder to fetch, or `none`."""
    bundle_folder: Path | None
    left_out: list[str]
    """Of its table of titles."""

    @classmethod
    def write(cls, template: Path, overrides: Sequence[str], folder: Path) -> Self:
        content = with_overrides(read_mapping(template / CONFIG / SETTINGS_FILE), overrides)
        wanted = content.get("encoder")
        by_path = isinstance(wanted, str) and wanted != NO_ENCODER and is_path(wanted)
        # A job names an encoder and never gives a path, so a folder goes by a name of its own.
        renamed = [f"encoder={_local_name(Path(str(wanted)))}"] if by_path else []
        findings = Findings()
        settings = write_job(template, [*overrides, *renamed], folder, findings=findings)
        source = str(wanted) if by_path else settings.encoder
        bundle = given_bundle(with_overrides({}, overrides))
        return cls(Job.read(folder / CONFIG), source, bundle, list(findings.lines()))

    def encoders(self) -> dict[str, EncoderFiles]:
        """The job's one encoder by its name, if it has any. It may be downloaded."""
        settings = self.job.settings
        if not settings.bundle_name:
            return (
                {}
                if self.encoder == NO_ENCODER
                else {settings.encoder: find_encoder_files(self.encoder)}
            )
        if not self.job.model_files:
            raise InputError("Scratch sites have kept no model. Give --set model=RUN/model.")
        bundle = Bundle.from_files(self.job.model_files, "the job's model")
        if bundle.encoder_digest is None:
            return {}
        own = bundle.own_encoder(self.bundle_folder) if self.bundle_folder else None
        return {bundle.settings.encoder: own or find_encoder_files(bundle.settings.encoder)}


class _Split(Document):
    split: SplitShares = SplitShares()


def split_and_others(overrides: Sequence[str]) -> tuple[SplitShares, list[str]]:
    """The shares are a site's to set, and the rest are the job's."""
    of_split = [override for override in overrides if re.match(r"\s*split\b", override)]
    split = validate(_Split, with_overrides({}, of_split), "Settings").split
    return split, [override for override in overrides if override not in of_split]


def _local_name(folder: Path) -> str:
    return "local-" + re.sub(r"[^A-Za-z0-9_-]", "_", folder.expanduser().resolve().name)[:80]
