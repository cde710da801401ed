"""`start`, `offline` and `encoder import`: putting fedicd on a machine, and running it there."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from fedicd.cli.monitoring import Kits, MetricsHost, MetricsPort, announce_exporters
from fedicd.cli.terminal import new_app, progress, say, warn
from fedicd.errors import FedicdError, InputError

encoder = new_app("Encoders that this machine's sites allow.")


def start(
    kits: Kits,
    metrics_host: MetricsHost = None,
    metrics_port: MetricsPort = None,
    no_metrics: Annotated[bool, typer.Option("--no-metrics", help="Serve no metrics.")] = False,
) -> None:
    """Run a server or a site until Ctrl-C. For a pilot, give several kits."""
    from fedicd.flare.kit import Kit
    from fedicd.ops.exporters import LOOPBACK, exporting
    from fedicd.ops.processes import Processes

    if no_metrics and (metrics_host or metrics_port):
        raise InputError("--no-metrics leaves no use for a metrics host or port. Drop one of them.")
    opened = [Kit.open(folder, "server", "site") for folder in kits]
    for kit in opened:
        if kit.role == "site":
            kit.home().policy()
    # A port that nobody asked for is no reason to keep a hospital out of the federation.
    if_taken = None if metrics_port else lambda problem: warn(f"Warning: {problem}")
    exported = [] if no_metrics else opened
    # Being told to stop is how this command is meant to end.
    with (
        contextlib.suppress(KeyboardInterrupt),
        exporting(exported, metrics_host or LOOPBACK, metrics_port, if_taken) as exporters,
        Processes() as processes,
    ):
        for kit in opened:
            processes.start_kit(kit, quiet=len(opened) > 1)
            say(f"Started {kit.name}. Its log is {kit.folder / 'log.txt'}")
        announce_exporters(exporters)
        while not (ended := processes.ended()):
            time.sleep(1)
        if any(processes.started[name].returncode for name in ended):
            raise FedicdError(f"{', '.join(ended)} stopped with an error. Read its log.")


def offline(
    package: Annotated[Path, typer.Argument(help="fedicd's wheel, or its checkout.")],
    out: Annotated[Path, typer.Option(help="A new folder, to carry to the hospitals.")],
    encoders: Annotated[
        list[str] | None,
        typer.Option(
            "--encoder", help="A name or folder; repeat for each. Default: the default one."
        ),
    ] = None,
) -> None:
    """Make a checksummed folder of wheels and encoders, for machines with no internet."""
    from fedicd.ops.offline import write_offline_folder
    from fedicd.settings import DEFAULT_ENCODER, NO_ENCODER

    chosen = [name for name in encoders or [DEFAULT_ENCODER] if name != NO_ENCODER]
    checksum = write_offline_folder(package, chosen, out, progress())
    say(f"Wrote {out}. Tell each hospital by another channel the SHA-256 of SHA256SUMS:")
    say(checksum)


@encoder.command("import")
def import_encoder(
    source: Annotated[
        str, typer.Argument(metavar="NAME|FOLDER", help="A Hugging Face checkpoint.")
    ],
    name: Annotated[str | None, typer.Option(help="What jobs will call it.")] = None,
) -> None:
    """Copy an encoder as safetensors, and allow it at the sites that this account runs."""
    from fedicd.learning.store import account_folder, default_name, folder_name, locate
    from fedicd.settings import NO_ENCODER, check_encoder_name

    locate(source)
    name = name or default_name(source)
    try:
        if check_encoder_name(name) == NO_ENCODER:
            raise ValueError("means no encoder")
    except ValueError as error:
        raise InputError(f"{name!r} {error}. Give another --name.") from None
    from fedicd.learning.importing import import_checkpoint

    checkpoint = import_checkpoint(source, account_folder() / folder_name(name))
    say(f"Imported {name} to {checkpoint.folder}\nDigest: {checkpoint.digest}")
