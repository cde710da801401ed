"""Named users, and the passwords, tokens, links and sessions by which they are known."""

import contextlib
import functools
import re
import secrets
import time
import unicodedata
from dataclasses import dataclass
from http import HTTPStatus
from sqlite3 import Connection, Row
from typing import Literal, get_args

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from fedicd.digest import digest
from fedicd.reports.translation import translatable
from fedicd.review.refusal import Refusal
from fedicd.review.store import access_log
from fedicd.review.store.database import Database

Role = Literal["coder", "supervisor", "system", "monitor"]
ROLES: tuple[Role, ...] = get_args(Role)
PEOPLE: tuple[Role, ...] = ("coder", "supervisor")
Kind = Literal["token", "session", "link"]

FIRST_USER = "admin"
SHORTEST_PASSWORD = 12
IDLE_SECONDS = 3600
_LIFETIMES: dict[Kind, float] = {"token": float("inf"), "session": 12 * 3600, "link": 24 * 3600}
# A session's use is written down no more often, so that most requests only read.
_SECONDS_BETWEEN_USES = 60
_NAME = re.compile(r"\w[\w.@-]{0,63}")
_hasher = PasswordHasher()


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    has_password: bool = False
    by_link: bool = False
    """Whether this session began with a link, which stands in for a forgotten password."""


class Users:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Row]:
        with self._database.reading() as connection:
            return connection.execute(
                "SELECT name, role, active, password IS NOT NULL AS has_password, (SELECT count(*)"
                " FROM credentials WHERE user = name AND kind = 'token') AS tokens FROM users"
                " ORDER BY name"
            ).fetchall()

    def first_link(self) -> str | None:
        """Until a supervisor has a password, or staff have revoked the first user."""
        users = self.all()
        if any(u["role"] == "supervisor" and u["has_password"] for u in users) or any(
            u["name"].lower() == FIRST_USER and not (u["active"] and u["role"] == "supervisor")
            for u in users
        ):
            return None
        return self.issue("link", FIRST_USER, "supervisor", access_log.local_account())

    def issue(self, kind: Literal["token", "link"], name: str, role: Role | None, by: str) -> str:
        """Adds the user, or brings back a revoked one. A new link ends their earlier one."""
        name = unicodedata.normalize("NFC", name.strip())
        if not _NAME.fullmatch(name):
            raise Refusal(
                HTTPStatus.UNPROCESSABLE_ENTITY,
                translatable("A user's name has up to 64 letters, digits and . _ - @, no spaces."),
            )
        with self._database.writing() as connection:
            known = connection.execute("SELECT * FROM users WHERE name = ?", [name]).fetchone()
            usual: Role = "system" if kind == "token" else "coder"
            role = role or (known["role"] if known and known["active"] else usual)
            if kind == "link" and role not in PEOPLE:
                raise Refusal(
                    HTTPStatus.CONFLICT,
                    translatable("%(name)s is a program, which needs a token and not a link."),
                    name=name,
                )
            if known and known["active"] and known["role"] != role:
                raise Refusal(
                    HTTPStatus.CONFLICT,
                    translatable("%(name)s has another role. To change it, revoke them first."),
                    name=name,
                )
            connection.execute(
                "INSERT INTO users (name, role) VALUES (?1, ?2)"
                " ON CONFLICT DO UPDATE SET role = ?2, active = 1",
                [name, role],
            )
            if kind == "link":
                connection.execute(
                    "DELETE FROM credentials WHERE user = ? AND kind = 'link'", [name]
                )
            access_log.record(connection, by, f"issued {kind}", detail=f"{name} ({role})")
            return _new_secret(connection, name, kind)

    def revoke(self, name: str, by: str) -> None:
        """The name stays, since histories and the access log have it."""
        name = unicodedata.normalize("NFC", name.strip())
        with self._database.writing() as connection:
            if (
                not _NAME.fullmatch(name)
                or not connection.execute(
                    "UPDATE users SET active = 0, password = NULL WHERE name = ?", [name]
                ).rowcount
            ):
                raise Refusal(
                    HTTPStatus.NOT_FOUND,
                    translatable("There is no user %(name)s. Check the list of users."),
                    name=name,
                )
            connection.execute("DELETE FROM credentials WHERE user = ?", [name])
            access_log.record(connection, by, "revoked", detail=name)

    def holder_of(self, kind: Kind, secret: str) -> User | None:
        with self._database.reading() as connection:
            row = _valid(connection, kind, secret)
        if row is None:
            return None
        if kind == "session" and time.time() - row["used"] > _SECONDS_BETWEEN_USES:
            with self._database.writing() as connection:
                connection.execute(
                    "UPDATE credentials SET used = ? WHERE digest = ?", [time.time(), row["digest"]]
                )
        return User(row["name"], row["role"], row["password"] is not None, bool(row["by_link"]))

    def sign_in_by_link(self, link: str) -> str | None:
        """A session. The link works once."""
        with self._database.writing() as connection:
            if (row := _valid(connection, "link", link)) is None:
                return None
            connection.execute("DELETE FROM credentials WHERE digest = ?", [row["digest"]])
            return _new_session(connection, row["name"], by_link=True)

    def sign_in(self, name: str, password: str) -> str | None:
        row, right = self._verify(name, password)
        with self._database.writing() as connection:
            # Verifying takes long enough for a revocation to come in between.
            if row and right and _user(connection, name) == row:
                return _new_session(connection, row["name"], by_link=False)
            # An unknown name may be a password that was typed in the wrong place.
            access_log.record(connection, row["name"] if row else "?", "wrong password")
        return None

    def sign_out(self, session: str) -> None:
        with self._database.writing() as connection:
            connection.execute("DELETE FROM credentials WHERE digest = ?", [digest(session)])

    def set_password(self, user: User, current: str, new: str) -> str:
        """Ends all of the user's sessions, and gives a new one."""
        if not user.by_link and not self._verify(user.name, current)[1]:
            raise Refusal(HTTPStatus.FORBIDDEN, translatable("The current password is wrong."))
        if len(new) < SHORTEST_PASSWORD:
            raise Refusal(
                HTTPStatus.UNPROCESSABLE_ENTITY,
                translatable("A password needs at least %(count)s characters."),
                count=SHORTEST_PASSWORD,
            )
        hashed = _hasher.hash(_as_bytes(new))
        with self._database.writing() as connection:
            if not connection.execute(
                "UPDATE users SET password = ? WHERE name = ? AND active", [hashed, user.name]
            ).rowcount:
                raise Refusal(HTTPStatus.UNAUTHORIZED, translatable("Sign in first."))
            connection.execute(
                "DELETE FROM credentials WHERE user = ? AND kind != 'token'", [user.name]
            )
            access_log.record(connection, user.name, "set password")
            return _new_secret(connection, user.name, "session")

    def _verify(self, name: str, password: str) -> tuple[Row | None, bool]:
        with self._database.reading() as connection:
            row = _user(connection, name)
        stored = row["password"] if row else None
        with contextlib.suppress(VerificationError):
            # It takes as long for a name that nobody has.
            return row, _hasher.verify(stored or _decoy(), _as_bytes(password)) and bool(stored)
        return row, False


@functools.cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_bytes())


def _as_bytes(password: str) -> bytes:
    """Keyboards differ in how they compose an accent."""
    return unicodedata.normalize("NFKC", password).encode("utf-8", "surrogatepass")


def _user(connection: Connection, name: str) -> Row | None:
    name = unicodedata.normalize("NFC", name.strip())
    if not _NAME.fullmatch(name):
        return None
    return connection.execute("SELECT * FROM users WHERE name = ? AND active", [name]).fetchone()


def _valid(connection: Connection, kind: Kind, secret: str) -> Row | None:
    row = connection.execute(
        "SELECT * FROM credentials JOIN users ON name = user WHERE digest = ? AND kind = ?",
        [digest(secret), kind],
    ).fetchone()
    now = time.time()
    if row is None or now - row["created"] > _LIFETIMES[kind]:
        return None
    return None if kind == "session" and now - row["used"] > IDLE_SECONDS else row


def _new_session(connection: Connection, name: str, *, by_link: bool) -> str:
    connection.execute(
        "DELETE FROM credentials WHERE kind = 'session' AND created < ?",
        [time.time() - _LIFETIMES["session"]],
    )
    access_log.record(connection, name, "signed in", detail="by link" if by_link else None)
    return _new_secret(connection, name, "session", by_link=by_link)


def _new_secret(connection: Connection, name: str, kind: Kind, *, by_link: bool = False) -> str:
    """It is too long to guess, so a plain digest keeps it as well as a slow one would."""
    secret, now = secrets.token_hex(32), time.time()
    connection.execute(
        "INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?)",
        [digest(secret), name, kind, now, now, by_link],
    )
    return secret
