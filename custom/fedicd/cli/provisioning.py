"""`fedicd provision`: for the coordinator, and for members who keep their own keys."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.assets import asset_folder
from fedicd.cli.terminal import new_app, say
from fedicd.errors import InputError
from fedicd.files import write_file

if TYPE_CHECKING:
    from fedicd.deploy.provision import Authority

app = new_app("Make startup kits for the server, the sites and the admins.")

FederationFile = Annotated[Path, typer.Argument(help="The federation file.")]
CoordinatorFolder = Annotated[Path, typer.Option(help="The coordinator's folder, with the root.")]


def _authority(file: Path, folder: Path) -> "Authority":
    from fedicd.deploy.provision import Authority, Plan

    authority = Authority(Plan.read(file), folder)
    if authority.created:
        say(f"Created a new root in {authority.folder}. Back it up, and keep it off the server.")
    return authority


def _show_membership(authority: "Authority") -> None:
    from fedicd.deploy.sites import membership_code

    say(f"Root: {authority.root_fingerprint}")
    if authority.waiting:
        say(f"Still without a kit: {', '.join(authority.waiting)}")
    say(f"Members file: {authority.members_file}")
    say(f"Membership code: {membership_code(authority.peers)}")


@app.command()
def template(
    out: Annotated[Path, typer.Option(help="A new file.")] = Path("federation.yaml"),
) -> None:
    """Write a federation file to edit. As it stands, it is a pilot on this machine."""
    if out.exists():
        raise InputError(f"{out} already exists. Edit it, or give another --out.")
    write_file(out, (asset_folder("provisioning") / "federation.yaml").read_bytes())
    say(f"Wrote {out}")


@app.command()
def central(
    file: FederationFile,
    out: CoordinatorFolder,
    renew: Annotated[list[str] | None, typer.Option(help="A member who gets a new key.")] = None,
) -> None:
    """For pilots: make every missing kit here, private keys included."""
    authority = _authority(file, out)
    for kit in authority.issue_kits(renew or ()):
        say(f"Kit for {kit.name}: {kit.folder}")
    _show_membership(authority)


@app.command()
def request(
    file: FederationFile,
    name: Annotated[
        str, typer.Argument(help="The site, the server's host, or an admin's address.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the key and the request.")],
) -> None:
    """On a member's own machine: make its key, and a request that does not hold the key."""
    from fedicd.deploy.provision import Plan, make_request

    archive, key = make_request(Plan.read(file), name, out)
    say(f"Send the coordinator only this file: {archive}\nKey fingerprint: {key}")


@app.command()
def approve(
    file: FederationFile,
    requests: Annotated[list[Path], typer.Argument(help="Members' request archives.")],
    out: CoordinatorFolder,
    renew: Annotated[bool, typer.Option("--renew", help="Replace a member's earlier key.")] = False,
) -> None:
    """At the coordinator: sign requests."""
    authority = _authority(file, out)
    for archive in requests:
        signed, key = authority.approve(archive, renew=renew)
        say(f"Return {signed}, once its owner confirms the key fingerprint {key}")
    _show_membership(authority)


@app.command()
def kit(
    file: FederationFile,
    signed: Annotated[Path, typer.Argument(help="The archive that the coordinator returned.")],
    request: Annotated[Path, typer.Option(help="The folder that holds the key.")],
    root: Annotated[str, typer.Option(help="The root's fingerprint, got by another channel.")],
    out: Annotated[Path, typer.Option(help="A new folder, or the kit to renew.")],
) -> None:
    """On a member's own machine: assemble its kit."""
    from fedicd.deploy.provision import Plan, assemble_kit

    made = assemble_kit(Plan.read(file), signed, request, root, out)
    say(f"Kit for {made.name}: {made.folder}")


@app.command()
def revoke(
    file: FederationFile,
    name: Annotated[str, typer.Argument(help="A member who was removed from the federation file.")],
    out: CoordinatorFolder,
) -> None:
    """End a site's membership. The root stays."""
    if not out.is_dir():
        raise InputError(f"{out} is not the coordinator's folder. Check the path.")
    authority = _authority(file, out)
    authority.revoke(name)
    if "@" in name:
        say("Warning: NVFlare has no revocation list, so this kit logs in until it expires.")
    else:
        say(f"Run `disable_client {name}` in the console, and send the sites the members file.")
    _show_membership(authority)
