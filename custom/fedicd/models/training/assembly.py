"""The one place where a stage's objective is put together: at a site, at the server, or alone.

A site and the server are handed this class, so a test of the protocol can hand them arithmetic.
Importing it brings no torch, for which a refusal need not wait.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.bundle import Bundle
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.shelf import Shelf
from fedicd.settings import Settings

if TYPE_CHECKING:
    from fedicd.models.hardware import Hardware
    from fedicd.models.readings import Readings
    from fedicd.models.training.coding import Coding
    from fedicd.models.training.pretraining import Pretraining


@dataclass(frozen=True)
class Assembly:
    encoder_files: EncoderFiles | None
    hardware: "Hardware"
    cache: StateCache | None = None

    @functools.cached_property
    def _readings(self) -> "Readings":
        """One for the shared model and those that the site trains after it."""
        from fedicd.models.readings import Readings

        return Readings(Shelf(self.cache.folder if self.cache else None))

    def coding(self, settings: Settings, labels: LabelSet, catalogue: Catalogue) -> "Coding":
        from fedicd.models.model import Model
        from fedicd.models.training.coding import Coding

        model = Model(settings, labels, catalogue, self.encoder_files, self.hardware, self.cache)
        return Coding(model, self._readings)

    def evaluation(self, bundle: Bundle) -> "Coding":
        from fedicd.models.model import Model
        from fedicd.models.training.coding import Coding

        files = self.encoder_files
        return Coding(Model.from_bundle(bundle, files, self.hardware, self.cache, derive=True))

    def pretraining(self, settings: Settings) -> "Pretraining":
        from fedicd.models.training.pretraining import Pretraining

        assert self.encoder_files is not None
        return Pretraining(settings, self.encoder_files, self.hardware)

    def try_encoder(self, settings: Settings) -> None:
        from fedicd.models.encoders.encoder import Encoder

        if files := self.encoder_files:
            Encoder(files, chunk_tokens=settings.chunk_tokens, hardware=self.hardware).load()
