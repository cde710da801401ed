"""Starting the service: where it listens, and all that runs beside the pages."""

import contextlib
import gc
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from filelock import FileLock, Timeout

from fedicd.errors import InputError
from fedicd.review.coding.dispatcher import Dispatcher
from fedicd.review.service import Service
from fedicd.review.store.database import Database
from fedicd.review.store.patients import Patients
from fedicd.review.store.refits import Refits
from fedicd.review.web import limits
from fedicd.review.web.app import build_app
from fedicd.review.web.visit import Door
from fedicd.site.state_folder import SiteState

# Ten tries at once, then two a minute.
_PASSWORDS = (1 / 30, 10)
_SECONDS_TO_FINISH = 5


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    certificate: Path | None = None
    key: Path | None = None
    proxy: str | None = None
    """The address at which a proxy offers the service over TLS."""

    def check(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise InputError("TLS needs both --certificate and --key. Give the other too.")
        if self.certificate:
            try:
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                context.load_cert_chain(self.certificate, self.key, password="")
            except OSError as error:
                raise InputError(
                    f"{self.certificate} and {self.key} cannot be used: {error.strerror}. Give a "
                    "certificate and its key as PEM files, with no passphrase."
                ) from None
        if self.proxy is not None:
            parts = urlsplit(self.proxy)
            if (
                parts.scheme != "https"
                or self.origin != f"https://{parts.netloc}"
                or not parts.netloc
            ):
                raise InputError(
                    f"--behind-proxy {self.proxy}: give the address that coders type, with https "
                    "and no path, such as https://coding.hospital.example."
                )

    @property
    def origin(self) -> str | None:
        return self.proxy and self.proxy.rstrip("/")

    @property
    def secure(self) -> bool:
        return bool(self.certificate or self.proxy)

    def bind(self) -> socket.socket:
        try:
            family, *_, place = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            if not (self.secure or ipaddress.ip_address(place[0]).is_loopback):
                raise InputError(
                    f"--host {self.host} would send notes and passwords over the network in the "
                    "clear. Give --certificate and --key, or --behind-proxy if a proxy has TLS."
                )
            listener = socket.create_server(place[:2], family=family)
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"Cannot listen on {self.host}, port {self.port}: {error}. "
                "Give another --port or --host."
            ) from None
        # Connections inherit it. Without it, the last piece of an answer waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, listener: socket.socket) -> str:
        bound, port = listener.getsockname()[:2]
        host = socket.getfqdn() if ipaddress.ip_address(bound).is_unspecified else self.host
        host = f"[{host}]" if ":" in host else host
        return self.origin or f"http{'s' * bool(self.certificate)}://{host}:{port}"


@contextlib.contextmanager
def sole_service(database: Database) -> Iterator[None]:
    lock = FileLock(database.folder / "serve.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"A service is running on {database.folder} already. Stop it, or give another --state."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def running(
    database: Database, model: Path, device: str, warn: Callable[[str], None]
) -> Iterator[Service]:
    Refits(database).serve(model)
    for folder in model.resolve().parents:
        site = SiteState(folder)
        if site.config_file.is_file() and site.split_key_file.is_file():
            Patients(database).link_site(folder)
    with contextlib.closing(Dispatcher(database, device, warn)) as dispatcher:
        # Looking for garbage in the catalogue would stop every page for a fifth of a second.
        gc.collect()
        gc.freeze()
        yield Service(database, dispatcher)


def web_server(service: Service, address: Address, rate: float) -> uvicorn.Server:
    door = Door(service, address.origin, address.secure, rate, limits.Allowance(*_PASSWORDS))
    config = uvicorn.Config(
        build_app(door),
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
        # Its lines would hold the ids in the API's paths, and the links that sign users in.
        access_log=False,
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=address.proxy is not None,
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)
