"""A site's state folder, which lies outside the NVFlare workspace and which no job can name."""

import traceback
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.corpus.splits import Splitter
from fedicd.documents import Document, Number, Whole, read_document
from fedicd.errors import InputError
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.store import EncoderStore, kept_results
from fedicd.settings import CODER, Name, SiteName, SplitShares
from fedicd.site.audit import AUDIT_FILE, AuditLog, Mark
from fedicd.site.budget.ledger import Ledger
from fedicd.site.policy import Policy

SPLIT_KEY_BYTES = 32


class SiteConfig(Document):
    format: Literal[1] = 1
    datasets: dict[Name, Annotated[Source, PlainSerializer(lambda given: Source.of(given).brief())]]
    split: SplitShares
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    gradient_checkpointing: bool = False
    threads: Whole | None = Field(None, ge=1)
    cache_gb: Number = Field(20, ge=0)
    cache_folder: Path | None = None

    def dataset_paths(self) -> list[Path]:
        return [path for source in self.datasets.values() for path in source.paths]


class Peers(Document):
    """The members of a federation, each by the fingerprint of its key."""

    format: Literal[1] = 1
    sites: dict[SiteName, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]


@dataclass(frozen=True)
class SiteState:
    folder: Path

    @property
    def config_file(self) -> Path:
        return self.folder / "site.yaml"

    @property
    def policy_file(self) -> Path:
        return self.folder / "policy.yaml"

    @property
    def peers_file(self) -> Path:
        return self.folder / "peers.yaml"

    @property
    def split_key_file(self) -> Path:
        return self.folder / "split.key"

    @property
    def opt_out_file(self) -> Path:
        return self.folder / "opt-out.json"

    @property
    def known_notes_file(self) -> Path:
        return self.folder / "known-notes.json"

    @property
    def log_file(self) -> Path:
        return self.folder / "site.log"

    @property
    def results(self) -> Path:
        return self.folder / "results"

    @property
    def coders_model(self) -> Path:
        """A link to the kept model that the site's staff chose."""
        return self.folder / "model"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def audit(self) -> AuditLog:
        return AuditLog(self.folder / AUDIT_FILE, self._next_mark)

    @property
    def encoders(self) -> EncoderStore:
        return EncoderStore(self.folder)

    def config(self) -> SiteConfig:
        return read_document(SiteConfig, self.config_file)

    def policy(self) -> Policy:
        return read_document(Policy, self.policy_file)

    def peers(self) -> Peers:
        if not self.peers_file.exists():
            raise InputError("No peers are pinned. Run `fedicd site peers` with the members file.")
        return read_document(Peers, self.peers_file)

    def cache_folder(self) -> Path:
        return self.config().cache_folder or self.folder / "cache"

    def cache(self) -> StateCache:
        return StateCache(self.cache_folder(), int(self.config().cache_gb * 1e9))

    def _split_key(self) -> bytes:
        key = self.split_key_file.read_bytes() if self.split_key_file.is_file() else b""
        if len(key) != SPLIT_KEY_BYTES:
            raise InputError(
                f"{self.split_key_file} is missing or damaged. Restore it from a backup: "
                "a new key would move patients between the splits."
            )
        return key

    def splitter(self) -> Splitter:
        key, shares = self._split_key(), self.config().split
        return Splitter(key, shares.validation, shares.test)

    def ledger(self) -> Ledger:
        return Ledger(self.folder, self.splitter().key)

    def _next_mark(self, last: Mark | None) -> Mark | None:
        """A site that has lost its key must still log its refusals."""
        try:
            return Ledger(self.folder, self._split_key()).next_mark(last)
        except InputError:
            return last

    def write_off(self) -> int:
        """For when the ledger and the audit log disagree, and no backup mends it."""
        subjects: set[str] = set()
        by_note = False
        for source in self.config().datasets.values():
            for note in read_notes(source):
                subjects.add(note.subject)
                by_note |= note.patient is None
        return self.ledger().write_off(subjects, "note" if by_note else "patient")

    def log(self, text: str, error: BaseException | None = None) -> None:
        """Not Python's logging: NVFlare routes that to the workspace, which a server can read."""
        if error is not None:
            text += "\n" + "".join(traceback.format_exception(error)).rstrip()
        self.log_file.touch(mode=0o600)
        with self.log_file.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%SZ} {text}\n")

    def newest_model(self, name: str) -> Path | None:
        """The first release kept comparisons as `coder` too, and they are no coder."""
        kept = kept_results(self.folder, name, "model")
        return next((each for each in kept if name != CODER or not _is_comparison(each)), None)


def _is_comparison(model: Path) -> bool:
    return Bundle.from_files(read_bundle_files(model), str(model)).settings.compare_alone
