"""An NVFlare startup kit: its identity, where its fedicd state lives, and its hardened settings."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import Field

from fedicd.assets import asset_folder
from fedicd.documents import Document, read_document, read_mapping, write_document
from fedicd.errors import InputError
from fedicd.files import write_file
from fedicd.secagg.identity import Identity, common_name
from fedicd.site.state_folder import SiteState

Role = Literal["site", "server", "admin"]

_STARTUP_FILES: dict[Role, str] = {
    "site": "fed_client.json",
    "server": "fed_server.json",
    "admin": "fed_admin.json",
}
_LAUNCHER = "fedicd.flare.launcher.ScreeningLauncher"
_STORAGE = "fedicd.flare.store.KitStorage"


class Pointer(Document):
    """The only trace of the state folder in the workspace, which a server may read."""

    format: Literal[1] = 1
    state: Path
    simulator_sites: dict[str, Path] = Field(default_factory=dict)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path} is missing or is not a certificate. Restore it.") from None


def read_identity(certificate: Path, key: Path) -> Identity:
    try:
        private = load_pem_private_key(key.read_bytes(), None)
    except (OSError, ValueError, TypeError):
        private = None
    public = read_certificate(certificate)
    if not isinstance(private, rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey) or (
        private.public_key() != public.public_key()
    ):
        raise InputError(f"{key} is missing, or is not the key of {certificate.name}. Restore it.")
    return Identity(public, private)


@dataclass(frozen=True)
class Kit:
    folder: Path

    @classmethod
    def open(cls, folder: Path, *roles: Role) -> Self:
        kit = cls(folder.resolve())
        if kit.role not in roles:
            raise InputError(
                f"{folder} is not the startup kit of a {' or a '.join(roles)}. "
                "Give the folder that holds `startup` and `local`."
            )
        return kit

    @property
    def role(self) -> Role | None:
        found = (role for role, name in _STARTUP_FILES.items() if (self.startup / name).is_file())
        return next(found, None)

    @property
    def startup(self) -> Path:
        return self.folder / "startup"

    @property
    def local(self) -> Path:
        return self.folder / "local"

    @property
    def pointer_file(self) -> Path:
        return self.local / "fedicd.json"

    @property
    def offered_policy(self) -> Path:
        """What the coordinator proposes. It binds nothing until `site init` copies it."""
        return self.folder / "policy.yaml"

    @property
    def offered_members(self) -> Path:
        return self.folder / "members.yaml"

    def certificate(self) -> x509.Certificate:
        return read_certificate(
            self.startup / ("server.crt" if self.role == "server" else "client.crt")
        )

    @property
    def name(self) -> str:
        return common_name(self.certificate())

    def root(self) -> x509.Certificate:
        return read_certificate(self.startup / "rootCA.pem")

    def identity(self) -> Identity:
        return read_identity(self.startup / "client.crt", self.startup / "client.key")

    def server_address(self) -> tuple[str, int]:
        target = read_mapping(self.startup / "fed_client.json")["servers"][0]["service"]["target"]
        host, _, port = target.rpartition(":")
        return host, int(port)

    def pointer(self) -> Pointer:
        if not self.pointer_file.exists():
            raise InputError(
                f"{self.folder} has no state folder yet. Run `fedicd site init` on it."
            )
        return read_document(Pointer, self.pointer_file)

    def point_to(self, pointer: Pointer) -> None:
        write_document(self.pointer_file, pointer)

    def site_state(self) -> SiteState:
        return SiteState(self.pointer().state)

    def server_state(self) -> Path:
        """The server holds nothing from notes, so its state may stay inside its kit."""
        return self.pointer().state if self.pointer_file.exists() else self.folder / "fedicd"

    def _hardened(self, role: Role) -> dict[str, dict[str, Any]]:
        policies = asset_folder("policies")
        # `resources.json` replaces NVFlare's default file whole, so it starts as a copy of that.
        resources = read_mapping(self.local / "resources.json.default")
        resources |= {
            "class_list_enforcement_mode": "enforce",
            "class_allow_list": read_mapping(policies / "allowed-classes.json")[role],
            "allow_log_streaming": False,
            "components": [c for c in resources["components"] if ".logging." not in c["path"]],
        }
        files = {
            "resources.json": resources,
            "authorization.json": read_mapping(policies / f"{role}-authorization.json"),
        }
        # NVFlare's defaults resend after 5 s and give up after 60, which a slow link exceeds.
        files["comm_config.json"] = {
            "streaming_window_size": 1 << 24,
            "streaming_ack_interval": 1 << 22,
            "streaming_retry_wait": 30,
            "streaming_retry_timeout": 300,
        }
        components = {component["id"]: component for component in resources["components"]}
        if role == "site":
            files["privacy.json"] = read_mapping(policies / "site-privacy.json")
            components["process_launcher"]["path"] = _LAUNCHER
        else:
            snapshots = {"uri_root": "store/snapshots", "storage": {"path": _STORAGE}}
            resources["snapshot_persistor"]["args"] = snapshots
            components["job_store"]["path"] = _STORAGE
            components["job_manager"]["args"]["uri_root"] = "store/jobs"
        return files

    def harden(self) -> None:
        if self.role in ("site", "server"):
            for name, content in self._hardened(self.role).items():
                write_file(self.local / name, json.dumps(content, indent=2) + "\n")

    def drift(self) -> list[str]:
        """What differs from the hardened settings, as `file: key`."""
        assert self.role is not None
        hardened, differences = self._hardened(self.role), []
        for name, expected in hardened.items():
            try:
                found = read_mapping(self.local / name)
            except InputError:
                differences.append(f"local/{name} is missing or damaged")
                continue
            keys = sorted(key for key in {*found, *expected} if found.get(key) != expected.get(key))
            differences += [f"local/{name}: `{key}` was changed" for key in keys]
        # NVFlare also loads components from these files, and imports code from this folder.
        extras = [*self.local.glob("*_resources.json"), *self.local.glob("custom")]
        return differences + [f"local/{p.name} was added" for p in extras if p.name not in hardened]
