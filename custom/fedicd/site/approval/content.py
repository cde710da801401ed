"""What a job would have a site do, as one digest. Nothing that the server may choose is in it."""

import functools
import json
from dataclasses import dataclass, replace
from typing import Self

from fedicd.digest import digest
from fedicd.job import filing_tables
from fedicd.settings import Settings
from fedicd.site.admission import Proposal

# No site reads the first four, and a preflight asks about the job that it stands for.
_FREE = {"task_deadline_minutes", "site_wait_minutes", "retries", "resume", "preflight"}


@dataclass(frozen=True, repr=False)
class Content:
    settings: Settings
    label_list: list[str] | None
    titles: dict[str, str]
    synonyms: dict[str, list[str]]
    filing_tables: list[object]
    model: bytes
    """The digest of the model that the job evaluates or continues, if any."""
    encoder: str
    """The digest of the encoder that this site found under the job's name for it, if any."""

    @classmethod
    def of(cls, proposal: Proposal) -> Self:
        start, bundle, encoder_files = proposal.start, proposal.bundle, proposal.encoder_files
        return cls(
            proposal.whole,
            start.label_list,
            start.titles,
            start.synonyms,
            filing_tables(start),
            bundle.shared_digest() if bundle else b"",
            encoder_files.digest if encoder_files else "",
        )

    @functools.cached_property
    def digest(self) -> str:
        settings = self.settings.model_dump(mode="json", exclude=_FREE)
        asked = json.dumps(
            [settings, self.label_list, self.titles, self.synonyms, *self.filing_tables]
        )
        return digest("fedicd approval", asked, self.model, self.encoder).hex()

    def second_stage(self, encoder: str) -> Self:
        """Of a pipeline, as the server sends it once the first stage has made this encoder."""
        settings = self.settings.stages()[-1]
        if settings.preflight:
            settings = settings.model_copy(update={"encoder": self.settings.encoder})
        return replace(self, settings=settings, encoder=encoder)
