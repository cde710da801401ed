"""`fedicd review`: who may use the coders' service."""

from enum import StrEnum
from typing import Annotated

import typer

from fedicd.cli.review import State, opened
from fedicd.cli.terminal import say, table


class RoleChoice(StrEnum):
    coder = "coder"
    supervisor = "supervisor"
    system = "system"
    monitor = "monitor"


Name = Annotated[str, typer.Argument(help="The user, who is added if new.")]


def token(
    name: Name,
    state: State,
    role: Annotated[RoleChoice | None, typer.Option(help="Default: system.")] = None,
) -> None:
    """Print a new token for the API. It is not shown again."""
    from fedicd.review.store.access_log import local_account
    from fedicd.review.store.users import Users

    users = Users(opened(state, create=True))
    say(users.issue("token", name, role.value if role else None, local_account()))


def link(
    name: Name,
    state: State,
    role: Annotated[RoleChoice | None, typer.Option(help="Default: coder.")] = None,
) -> None:
    """Print a link that signs a person in once, so that they can choose a password."""
    from fedicd.review.store.access_log import local_account
    from fedicd.review.store.users import Users

    database = opened(state)
    address = database.address()
    secret = Users(database).issue("link", name, role.value if role else None, local_account())
    say(f"{address}/sign-in?invitation={secret}")


def revoke(name: Annotated[str, typer.Argument(help="The user.")], state: State) -> None:
    """End a user's password, sessions, links and tokens at once."""
    from fedicd.review.store.access_log import local_account
    from fedicd.review.store.users import Users

    Users(opened(state)).revoke(name, local_account())
    say(f"Revoked {name}. A new link or token lets them in again.")


def users(state: State) -> None:
    """List the users."""
    from fedicd.review.store.users import Users

    table(
        ["Name", "Role", "Access", "Password", "Tokens"],
        [
            [
                *(own["name"], own["role"], "yes" if own["active"] else "revoked"),
                *("set" if own["has_password"] else "none", own["tokens"]),
            ]
            for own in Users(opened(state)).all()
        ],
    )
