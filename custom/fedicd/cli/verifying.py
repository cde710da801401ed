"""`verify`: which sites signed a model."""

from pathlib import Path
from typing import Annotated

import typer

from fedicd.cli.terminal import say, warn
from fedicd.errors import FedicdError


def verify(
    model: Annotated[Path, typer.Argument(help="A run's `model` folder.")],
    members: Annotated[
        Path | None,
        typer.Option(help="The federation's members.yaml, or a site's peers.yaml."),
    ] = None,
) -> None:
    """Check that a model is the one that its sites signed, and show who they are."""
    from fedicd.documents import read_document
    from fedicd.models.verification import signers
    from fedicd.site.state_folder import Peers

    pins = read_document(Peers, members).sites if members else None
    if not (found := signers(model)):
        raise FedicdError(
            f"No site has signed {model}. Sites sign only a shared model, when they give its final "
            "scores, and those of fedicd 0.1 signed none."
        )
    if strangers := [s.site for s in found if pins is not None and pins.get(s.site) != s.key]:
        raise FedicdError(
            f"{members} does not have the key that signed as {', '.join(strangers)}. Give the list "
            "of members from when the model was trained. If this is it, do not use the model."
        )
    for signer in found:
        say(f"Signed by {signer.site}, with the key {signer.key}")
    if rounds := max(signer.unverified_rounds for signer in found):
        warn(f"An earlier release ran the job up to round {rounds}, and verified no model.")
    if pins is None:
        warn("Anyone can sign under any name. Give --members to check these keys.")
    elif missing := sorted(pins.keys() - {signer.site for signer in found}):
        warn(f"Not signed by {', '.join(missing)}.")
