"""Everything that could stop a site from taking part, found in one pass."""

import contextlib
import os
import shutil
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from cryptography import x509

from fedicd.corpus.source import Source
from fedicd.deploy.languages import language_warning, reads_titles
from fedicd.deploy.opt_outs import describe_held_back, describe_list
from fedicd.deploy.sites import check_dataset, membership_code, read_members, require_apart
from fedicd.errors import FedicdError, InputError
from fedicd.flare.kit import Kit
from fedicd.job import Job
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import cached_download
from fedicd.protocol.refusals import Refused
from fedicd.protocol.wire import LINK_BYTES_PER_SECOND
from fedicd.settings import Settings
from fedicd.site.admission import Proposal, admit, examine
from fedicd.site.approval.consent import Consent
from fedicd.site.approval.desk import Desk
from fedicd.site.budget.spending import Spending
from fedicd.site.budget.statement import statement
from fedicd.site.changes import notice_changes
from fedicd.site.differencing.holding_back import holding_back
from fedicd.site.known_notes import require_same_identifiers
from fedicd.site.room import memory_limit
from fedicd.site.state_folder import SiteState

_EXPIRY_WARNING_DAYS = 30
# Room for a model, an encoder and logs. The cache takes what is left, up to its own limit.
_LEAST_FREE_GB = 2


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    text: str


def _attempt(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except (FedicdError, OSError) as error:
        return Finding(subject, False, str(error))


def check_site(kit: Kit) -> Iterator[Finding]:
    yield _attempt("kit settings", partial(_hardening, kit))
    yield _attempt("certificate", lambda: _expiry(kit.identity().certificate))
    yield _attempt("root", lambda: _expiry(kit.root()))
    yield _attempt("server", partial(_server, kit))
    yield (state := _attempt("state folder", partial(_state_folder, kit)))
    if not state.ok:
        return
    site_state = kit.site_state()
    notice_changes(site_state)
    yield _attempt("policy", partial(_policy, site_state))
    yield _attempt("peers", partial(_peers, site_state, kit))
    yield _attempt("audit log", partial(_audit_log, site_state))
    yield _attempt("ledger", partial(_ledger, site_state))
    yield _attempt("disk", partial(_disk, site_state))
    yield (settings := _attempt("site settings", partial(_settings, site_state, kit)))
    if settings.ok:
        yield _attempt("opt-outs", partial(describe_list, site_state))
        yield _attempt("device", partial(_device, site_state))
        for name, source in site_state.config().datasets.items():
            yield _attempt(f"dataset {name}", partial(_dataset, site_state, source))
            yield from _identifiers(site_state, name)
            yield from _held_back(site_state, name)
    yield from _encoders(site_state)


def check_job(kit: Kit, job: Job) -> Iterator[Finding]:
    """Whether this site would accept the job, and what each stage would cost it."""
    from fedicd.site.estimate import estimate

    try:
        site_state = kit.site_state()
        policy = site_state.policy()
        proposal = examine(job.start([kit.name]), site_state, policy)
        admitted = admit(proposal.start, site_state, policy, proposal)
        require_same_identifiers(
            site_state, policy, admitted.datasets, private=job.settings.private
        )
        admitted = holding_back(admitted, site_state, policy)
        spending = Spending(admitted, site_state, policy.dp, "")
    except FedicdError as error:
        yield Finding("job", False, f"it would be refused. {error}")
        return
    yield _attempt("job, approval", partial(_approval, proposal, site_state))
    yield Finding("job, privacy", True, _privacy_cost(spending))
    for line in admitted.left_out:
        yield Finding("job, patients", True, line)
    texts = (note.text for note in admitted.coded.get("train", ()))
    if reads_titles(job.settings) and (
        warning := language_warning(texts, job.titles, admitted.encoder_files)
    ):
        yield Finding("job, language", True, f"Warning: {warning}")

    def costs(settings: Settings) -> str:
        # An evaluation costs what its bundle's settings make it cost.
        if admitted.bundle and settings.stage == "evaluate":
            settings = admitted.bundle.settings.model_copy(update={"stage": "evaluate"})
        cost = estimate(admitted, settings, site_state)
        text = (
            f"about {_duration(cost.compute_seconds)} of work, "
            f"and {_duration(cost.transfer_bytes / LINK_BYTES_PER_SECOND)} of transfers "
            f"at 20 Mbit/s ({cost.transfer_bytes / 1e6:,.0f} MB); "
            f"{cost.memory_bytes / 1e9:.1f} GB of memory, {cost.disk_bytes / 1e9:.2f} GB of disk, "
            f"and {cost.cache_bytes / 1e9:.2f} GB of cache (limit {site_state.config().cache_gb:g})"
        )
        if cost.disk_bytes > shutil.disk_usage(site_state.folder).free:
            raise InputError(f"{text}. That is more disk than is free. Free some.")
        if cost.memory_bytes > memory_limit():
            raise InputError(f"{text}. That is more memory than this machine has.")
        return text

    for settings in job.settings.stages():
        yield _attempt(f"job, {settings.stage}", partial(costs, settings))


def _approval(proposal: Proposal, site_state: SiteState) -> str:
    desk = Desk(site_state.folder, site_state.audit)
    consent = Consent(proposal, site_state, site_state.policy(), desk, lambda: None, "")
    if consent.declined:
        raise InputError("it was declined here. `fedicd site approve` undoes that.")
    return "it would wait for `fedicd site approve`" if consent.would_wait else "it would not wait"


def _privacy_cost(spending: Spending) -> str:
    if spending.job.settings.preflight:
        return "a preflight spends no budget"
    if not spending.plan:
        return "it has no differential privacy, so ε becomes unbounded for its patients"
    return "within budget; " + "; ".join(
        f"{stage.stage}, {split}: {len(use.subjects):,} patients, noise {use.mechanism.noise:.2f}"
        for stage, uses in zip(spending.job.stages, spending.plan, strict=True)
        for split, use in uses.items()
    )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _hardening(kit: Kit) -> str:
    if drift := kit.drift():
        raise InputError(
            f"{'; '.join(drift)}. Remove what was added, then run `fedicd site init` again."
        )
    return "hardened"


def _expiry(certificate: x509.Certificate) -> str:
    end, now = certificate.not_valid_after_utc, datetime.now(UTC)
    if now < certificate.not_valid_before_utc:
        raise InputError("it is not valid yet. Check this machine's clock.")
    if (end - now).days < _EXPIRY_WARNING_DAYS:
        raise InputError(
            f"it expires or expired on {end:%Y-%m-%d}. Ask the coordinator to renew it."
        )
    return f"valid until {end:%Y-%m-%d}"


def _server(kit: Kit) -> str:
    host, port = kit.server_address()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(kit.startup / "rootCA.pem")
    context.load_cert_chain(kit.startup / "client.crt", kit.startup / "client.key")
    try:
        with (
            socket.create_connection((host, port), 10) as plain,
            context.wrap_socket(plain, server_hostname=host) as secure,
        ):
            # Under TLS 1.3 a server's verdict on our certificate comes after the handshake.
            with contextlib.suppress(ssl.SSLError, ConnectionError):
                secure.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
                if secure.recv(1):
                    return f"{host}:{port} answers with a certificate of this federation"
            raise InputError(f"{host}:{port} refuses this kit's certificate. Ask for a new kit.")
    except ssl.SSLError as error:
        raise InputError(
            f"{host}:{port} is not this federation's server ({error.reason}). "
            "Check the kit, and exempt the server from any proxy that inspects TLS."
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot reach {host}:{port} ({error.strerror or 'no answer'}). "
            "Check that the server runs, and that this one outbound port is open."
        ) from None


def _state_folder(kit: Kit) -> str:
    folder = kit.site_state().folder
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"{folder} is missing or not writable. Restore it, or use its account.")
    return str(folder)


def _settings(site_state: SiteState, kit: Kit) -> str:
    config = site_state.config()
    require_apart(kit, site_state.folder, config)
    return f"validation {config.split.validation:g}, test {config.split.test:g}"


def _dataset(site_state: SiteState, source: Source) -> str:
    floor = 1
    # A damaged policy is a finding of its own.
    with contextlib.suppress(InputError):
        floor = site_state.policy().min_support
    return "\n        ".join(check_dataset(source, site_state.splitter(), floor))


def _identifiers(site_state: SiteState, dataset: str) -> Iterator[Finding]:
    # The notes, the policy and the key each have a finding of their own.
    with contextlib.suppress(InputError, OSError):
        policy = site_state.policy()
        try:
            require_same_identifiers(site_state, policy, [dataset], private=policy.dp.required)
        except Refused as refusal:
            if refusal.rule == "identifiers":
                yield Finding(f"dataset {dataset}", False, f"a job would be refused by {refusal}")


def _held_back(site_state: SiteState, dataset: str) -> Iterator[Finding]:
    subject = f"dataset {dataset}, held back"
    try:
        lines = describe_held_back(site_state, dataset)
    except Refused as refusal:
        yield Finding(subject, False, f"a job without DP would be refused by {refusal}")
    except (InputError, OSError):
        # The notes, the policy, the ledger and the opt-outs each have a finding of their own.
        return
    else:
        yield Finding(subject, True, "\n        ".join(lines) or "nobody")


def _policy(site_state: SiteState) -> str:
    policy = site_state.policy()
    absent = "allowed" if policy.allow_absent_sites else "refused"
    scratch = Desk(site_state.folder, site_state.audit).is_scratch
    return (
        f"approval {'of every job by the scratch site itself' if scratch else policy.approval}, "
        f"min_sites {policy.min_sites}, min_support {policy.min_support}, "
        f"min_difference {policy.min_difference}, absent sites {absent}, "
        f"differential privacy {'required' if policy.dp.required else 'optional'}"
    )


def _ledger(site_state: SiteState) -> str:
    return statement(site_state.ledger(), site_state.policy().dp).headline()


def _peers(site_state: SiteState, kit: Kit) -> str:
    site_state.peers()
    peers = read_members(site_state.peers_file, kit)
    if site_state.policy_file.exists() and len(peers.sites) < site_state.policy().min_sites:
        raise InputError(
            "fewer sites are pinned than `min_sites`. Accept the current members file."
        )
    return f"{', '.join(peers.sites)}; membership code {membership_code(peers)}"


def _audit_log(site_state: SiteState) -> str:
    if not os.access(site_state.audit.path, os.W_OK):
        raise InputError(f"{site_state.audit.path} is missing or not writable. Restore it.")
    linked = [follows for _, _, follows in site_state.audit.read()]
    if not all(linked):
        raise InputError(
            f"it was damaged or edited at line {linked.index(False) + 1}. Investigate."
        )
    return f"{len(linked):,} entries"


def _disk(site_state: SiteState) -> str:
    free = shutil.disk_usage(site_state.folder).free / 1e9
    if free < _LEAST_FREE_GB:
        raise InputError(f"only {free:.1f} GB is free. Free {_LEAST_FREE_GB} GB or more.")
    return f"{free:.0f} GB free"


def _device(site_state: SiteState) -> str:
    from fedicd.site.device import site_hardware

    hardware = site_hardware(site_state)
    return f"{hardware.device}, {hardware.precision}"


def _loads(find: Callable[[], EncoderFiles]) -> str:
    from fedicd.models.encoders.encoder import Encoder
    from fedicd.models.hardware import Hardware

    encoder_files = find()
    Encoder(encoder_files, chunk_tokens=128, hardware=Hardware.choose("cpu")).encode(["prueba"])
    return f"loads; digest {encoder_files.digest}"


def _encoders(site_state: SiteState) -> Iterator[Finding]:
    """Never touches the network: an encoder counts only if it is on this machine already."""
    store = site_state.encoders
    finders: dict[str, Callable[[], EncoderFiles]] = {
        n: partial(store.open, n) for n in store.names()
    }
    try:
        listed = site_state.policy().encoders
    except InputError:
        listed = []
    for name in listed:
        if name not in finders and (folder := cached_download(name)):
            finders[name] = partial(EncoderFiles, folder)
    for name, find in finders.items():
        yield _attempt(f"encoder {name}", partial(_loads, find))
    if listed and not finders:
        yield Finding(
            "encoder",
            True,
            "none is on this machine. The default job needs none, and others may need "
            "`fedicd encoder import`.",
        )
