"""The three ways in which `simulate` runs a job. Each leaves the result and `server/` in `out`."""

import contextlib
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fedicd.deploy.console import Console, gather_result
from fedicd.deploy.jobs import CONFIG
from fedicd.deploy.kits import Federation, ServerAddress, build_kits
from fedicd.deploy.processes import Processes, free_port
from fedicd.errors import FedicdError
from fedicd.flare.kit import Kit
from fedicd.secagg.identity import ThrowawayAuthority
from fedicd.server.run import RunFolder, run_job
from fedicd.simulation.inprocess import InProcessTransport
from fedicd.simulation.pace import Announce
from fedicd.simulation.scratch_sites import ScratchSites
from fedicd.site.session import Site

_ADMIN = "admin@simulation.example"
_START_SECONDS = 180
# The sites share this machine's cores, and each sets its own number of torch threads.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


@dataclass(frozen=True)
class LocalFederation:
    server: Kit
    sites: dict[str, Kit]
    admin: Kit
    port: int

    @classmethod
    def provision(cls, scratch_sites: ScratchSites, folder: Path) -> "LocalFederation":
        address = ServerAddress(host="localhost", port=free_port())
        federation = Federation(
            name="fedicd-simulation",
            server=address,
            sites=list(scratch_sites.notes),
            admins=[_ADMIN],
        )
        kits = build_kits(federation, federation.members, folder)
        sites = {name: kits[name] for name in federation.sites}
        scratch_sites.install_in_kits(kits[address.host], sites)
        return cls(kits[address.host], sites, kits[_ADMIN], address.port)

    @contextlib.contextmanager
    def running(self) -> Iterator[Console]:
        with Processes(_ONE_THREAD) as processes:
            processes.start_kit(self.server)
            wait_for_port(self.port, processes)
            for kit in self.sites.values():
                processes.start_kit(kit)
            with Console(self.admin, processes.require_running) as console:
                console.wait_for_sites(len(self.sites))
                yield console


def wait_for_port(port: int, processes: Processes) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return
        processes.require_running()
        if time.monotonic() > deadline:
            raise FedicdError("NVFlare's server did not start. Read `log.txt` in its kit.")
        time.sleep(0.2)


def provisioned(
    job: Path,
    scratch_sites: ScratchSites,
    scratch: Path,
    out: Path,
    announce: Announce,
    on_provisioned: Callable[[LocalFederation], None] = lambda federation: None,
) -> None:
    announce(f"Provisioning and starting an NVFlare server and {len(scratch_sites.notes)} sites")
    federation = LocalFederation.provision(scratch_sites, scratch / "kits")
    on_provisioned(federation)
    with federation.running() as console:
        run = console.follow(console.submit(job), scratch / "download", announce)
    gather_result(run, scratch / "download", out)
    # The job store holds the job and its workspace as archives, which the download has unpacked.
    keep_out = shutil.ignore_patterns("startup", "store", "transfer")
    shutil.copytree(federation.server.folder, out / "server", ignore=keep_out, dirs_exist_ok=True)


def simulator(
    job: Path, scratch_sites: ScratchSites, scratch: Path, out: Path, announce: Announce
) -> None:
    announce(f"Starting NVFlare's simulator with {len(scratch_sites.notes)} sites")
    workspace = scratch / "simulator"
    scratch_sites.install_in_simulator(workspace)
    command = [sys.executable, "-m", "nvflare.cli", "simulator", str(job), "-w", str(workspace)]
    # With fewer threads than sites, the simulator starts a new process for every task.
    command += ["-c", ",".join(scratch_sites.notes), "-t", str(len(scratch_sites.notes))]
    run = RunFolder(workspace / "server" / "simulate_job")
    shown = 0
    with Processes(_ONE_THREAD) as processes:
        processes.start("simulator", command, scratch, scratch / "console.log")
        ended = False
        while not ended:
            time.sleep(0.5)
            ended = bool(processes.ended())
            for line in run.progress()[shown:]:
                announce(line)
                shown += 1
    run.require_success("NVFlare's simulator ended before the job did. Read its `console.log`.")
    gather_result(run, workspace / "server", out)


def inprocess_transport(scratch_sites: ScratchSites) -> InProcessTransport:
    authority = ThrowawayAuthority()
    identities = {name: authority.issue(name) for name in scratch_sites.notes}
    scratch_sites.create_states(identities, share_cores=False)
    sites = {
        name: Site(scratch_sites.site_state(name), identity, authority.root, "inprocess")
        for name, identity in identities.items()
    }
    return InProcessTransport(sites)


def inprocess(
    job: Path, scratch_sites: ScratchSites, scratch: Path, out: Path, announce: Announce
) -> None:
    run = RunFolder(scratch / "run")
    run.folder.mkdir()
    run_job(
        job / CONFIG, inprocess_transport(scratch_sites), scratch_sites.server_state, run, announce
    )
    gather_result(run, run.folder, out)


ENGINES: dict[str, Callable[[Path, ScratchSites, Path, Path, Announce], None]] = {
    "provisioned": provisioned,
    "simulator": simulator,
    "inprocess": inprocess,
}
