"""`start`, `offline` and `encoder import`: putting fedicd on a machine, and running it there."""

import contextlib
import functools
import time
from pathlib import Path
from typing import Annotated, Literal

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
    from fedicd.deploy.exporters import LOOPBACK, exporting
    from fedicd.deploy.processes import Processes
    from fedicd.flare.kit import Kit
    from fedicd.flare.sole_use import sole_use
    from fedicd.site.changes import notice_changes

    if no_metrics and (metrics_host or metrics_port):
        raise InputError("--no-metrics leaves no use for a metrics host or port. Drop one of them.")
    opened = [Kit.open(folder, "server", "site") for folder in kits]
    for kit in opened:
        if kit.role == "site":
            kit.site_state().policy()
            notice_changes(kit.site_state())
    # A port that nobody asked for is no reason to keep a hospital out of the federation.
    if_taken = None if metrics_port else lambda problem: warn(f"Warning: {problem}")
    exported = [] if no_metrics else opened
    # Being told to stop is how this command is meant to end.
    with (
        contextlib.suppress(KeyboardInterrupt),
        sole_use(opened),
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
            log = "`console.log` in its kit" if len(opened) > 1 else "its log, or the lines above"
            raise FedicdError(f"{', '.join(ended)} stopped with an error. Read {log}.")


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
    from fedicd.deploy.offline import write_offline_folder
    from fedicd.settings import DEFAULT_ENCODER, NO_ENCODER

    chosen = [name for name in encoders or [DEFAULT_ENCODER] if name != NO_ENCODER]
    checksum = write_offline_folder(package, chosen, out, progress())
    say(f"Wrote {out}. Tell each hospital by another channel the SHA-256 of SHA256SUMS:")
    say(checksum)


@encoder.command("import")
def import_encoder(
    source: Annotated[
        str | None, typer.Argument(metavar="[NAME|FOLDER]", help="A Hugging Face checkpoint.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What jobs will call it.")] = None,
    vectors: Annotated[
        list[Path] | None,
        typer.Option(help="In place of a checkpoint, a file of word vectors; repeat for each."),
    ] = None,
    combine: Annotated[
        Literal["concatenate", "average"] | None,
        typer.Option(help="What to do with several files of vectors. Default: concatenate."),
    ] = None,
    max_words: Annotated[
        int | None, typer.Option(min=1, help="Read only this many words of each file of vectors.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Only write it to this new folder, and allow it nowhere.")
    ] = None,
) -> None:
    """Copy an encoder as safetensors, and allow it at the sites that this account runs."""
    from fedicd.files import require_vacant
    from fedicd.models.encoders.store import default_name, locate

    if bool(source) == bool(vectors):
        raise InputError("Give either a checkpoint's name or folder, or --vectors FILE.")
    if source and (combine or max_words):
        raise InputError("--combine and --max-words are for --vectors. Drop them.")
    if out and name:
        raise InputError("A folder from --out has no name until it is imported. Drop one of them.")
    if source:
        locate(source)
    if out:
        require_vacant(out)
        target = out
    else:
        name = name or (default_name(source) if source else None)
        target = _import_folder(name)
    from fedicd.models.encoders.importing import import_checkpoint, install
    from fedicd.models.encoders.vector_import import write_word_vectors

    write = functools.partial(
        write_word_vectors,
        vectors or [],
        average=combine == "average",
        max_words=max_words,
        announce=progress(),
    )
    encoder_files = import_checkpoint(source, target) if source else install(write, target)
    done = "Wrote" if out else f"Imported {name} to"
    say(f"{done} {encoder_files.folder}\nDigest: {encoder_files.digest}")


def _import_folder(name: str | None) -> Path:
    from fedicd.models.encoders.store import account_folder, folder_name
    from fedicd.settings import NO_ENCODER, check_encoder_name

    if name is None:
        raise InputError("Word vectors need a --name for jobs to call them by, or --out FOLDER.")
    try:
        if check_encoder_name(name) == NO_ENCODER:
            raise ValueError("means no encoder")
    except ValueError as error:
        raise InputError(f"{name!r} {error}. Give another --name.") from None
    return account_folder() / folder_name(name)
