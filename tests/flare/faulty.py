"""A deployed federation whose processes a test can kill, freeze and start again."""

import contextlib
import re
import shutil
import signal
import subprocess

import psutil

from fedicd.deploy.processes import environment, free_port
from fedicd.flare.kit import Kit
from fedicd.site.policy import find_policy
from tests import consortium as c
from tests.scenes import BIN, succeed

SERVER = "localhost"
EDITION = "icd10who"


class Faulty:
    def __init__(self, folder, notes):
        self.folder = folder
        succeed("provision", "central", c.write_federation(folder, notes), "--out", folder / "out")
        self.kits = {name: folder / "out/kits" / name for name in (SERVER, *notes)}
        self.admin = folder / "out/kits" / c.ADMIN
        self.sites = list(notes)
        for name, path in notes.items():
            c.init_site(self.kits[name], path, f"--system={EDITION}")
        self.ports = {name: free_port() for name in self.kits}
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in self.ports.items()}
        self._running = {}

    def __enter__(self):
        for name in self.kits:
            self.start(name)
        return self

    def __exit__(self, *_):
        for name in list(self._running):
            self.kill(name)

    def start(self, name):
        self._running[name] = subprocess.Popen(
            [BIN / "fedicd", "start", self.kits[name], f"--metrics-port={self.ports[name]}"],
            env=environment({"OPENBLAS_NUM_THREADS": "1"}),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def site_state(self, site):
        return Kit(self.kits[site]).site_state()

    def use_policy(self, name):
        for site in self.sites:
            shutil.copyfile(find_policy(name), self.site_state(site).policy_file)

    def approve(self, options):
        c.approve([self.kits[site] for site in self.sites], "icd-head", *options)

    def processes(self, name):
        parent = psutil.Process(self._running[name].pid)
        return [parent, *parent.children(recursive=True)]

    def job_processes(self, name):
        found = []
        for process in self.processes(name):
            with contextlib.suppress(psutil.Error):
                if re.search(r"\.(worker|runner)_process\b", " ".join(process.cmdline())):
                    found.append(process)
        return found

    def signal(self, processes, number):
        assert processes
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self, name):
        """As a power cut would: nothing of it gets to say a word."""
        self.signal(self.processes(name), signal.SIGSTOP)
        self.signal(self.processes(name), signal.SIGKILL)
        self._running.pop(name).wait()

    def restart(self, name):
        self.kill(name)
        self.start(name)

    @contextlib.contextmanager
    def frozen(self, site):
        processes = self.processes(site)
        self.signal(processes, signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(processes, signal.SIGCONT)

    @contextlib.contextmanager
    def running(self, out, *options):
        """`fedicd job run`, in the background."""
        self.approve(options)
        log = self.folder / f"{out}.log"
        command = [BIN / "fedicd", "job", "run", "icd-head", "--kit", self.admin, "--sites=3"]
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*command, "--out", self.folder / out, *options], stdout=file, stderr=file
            )
        try:
            yield Submission(process, log)
        finally:
            process.kill()
            process.wait()


class Submission:
    def __init__(self, process, log):
        self._process, self._log, self._read = process, log, 0

    @property
    def text(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        """The next line that matches, after the last one that was waited for."""

        def found():
            ended = self._process.poll() is not None
            match = re.compile(pattern).search(self.text, self._read)
            assert match or not ended, f"no {pattern!r} in:\n{self.text}"
            return match

        # A round takes about a second, and a fault has to come before the rounds run out.
        match = c.until(found, pause=0.1)
        self._read = match.end()
        return match

    def exit_status(self):
        return self._process.wait(300)
