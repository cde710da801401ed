"""`fedicd train`: for one hospital with no federation."""

from pathlib import Path
from typing import Annotated

import typer

from fedicd.cli.coding import Device
from fedicd.cli.source_flags import Flags, NotesPath, source_of, with_source_flags
from fedicd.cli.terminal import Overrides, progress, say


@with_source_flags()
def train(
    notes: NotesPath,
    out: Annotated[Path, typer.Option(help="A new folder for the model, metrics and report.")],
    flags: Flags,
    overrides: Overrides = None,
    device: Device = "auto",
) -> None:
    """Train one hospital's own model on its notes alone, with no federation."""
    from fedicd.models.hardware import Hardware
    from fedicd.simulation.one_hospital import train_alone

    hardware = Hardware.choose(device)
    report = train_alone(source_of(notes, flags), out, overrides or (), hardware, progress())
    own = report.own
    say(
        f"\nOn {own['notes']:,} {report.own_split} notes: micro-F1 {own['micro_f1']:.3f}, "
        f"MAP {own['map']:.3f}"
    )
    say(f"Report: {out / 'report.html'}")
    say(f"Model:  {out / 'model'}, which is as sensitive as the notes")
