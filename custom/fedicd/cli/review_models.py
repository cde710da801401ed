"""`fedicd review`: refitting the hospital's own model, and choosing the one that coders get."""

from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.coding import Device
from fedicd.cli.review import Since, State, opened, seconds
from fedicd.cli.terminal import progress, say, table

if TYPE_CHECKING:
    from fedicd.review.store.refits import Comparison

_VERDICTS = {"gains": "better", "loses": "worse", "too few notes to tell": "too few to tell"}


def refit(state: State, since: Since = None, device: Device = "auto") -> None:
    """Refit the model on the signed sheets, and show it beside the one in use. Switches nothing."""
    from fedicd.review.refitting import refit as run
    from fedicd.simulation.pace import Pace

    pace = Pace(progress())
    made = run(opened(state), seconds(since), device, pace.now, pace.pulse)
    say(f"Wordings that it was taught, which the Models page lists: {len(made.wordings):,}")
    if made.comparison:
        _show(made.comparison)
    else:
        say("\nThere are too few new patients to hold some out, so it was not compared.")
    say(f"\nTo give it to the coders: fedicd review models --state {state} --use {made.name}")


def _show(compared: "Comparison") -> None:
    gain = compared.gain
    say(f"\nOn signed sheets that neither had learnt from: {gain.notes:,}")
    rows = [["Micro-F1 of the drafted sheets", f"{gain.alone:.3f}", f"{gain.own:.3f}"]]
    if compared.principal_in_use is not None:
        shares = (compared.principal_in_use, compared.principal_refitted)
        rows.append(["Right principal", *(f"{share:.0%}" for share in shares)])
    rows += [
        [f"Corrections of {own.code}", str(own.errors_in_use), str(own.errors_refitted)]
        for own in compared.codes
    ]
    table(["", f"In use: {compared.against}", "Refitted"], rows)
    say(f"Verdict: {_VERDICTS[gain.verdict]} (95% interval {gain.low:+.3f} to {gain.high:+.3f})")


def models(
    state: State,
    use: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give the coders this one, or `base`.")
    ] = None,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="Delete a refit.")] = None,
) -> None:
    """List the service's models, or switch to one. The service needs no restart."""
    from fedicd.review.store.access_log import local_account
    from fedicd.review.store.refits import Refits

    database = opened(state)
    refits = Refits(database)
    if use:
        refits.use(use, local_account())
    if remove:
        with database.writing() as connection:
            refits.remove(connection, remove, local_account())
    base, in_use = refits.base(), refits.in_use().name
    rows = [[base.name, "yes" * (base.name == in_use), "", f"the given model, {base.folder}"]]
    for own in refits.all():
        about = "not compared"
        if own.base != base.digest:
            about = "made from an earlier model"
        elif compared := own.comparison:
            gain = compared.gain
            about = f"F1 {gain.own:.3f}, and {compared.against} {gain.alone:.3f}: "
            about += _VERDICTS[gain.verdict]
        rows.append([own.name, "yes" * (own.name == in_use), f"{own.sheets:,}", about])
    table(["Model", "In use", "Sheets", "About"], rows)
