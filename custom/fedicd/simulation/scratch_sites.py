"""Several sites on one machine, for simulations and for NVFlare's simulator and POC mode."""

import collections
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedicd.assets import asset_folder
from fedicd.corpus.findings import Findings
from fedicd.corpus.reading import read_notes, require_coded, require_patients
from fedicd.corpus.source import Source
from fedicd.corpus.splits import Splitter, stated_splits
from fedicd.deploy.sites import create_site_state
from fedicd.documents import Document, read_document, read_mapping, validate, write_document
from fedicd.errors import InputError
from fedicd.files import require_vacant, write_file
from fedicd.flare.kit import Kit, Pointer
from fedicd.flare.simulator import write_stand_in
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import EncoderStore
from fedicd.secagg.identity import Identity, ThrowawayAuthority, pins_of
from fedicd.secagg.masks import available_cores
from fedicd.server.aggregator import SiteRefusal
from fedicd.settings import LabelSettings, SiteName, SplitShares
from fedicd.site.approval.desk import Desk
from fedicd.site.policy import Policy
from fedicd.site.state_folder import Peers, SiteConfig, SiteState


class _Names(Document):
    site: list[SiteName]


@dataclass(frozen=True)
class ScratchSites:
    notes: Mapping[str, Source | Path]
    policy: Path
    state: Path
    split: SplitShares = field(default_factory=SplitShares)
    seed: int = 0
    datasets: Sequence[str] = ("default",)
    encoders: Mapping[str, EncoderFiles] = field(default_factory=dict)
    cache: Path | None = None
    approves: bool = True
    """Whoever runs these sites holds all their notes, so each approves jobs by itself."""

    @property
    def server_state(self) -> Path:
        return self.state / "server"

    def site_state(self, site: str) -> SiteState:
        return SiteState(self.state / "sites" / site)

    def _splitter(self) -> Splitter:
        return Splitter.from_seed(self.seed, self.split.validation, self.split.test)

    def _sources(self) -> dict[str, Source]:
        return {site: Source.of(given) for site, given in self.notes.items()}

    def check(self, coded_as: LabelSettings | None = None) -> list[str]:
        """One user holds every file here, so errors can name the line before anything starts.

        Returns what was left out or noticed.
        """
        validate(_Names, {"site": list(self.notes)}, "--site")
        policy, findings = read_document(Policy, self.policy), []
        for site, source in self._sources().items():
            stated_splits([source])
            own = Findings()
            if coded_as:
                require_coded(source, coded_as.label_system, own)
            else:
                collections.deque(read_notes(source, own), maxlen=0)
            require_patients(source, read_notes(source), policy.min_support)
            findings += [f"{site}: {line}" for line in own.lines()]
        if len(self.notes) < policy.min_sites:
            raise SiteRefusal(dict.fromkeys(self.notes, "min_sites"))
        return findings

    def create_states(self, identities: Mapping[str, Identity], *, share_cores: bool) -> None:
        require_vacant(self.state)
        peers = Peers(sites=pins_of(list(identities.values())))
        for site, source in self._sources().items():
            config = SiteConfig(
                datasets=dict.fromkeys(self.datasets, source.resolved()),
                split=self.split,
                threads=max(1, available_cores() // len(self.notes)) if share_cores else None,
                cache_folder=self.cache,
            )
            site_state = create_site_state(
                self.site_state(site).folder, config, self.policy, self._splitter().key
            )
            write_document(site_state.peers_file, peers)
            self._link_encoders(site_state.encoders)
            if self.approves:
                Desk(site_state.folder, site_state.audit).mark_as_scratch()
        self._link_encoders(EncoderStore(self.server_state))
        if self.cache:
            self.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.server_state / "cache").symlink_to(self.cache)

    def _link_encoders(self, store: EncoderStore) -> None:
        (store.state / "encoders").mkdir(parents=True)
        for name, encoder_files in self.encoders.items():
            store.path(name).symlink_to(encoder_files.folder.resolve())

    def install_in_kits(self, server: Kit, sites: Mapping[str, Kit]) -> None:
        self.create_states({name: kit.identity() for name, kit in sites.items()}, share_cores=True)
        for name, kit in sites.items():
            kit.point_to(Pointer(state=self.site_state(name).folder))
        server.point_to(Pointer(state=self.server_state))

    def install_in_poc(self, workspace: Path, port: int | None) -> None:
        kits = [
            Kit(path.parent) for path in sorted(workspace.resolve().glob("*/prod_00/*/startup"))
        ]
        servers = [kit for kit in kits if kit.role == "server"]
        sites = {kit.name: kit for kit in kits if kit.role == "site"}
        if not servers:
            raise InputError(
                f"{workspace} is not a POC workspace. Run `nvflare poc prepare` first."
            )
        if sites.keys() != self.notes.keys():
            raise InputError(f"The POC's sites are {', '.join(sites)}. Give one --site for each.")
        self._require_outside(workspace)
        self.install_in_kits(servers[0], sites)
        for kit in kits:
            kit.harden()
            _keep_to_loopback(kit, port)

    def install_in_simulator(self, workspace: Path) -> None:
        self._require_outside(workspace)
        kit = Kit(workspace)
        # The simulator deletes all but these two folders of its workspace each time it starts.
        if not kit.pointer_file.exists():
            require_vacant(workspace)
        authority = ThrowawayAuthority()
        identities = {site: authority.issue(site) for site in self.notes}
        self.create_states(identities, share_cores=True)
        for site, identity in identities.items():
            write_stand_in(self.site_state(site), identity, authority.root)
        allowed = read_mapping(asset_folder("policies") / "allowed-classes.json")
        resources = {"format_version": 2, "class_allow_list": allowed["site"] + allowed["server"]}
        write_file(kit.local / "resources.json", json.dumps(resources, indent=2))
        kit.startup.mkdir(exist_ok=True)
        site_states = {site: self.site_state(site).folder for site in self.notes}
        kit.point_to(Pointer(state=self.server_state, simulator_sites=site_states))

    def _require_outside(self, workspace: Path) -> None:
        for path in (self.state, *(p for source in self._sources().values() for p in source.paths)):
            if path.resolve().is_relative_to(workspace.resolve()):
                raise InputError(f"{path} is inside NVFlare's workspace. Keep it outside.")


def _keep_to_loopback(kit: Kit, port: int | None) -> None:
    """A POC server is named `server`, and would listen on every interface."""
    for path in kit.startup.glob("fed_*.json"):
        config = read_mapping(path)
        for server in config.get("servers", ()):
            service = server["service"]
            service["target"] = f"localhost:{port or service['target'].rpartition(':')[2]}"
            if port and "admin_port" in server:
                server["admin_port"] = port
        if port and "admin" in config:
            config["admin"]["port"] = port
        write_file(path, json.dumps(config, indent=2) + "\n")
