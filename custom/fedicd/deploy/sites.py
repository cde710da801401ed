"""Setting up a site's state folder, changing its pins, and purging it."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers.signed_sheets import is_service_folder
from fedicd.corpus.reading import read_notes, require_patients
from fedicd.corpus.source import Source
from fedicd.corpus.splits import SPLITS, Splitter, stated_splits
from fedicd.deploy.opt_outs import Listed, OptOutFiles
from fedicd.digest import digest
from fedicd.documents import read_document, validate, write_document
from fedicd.errors import InputError
from fedicd.files import atomic_folder, write_file
from fedicd.flare.kit import Kit, Pointer
from fedicd.review.store.database import Database
from fedicd.review.store.patients import Patients
from fedicd.secagg.identity import fingerprint
from fedicd.settings import SplitShares
from fedicd.site.changes import notice_changes
from fedicd.site.events import Purged
from fedicd.site.policy import Policy, find_policy
from fedicd.site.state_folder import SPLIT_KEY_BYTES, Peers, SiteConfig, SiteState
from fedicd.telemetry import status


@dataclass(frozen=True)
class SiteChoices:
    """What `site init` was told. Whatever it was not told stays as it is."""

    datasets: Mapping[str, Source] = field(default_factory=dict)
    unbind: Collection[str] = ()
    policy: str | None = None
    peers: Path | None = None
    split: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    opt_outs: OptOutFiles = field(default_factory=OptOutFiles)


def create_site_state(
    folder: Path, config: SiteConfig, policy: Path, split_key: bytes
) -> SiteState:
    with atomic_folder(folder, private=True) as draft:
        site_state = SiteState(draft)
        write_document(site_state.config_file, config, private=True)
        write_file(site_state.policy_file, policy.read_bytes())
        write_file(site_state.split_key_file, split_key, private=True)
        write_file(site_state.audit.path, b"", private=True)
        site_state.ledger().create()
    return SiteState(folder)


def check_dataset(source: Source, splitter: Splitter, floor: int) -> list[str]:
    """Read it all as a job would. For the site's own staff: a summary, then what was left out."""
    findings = Findings()
    placed = splitter.place_all(read_notes(source, findings), stated_splits([source]))
    counts = Counter("uncoded" if note.codes is None else split for split, note in placed)
    require_patients(source, read_notes(source), floor)
    summary = ", ".join(f"{counts[name]:,} {name}" for name in (*SPLITS, "uncoded"))
    return [f"{summary} notes", *findings.lines()]


def init_site(
    kit: Kit, state: Path | None, choices: SiteChoices, warn: Callable[[str], None]
) -> SiteState:
    """Checks everything before it writes anything. Run again, it keeps the split and the log."""
    site_state = _choose_home(kit, state)
    before = site_state.config() if site_state.config_file.exists() else None
    content = before.model_dump() if before else {"datasets": {}, "split": {}}
    for name in choices.unbind:
        if content["datasets"].pop(name, None) is None:
            bound = ", ".join(before.datasets if before else ()) or "none"
            raise InputError(f"--unbind {name}: no such dataset is bound. The site has: {bound}.")
    content["datasets"] |= {name: source.resolved() for name, source in choices.datasets.items()}
    content["split"] |= choices.split
    config = validate(SiteConfig, content | dict(choices.options), "site init")
    if not config.datasets:
        raise InputError("A site needs notes. Give --dataset default=PATH.")
    if before and before.split != config.split:
        raise InputError(
            f"The split is fixed at {_shares(before.split)}. Another would put held-out patients "
            "into training, so run this again without --validation and --test."
        )
    require_apart(kit, site_state.folder, config)
    splitter = (
        site_state.splitter()
        if before
        else Splitter(os.urandom(SPLIT_KEY_BYTES), **config.split.model_dump())
    )
    offered = str(kit.offered_policy) if kit.offered_policy.exists() else "standard"
    keeps_policy = before and not choices.policy
    policy = site_state.policy_file if keeps_policy else find_policy(choices.policy or offered)
    # Another policy may bring a floor to the datasets that are bound already.
    for name in choices.datasets if keeps_policy else config.datasets:
        floor = read_document(Policy, policy).min_support
        for line in check_dataset(config.datasets[name], splitter, floor)[1:]:
            warn(f"{name}: {line}")
    listed = Listed.read(choices.opt_outs, config.datasets.values(), warn)
    members = choices.peers
    if members is None and not site_state.peers_file.exists() and kit.offered_members.exists():
        members = kit.offered_members
    peers = read_members(members, kit) if members else None

    if before:
        # A hand edit that this command overwrites was in force until now.
        notice_changes(site_state)
        write_document(site_state.config_file, config, private=True)
        if not keeps_policy:
            write_file(site_state.policy_file, policy.read_bytes())
    else:
        create_site_state(site_state.folder, config, policy, splitter.key)
    if peers:
        write_document(site_state.peers_file, peers)
    notice_changes(site_state)
    for source in choices.datasets.values():
        if is_service_folder(source.notes):
            with contextlib.closing(Database(source.notes)) as database:
                Patients(database).link_site(site_state.folder)
    kit.harden()
    kit.point_to(Pointer(state=site_state.folder))
    if listed:
        listed.apply(site_state, warn)
    return site_state


def require_apart(kit: Kit, state: Path, config: SiteConfig) -> None:
    for path in (state, config.cache_folder or state, *config.dataset_paths()):
        if path.resolve().is_relative_to(kit.folder):
            raise InputError(f"{path} is inside the kit, which a server may read. Move it outside.")
    for path in config.dataset_paths():
        if kit.folder.is_relative_to(path.resolve()):
            raise InputError(
                f"The kit is inside {path}, so files that a server writes would be read as notes. "
                "Give the notes a folder of their own."
            )


def _shares(split: SplitShares) -> str:
    return f"validation {split.validation:g} and test {split.test:g}"


def _choose_home(kit: Kit, state: Path | None) -> SiteState:
    if not kit.pointer_file.exists():
        if state is None:
            raise InputError("A site needs a state folder outside its kit. Give --state FOLDER.")
        return SiteState(state.expanduser().resolve())
    site_state = SiteState(state.expanduser().resolve()) if state else kit.site_state()
    # Starting afresh would draw a new split and an empty audit log.
    if not site_state.config_file.exists():
        raise InputError(
            f"This site's state folder was {kit.site_state().folder}, and {site_state.folder} "
            "does not hold it. Move or restore that folder whole, then name it with --state."
        )
    return site_state


def read_members(path: Path, kit: Kit) -> Peers:
    peers = read_document(Peers, path)
    if peers.sites.get(kit.name) != fingerprint(kit.certificate()):
        raise InputError(
            f"{path} does not list {kit.name} with this kit's key. "
            "Ask the coordinator for the current members file."
        )
    if len(set(peers.sites.values())) != len(peers.sites):
        raise InputError(f"{path} gives two sites one key. Ask the coordinator for a correct file.")
    return peers


def accept_members(kit: Kit, path: Path) -> list[str]:
    """Pin the members in `path`. Returns what changed."""
    site_state, peers = kit.site_state(), read_members(path, kit)
    before = site_state.peers().sites if site_state.peers_file.exists() else {}
    notice_changes(site_state)
    write_document(site_state.peers_file, peers)
    notice_changes(site_state)
    now = peers.sites
    return [
        *(f"Added {site}" for site in now if site not in before),
        *(f"Removed {site}" for site in before if site not in now),
        *(f"New key for {site}" for site in now if before.get(site, now[site]) != now[site]),
    ]


def membership_code(peers: Peers) -> str:
    """Short enough for two hospitals to compare by telephone, and too long to forge."""
    code = digest(*(part for pin in sorted(peers.sites.items()) for part in pin)).hex()[:40]
    return " ".join(code[start : start + 4] for start in range(0, len(code), 4))


def purge(site_state: SiteState, *, keep_models: bool = False) -> None:
    """Names what to remove, never what to keep, so that it cannot take the ledger or the log."""
    cache = site_state.cache_folder()
    if site_state.coders_model.is_symlink() and not keep_models:
        site_state.coders_model.unlink()
    for path in (*cache.glob("*/*.states"), *cache.glob("*/.*.part"), site_state.log_file):
        path.unlink(missing_ok=True)
    # An evaluation leaves only a report, which no other command removes.
    reports = (
        result
        for result in site_state.results.glob("*/[0-9]*")
        if not ((result / "model").exists() or (result / "encoder").exists())
    )
    results = list(reports) if keep_models else [site_state.results]
    for folder in (*results, site_state.checkpoints, site_state.folder / status.FOLDER):
        if folder.exists():
            shutil.rmtree(folder)
    site_state.audit.record(Purged(kept_models=keep_models))
