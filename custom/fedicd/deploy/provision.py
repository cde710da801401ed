"""The coordinator's folder: the root, who holds which key, and central or distributed kits."""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from fedicd.assets import asset_folder
from fedicd.deploy.kits import Federation, build_kits
from fedicd.documents import Document, read_document, read_mapping, write_document
from fedicd.errors import InputError
from fedicd.files import atomic_folder, require_vacant, write_file
from fedicd.flare.kit import Kit, read_certificate
from fedicd.secagg.identity import common_name, fingerprint
from fedicd.site.policy import Policy, find_policy
from fedicd.site.state_folder import Peers


class Register(Document):
    format: Literal[1] = 1
    root: str
    keys: dict[str, str]
    revoked: list[str]


def _nvflare(*arguments: str | Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "nvflare.cli", *map(str, arguments), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    try:
        answer = json.loads(done.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        answer = {"message": done.stderr.strip()[-300:]}
    if done.returncode or answer.get("status") != "ok":
        raise InputError(f"NVFlare: {answer.get('message', '')} {answer.get('hint', '')}".strip())
    return dict(answer["data"])


def _keep_out_of_git(folder: Path) -> None:
    write_file(folder / ".gitignore", "# This folder holds private keys.\n*\n")


@dataclass(frozen=True)
class Plan:
    """A federation file, with the policy that it names."""

    federation: Federation
    policy: Path

    @classmethod
    def read(cls, path: Path) -> Self:
        federation = read_document(Federation, path)
        policy = find_policy(federation.policy, path.parent)
        if len(federation.sites) < (needed := read_document(Policy, policy).min_sites):
            raise InputError(
                f"{path}: the policy `{federation.policy}` needs {needed} sites (`min_sites`), so "
                "every job would be refused. Add sites or, for two, use `policy: two-site`."
            )
        return cls(federation, policy)

    def place(self, built: Kit, target: Path) -> Kit:
        """A new kit at `target` or, if this member's kit is there, its new key and certificate."""
        existing = Kit(target.resolve())
        if existing.role is None:
            with atomic_folder(target, private=True) as draft:
                shutil.copytree(built.folder, draft, dirs_exist_ok=True)
                draft.chmod(0o700)
                self._furnish(Kit(draft))
        elif (existing.name, existing.root()) != (built.name, built.root()):
            raise InputError(f"{target} is another member's kit. Choose another folder.")
        else:
            for path in (*built.startup.glob("*.key"), *built.startup.glob("*.crt")):
                write_file(existing.startup / path.name, path.read_bytes(), private=True)
        return existing

    def _furnish(self, kit: Kit) -> None:
        kit.harden()
        _keep_out_of_git(kit.folder)
        # NVFlare's says to run its own scripts.
        shutil.copyfile(asset_folder("provisioning") / "readme.txt", kit.folder / "readme.txt")
        for name in {"site": ["site", "coders"], "server": ["server"]}.get(kit.role or "", []):
            unit = f"fedicd-{name}.service"
            shutil.copyfile(asset_folder("provisioning") / unit, kit.folder / unit)
        if kit.role == "site":
            shutil.copyfile(self.policy, kit.offered_policy)


class Authority:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan = plan
        self._federation = plan.federation
        self.folder = folder.resolve()
        self.members_file = self.folder / "members.yaml"
        self._ca = self.folder / "ca"
        self._register_file = self.folder / "register.yaml"
        self.created = not self._register_file.exists()
        if self.created:
            self._create()
        self._register = read_document(Register, self._register_file)
        if not (self._ca / "rootCA.key").is_file() or not (self._ca / "rootCA.pem").is_file():
            raise InputError(
                f"The root's key or certificate is missing from {self._ca}. Restore it: a new root "
                "would cut off every kit. To start a new federation, give another --out."
            )
        root = read_certificate(self._ca / "rootCA.pem")
        if _root_fingerprint(root) != self._register.root:
            raise InputError(f"{self._ca} is not the root that issued these kits. Restore it.")
        if common_name(root) != self._federation.name:
            raise InputError(
                f"{folder} belongs to the federation `{common_name(root)}`. "
                "Restore that `name`, or give another --out."
            )
        self.root_fingerprint = self._register.root

    def _create(self) -> None:
        with atomic_folder(self.folder, private=True) as draft:
            _keep_out_of_git(draft)
            _nvflare("cert", "init", "--profile", self._write_profile(draft), "-o", draft / "ca")
            # NVFlare remembers where the profile was, and that was the draft.
            about = read_mapping(draft / "ca" / "ca.json")
            about["project_profile"] = str(self.folder / "profile.yaml")
            write_file(draft / "ca" / "ca.json", json.dumps(about, indent=2), private=True)
            root = _root_fingerprint(read_certificate(draft / "ca" / "rootCA.pem"))
            write_document(
                draft / self._register_file.name, Register(root=root, keys={}, revoked=[])
            )

    def _write_profile(self, folder: Path) -> Path:
        server = self._federation.server
        profile = {
            "name": self._federation.name,
            "scheme": "http",
            "connection_security": "mtls",
            "server": {
                "host": server.host,
                "fed_learn_port": server.port,
                "admin_port": server.port,
            },
        }
        write_file(folder / "profile.yaml", yaml.safe_dump(profile))
        return folder / "profile.yaml"

    def _require_listed(self) -> None:
        if dropped := sorted(self._register.keys.keys() - set(self._federation.members)):
            raise InputError(
                f"{dropped[0]} has a kit but is no longer in the federation file. "
                "Put it back, or end its membership with `fedicd provision revoke`."
            )

    @property
    def peers(self) -> Peers:
        keys = self._register.keys
        return Peers(sites={site: keys[site] for site in self._federation.sites if site in keys})

    @property
    def waiting(self) -> list[str]:
        return [name for name in self._federation.members if name not in self._register.keys]

    def _record(self, name: str, key: str | None) -> None:
        keys, revoked = dict(self._register.keys), list(self._register.revoked)
        if (old := keys.pop(name, None)) and old != key:
            revoked.append(old)
        keys |= {name: key} if key else {}
        self._register = Register(root=self._register.root, keys=keys, revoked=revoked)
        write_document(self._register_file, self._register)

    def publish(self) -> None:
        """Write the members file, also into the sites' kits that have not been handed out yet."""
        write_document(self.members_file, self.peers)
        for site in self.peers.sites:
            if (kit := Kit(self.folder / "kits" / site)).role == "site":
                write_document(kit.offered_members, self.peers)
                write_file(kit.offered_policy, self._plan.policy.read_bytes())

    def issue_kits(self, renew: Collection[str] = ()) -> list[Kit]:
        """Central provisioning. Members who already have a kit keep it."""
        self._require_listed()
        names = list(dict.fromkeys([*self.waiting, *renew]))
        kits = []
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            for name, built in build_kits(self._federation, names, Path(scratch), self._ca).items():
                kits.append(self._plan.place(built, self.folder / "kits" / name))
                self._record(name, fingerprint(built.certificate()))
        self.publish()
        return kits

    def approve(self, request: Path, *, renew: bool = False) -> tuple[Path, str]:
        """Distributed provisioning. Returns the signed archive, and the key's fingerprint."""
        self._require_listed()
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            signed, profile = Path(scratch, "signed.zip"), self._write_profile(self.folder)
            answer = _nvflare(
                "cert", "approve", request, "-c", self._ca, "--profile", profile, "--out", signed
            )
            name = answer["name"]
            # The requester wrote the role, so a site could otherwise ask to be an admin.
            expected = self._federation.participant(name)
            if answer["cert_type"] != expected.get("role", expected["type"]):
                raise InputError(
                    f"{request} asks for another role than {name} has. Have it made again."
                )
            with zipfile.ZipFile(signed) as archive:
                key = fingerprint(x509.load_pem_x509_certificate(archive.read(f"{name}.crt")))
            others = [own for member, own in self._register.keys.items() if member != name]
            if key in (*self._register.revoked, *others):
                raise InputError(
                    f"{request} has a revoked key, or another member's. Have it made again."
                )
            if self._register.keys.get(name, key) != key and not renew:
                raise InputError(f"{name} already has another key. To replace that, add --renew.")
            target = self.folder / "signed" / f"{name}.signed.zip"
            self._record(name, key)
            write_file(target, signed.read_bytes())
        self.publish()
        return target, key

    def revoke(self, name: str) -> None:
        if name in self._federation.members:
            raise InputError(f"{name} is still in the federation file. Remove it there first.")
        if name not in self._register.keys:
            raise InputError(f"{name} has no kit. Name one of: {', '.join(self._register.keys)}.")
        self._record(name, None)
        self.publish()


def _root_fingerprint(root: x509.Certificate) -> str:
    """As NVFlare spells it."""
    return f"SHA256:{root.fingerprint(hashes.SHA256()).hex(':').upper()}"


def make_request(plan: Plan, name: str, out: Path) -> tuple[Path, str]:
    """On the member's own machine. Returns the archive to send, and the key's fingerprint."""
    participant = {
        "name": plan.federation.name,
        "participants": [plan.federation.participant(name)],
    }
    with atomic_folder(out, private=True) as draft, tempfile.TemporaryDirectory() as scratch:
        write_file(Path(scratch, "participant.yaml"), yaml.safe_dump(participant))
        _nvflare("cert", "request", "-p", Path(scratch, "participant.yaml"), "--out", draft)
        _keep_out_of_git(draft)
    return out / f"{name}.request.zip", read_mapping(out / "request.json")["public_key_sha256"]


def assemble_kit(plan: Plan, signed: Path, request: Path, root: str, out: Path) -> Kit:
    """On the member's own machine, from its key and the coordinator's answer."""
    if Kit(out).role is None:
        require_vacant(out)
    if not (request / "request.json").is_file():
        raise InputError(
            f"{request} is not a request's folder. Give the --out of `provision request`."
        )
    with tempfile.TemporaryDirectory(dir=request) as scratch:
        answer = _nvflare(
            "package", signed, "--request-dir", request, "--fingerprint", root, "-w", scratch
        )
        return plan.place(Kit(Path(answer["output_dir"])), out)
