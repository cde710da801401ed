"""Which model a site's coders get. Only its staff change that, and a job never does."""

import secrets
import shutil

from filelock import FileLock

from fedicd.errors import InputError
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.site.events import ModelChosen, ModelRemoved
from fedicd.site.history.kept import KeptModel, find_model, kept_models
from fedicd.site.state_folder import SiteState

PREVIOUS, NONE = "previous", "none"


def model_in_use(site_state: SiteState, models: list[KeptModel]) -> KeptModel | None:
    target = site_state.coders_model.resolve()
    return next((model for model in models if model.result.resolve() == target.parent), None)


def use_model(site_state: SiteState, wanted: str, by: str | None) -> KeptModel | None:
    """`wanted` may also be PREVIOUS or NONE. The audit log has the choice before coders do."""
    link = site_state.coders_model
    if link.exists() and not link.is_symlink():
        raise InputError(f"{link} is in the way of the link to the coders' model. Move it away.")
    with _choosing(site_state):
        models = kept_models(site_state)
        before = model_in_use(site_state, models)
        wanted = _previous(site_state) if wanted == PREVIOUS else wanted
        chosen = None if wanted == NONE else find_model(models, wanted)
        if chosen:
            chosen.bundle().own_encoder(chosen.folder)
            folder = chosen.for_coders
            Bundle.from_files(read_bundle_files(folder), str(folder))
        if chosen != before:
            site_state.audit.record(ModelChosen(model=_id(chosen), previous=_id(before), by=by))
        if chosen is None:
            link.unlink(missing_ok=True)
            return None
        draft = link.with_name(f".{link.name}.{secrets.token_hex(4)}.part")
        # Relative, so that it still holds in a state folder that was moved or restored.
        draft.symlink_to(chosen.for_coders.relative_to(site_state.folder))
        draft.replace(link)
        return chosen


def removable_model(site_state: SiteState, wanted: str) -> KeptModel:
    models = kept_models(site_state)
    model = find_model(models, wanted)
    if model == model_in_use(site_state, models):
        raise InputError(
            f"The coders use {model.id}. Give them another first with --use MODEL, or --use {NONE}."
        )
    return model


def remove_model(site_state: SiteState, wanted: str, by: str | None) -> None:
    with _choosing(site_state):
        model = removable_model(site_state, wanted)
        shutil.rmtree(model.result)
        site_state.audit.record(ModelRemoved(model=model.id, by=by))


def _choosing(site_state: SiteState) -> FileLock:
    return FileLock(f"{site_state.coders_model}.lock")


def _id(model: KeptModel | None) -> str | None:
    return model.id if model else None


def _previous(site_state: SiteState) -> str:
    events = (entry.event for _, entry, _ in site_state.audit.read() if entry)
    earlier = [e.previous for e in events if isinstance(e, ModelChosen) and e.previous]
    if not earlier:
        raise InputError("The coders have had no other model. Give --use a model's id.")
    return earlier[-1]
