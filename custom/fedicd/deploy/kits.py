"""The federation file, and NVFlare's central provisioning of hardened kits from it."""

import contextlib
import io
import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from nvflare.lighter.constants import CtxKey
from nvflare.lighter.impl.cert import CertBuilder
from nvflare.lighter.impl.static_file import StaticFileBuilder
from nvflare.lighter.impl.workspace import WorkspaceBuilder
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner
from nvflare.lighter.utils import load_private_key_file
from pydantic import AfterValidator, Field, model_validator

from fedicd.documents import Document, Whole
from fedicd.errors import FedicdError, InputError
from fedicd.flare.kit import Kit
from fedicd.settings import SiteName


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        # NVFlare cuts a longer name short in the certificate.
        if not re.fullmatch(pattern, value) or len(value) > 63:
            raise ValueError(f"should be {expected}, of at most 63 characters")
        return value

    return AfterValidator(check)


_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
Host = Annotated[str, _matching(rf"{_LABEL}(\.{_LABEL})*", "a host name without a port")]
Email = Annotated[
    str, _matching(r"[A-Za-z0-9][\w.%+-]*@[A-Za-z0-9.-]+\.[A-Za-z]{2,}", "an email address")
]


class ServerAddress(Document):
    host: Host
    port: Whole = Field(8002, ge=1, le=65535)


class Federation(Document):
    format: Literal[1] = 1
    name: SiteName
    server: ServerAddress
    policy: str = "standard"
    sites: list[SiteName] = Field(min_length=2)
    admins: list[Email] = Field(min_length=1)
    researchers: list[Email] = Field(default_factory=list)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        # The federation's name is its root certificate's, and kits are folders named after members.
        names = [name.lower() for name in (self.name, *self.members)]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"`{repeated[0]}` is named twice. Give each participant its own name")
        return self

    @property
    def members(self) -> list[str]:
        return [self.server.host, *self.sites, *self.admins, *self.researchers]

    def participant(self, name: str) -> dict[str, Any]:
        """The member as NVFlare describes it."""
        if name == self.server.host:
            ports = {"fed_learn_port": self.server.port, "admin_port": self.server.port}
            return {"name": name, "type": "server", "org": "coordinator", **ports}
        if name in self.sites:
            if name.lower() in ("no", "false", "f", "n", "0"):
                raise InputError(
                    f"NVFlare reads the name {name!r} as false, so that site could never start. "
                    f"Give it another, such as site-{name}."
                )
            return {"name": name, "type": "client", "org": name.replace("-", "_")}
        if name in self.admins or name in self.researchers:
            # Distributed provisioning cannot issue NVFlare's `project_admin`.
            role = "org_admin" if name in self.admins else "lead"
            return {"name": name, "type": "admin", "org": "coordinator", "role": role}
        raise InputError(
            f"{name!r} is not in the federation file. Add it there, "
            f"or name one of: {', '.join(self.members)}."
        )


def build_kits(
    federation: Federation, names: Collection[str], out: Path, authority: Path | None = None
) -> dict[str, Kit]:
    """A kit with a new key for each name. With no `authority`, a throwaway root signs them."""
    participants = [
        federation.participant(n) for n in dict.fromkeys([federation.server.host, *names])
    ]
    project = prepare_project(
        {"api_version": 3, "name": federation.name, "participants": participants}
    )
    if authority is not None:
        project.serialized_root_cert = (authority / "rootCA.pem").read_bytes()
        project.root_private_key = load_private_key_file(authority / "rootCA.key")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    builders = [WorkspaceBuilder(), StaticFileBuilder(config_folder="config"), CertBuilder()]
    # NVFlare keeps a copy of every key in its working folder, which is therefore not kept.
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            context = Provisioner(scratch, builders).provision(project)
        if context.get(CtxKey.BUILD_ERROR):
            raise FedicdError(f"NVFlare could not build the kits: {' '.join(context.get_errors())}")
        for name in names:
            built = Kit(Path(context.get_result_location()) / name)
            built.harden()
            shutil.move(built.folder, out / name)
    return {name: Kit(out.resolve() / name) for name in names}
