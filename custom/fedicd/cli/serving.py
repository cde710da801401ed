"""`fedicd serve`: the coders' service."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.coding import Device, ModelFolder
from fedicd.cli.review import State, add_notes, opened
from fedicd.cli.source_flags import Flags, source_of, with_source_flags
from fedicd.cli.terminal import say, warn
from fedicd.corpus.source import Source
from fedicd.errors import InputError

if TYPE_CHECKING:
    from fedicd.review.serving import Address

DEFAULT_PORT, DEFAULT_RATE = 8750, 50


@with_source_flags(codes=False)
def serve(
    model: ModelFolder,
    state: State,
    flags: Flags,
    notes: Annotated[Path | None, typer.Option(help="An export to add to the worklist.")] = None,
    watch: Annotated[
        Path | None, typer.Option(help="A folder whose exports are added as they come.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = DEFAULT_PORT,
    host: Annotated[str, typer.Option(help="Any but loopback needs TLS.")] = "127.0.0.1",
    certificate: Annotated[Path | None, typer.Option(help="For TLS, as PEM.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
    behind_proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="The https address of a proxy in front.")
    ] = None,
    rate: Annotated[
        int, typer.Option(min=1, help="Requests a second, for each user.")
    ] = DEFAULT_RATE,
    device: Device = "auto",
) -> None:
    """Run the coders' worklist and the API, inside the hospital."""
    from fedicd.review.serving import Address

    if flags and not (notes or watch):
        raise InputError("The flags for reading tables need --notes or --watch. Give one.")
    address = Address(host, port, certificate, key, behind_proxy)
    source = source_of(notes, flags) if notes else None
    run_service(model, state, address, source, (watch, flags) if watch else None, rate, device)


def run_service(
    model: Path,
    state: Path,
    address: "Address",
    notes: Source | None,
    watched: tuple[Path, Flags] | None = None,
    rate: int = DEFAULT_RATE,
    device: str = "auto",
) -> None:
    """Until Ctrl-C."""
    from fedicd.models.bundle import find_bundle
    from fedicd.review.serving import running, sole_service, web_server
    from fedicd.review.watching import watching

    find_bundle(model)
    address.check()
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(address.bind())
        database = stack.enter_context(contextlib.closing(opened(state, create=True)))
        stack.enter_context(sole_service(database))
        if notes:
            add_notes(database, notes)
        if watched:
            stack.enter_context(watching(database, *watched))
        service = stack.enter_context(running(database, model, device, warn))
        server, url = web_server(service, address, rate), address.url(listener)
        database.remember_address(url)
        if link := service.users.first_link():
            say(
                f"Sign in as the first supervisor. This link works once:\n{url}/sign-in?link={link}"
            )
        else:
            say(f"The worklist is at {url}/")
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
