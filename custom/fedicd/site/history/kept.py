"""The models in a site's results, each with its origin."""

import contextlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fedicd.documents import read_document
from fedicd.errors import InputError
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.encoders.store import result_date
from fedicd.models.origin import Origin
from fedicd.site.state_folder import SiteState

ORIGIN_FILE = "origin.json"
OWN_MODEL = "own-model"


@dataclass(frozen=True)
class KeptModel:
    id: str
    """The bundle's, with a number after it if the site already had that very model."""
    folder: Path
    origin: Origin

    @property
    def result(self) -> Path:
        return self.folder.parent

    @property
    def for_coders(self) -> Path:
        """The site's own model. A job of the first release left only the shared one."""
        own = self.result / OWN_MODEL
        return own if own.is_dir() else self.folder

    def bundle(self) -> Bundle:
        return _bundle(self.folder)


def kept_models(site_state: SiteState) -> list[KeptModel]:
    """The oldest first."""
    folders = site_state.results.glob("*/[0-9]*/model")
    models, copies = [], Counter[str]()
    for folder in sorted(folders, key=lambda folder: folder.parent.name):
        origin = _origin(folder)
        copies[origin.model] += 1
        copy = f".{copies[origin.model]}" if copies[origin.model] > 1 else ""
        models.append(KeptModel(origin.model + copy, folder, origin))
    return models


def find_model(models: list[KeptModel], wanted: str) -> KeptModel:
    """By its id, its folder, or a start that only its id has."""
    path = Path(wanted).expanduser().resolve()
    found = (
        [model for model in models if model.id == wanted]
        or [model for model in models if model.result.resolve() in (path, path.parent)]
        or [model for model in models if wanted and model.id.startswith(wanted)]
    )
    if len(found) > 1:
        ids = ", ".join(model.id for model in found)
        raise InputError(f"{wanted!r} could be any of these models: {ids}. Give the whole id.")
    if not found:
        raise InputError(
            f"This site has no model {wanted!r}. Give an id from `fedicd site models KIT`."
        )
    return found[0]


def _bundle(folder: Path) -> Bundle:
    return Bundle.from_files(read_bundle_files(folder), str(folder))


def _origin(folder: Path) -> Origin:
    """Without its file, as from the first release, a model's parent is known only by name."""
    with contextlib.suppress(InputError):
        return read_document(Origin, folder.parent / ORIGIN_FILE)
    try:
        bundle = _bundle(folder)
        model, parent = bundle.id, bundle.settings.init_from
    except InputError:
        # It must still be listed, so that staff can remove it.
        model, parent = f"{folder.parents[1].name}-damaged", None
    return Origin(model=model, date=result_date(folder.parent), job=None, run=None, parent=parent)
