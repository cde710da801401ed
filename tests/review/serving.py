"""A real `fedicd serve`, and sheets that are signed without one."""

import contextlib
import itertools
import os
import re
import signal
import ssl
import subprocess
from pathlib import Path

import httpx2

from fedicd.corpus.notes import Note
from fedicd.review.sheet import Line, Span, Worksheet
from fedicd.review.store.database import Database
from fedicd.review.store.sheets import Sheets
from fedicd.review.store.users import User
from fedicd.review.store.worklist import Intake, Worklist
from tests.scenes import BIN, succeed

SCRIPT = "<script>window.ran = true</script>"
_names = itertools.count()


def fresh(prefix):
    return f"{prefix}{next(_names)}"


class Served:
    # Or each client would read the system's certificates.
    trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, model, state, *options, port=0):
        self.state, self.log = state, state.with_name(f"{state.name}.log")
        command = [BIN / "fedicd", "serve", model, f"--state={state}", f"--port={port}", *options]
        with self.log.open("a") as log:
            # With two threads, the model runs in two processes.
            self.process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | {"OMP_NUM_THREADS": "2"},
            )
        self.printed = next((line for line in self.process.stdout if "://" in line), "")
        assert self.printed, self.log.read_text()
        self.url = re.search(r"https?://[^/]+", self.printed)[0]
        self.port = int(self.url.rpartition(":")[2])
        self._clients = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._clients.close()
        self.process.send_signal(signal.SIGTERM)
        self.process.communicate(timeout=60)

    def review(self, command, *arguments):
        return succeed("review", command, *arguments, f"--state={self.state}").strip()

    def client(self, **headers):
        options = {"timeout": 120, "trust_env": False, "verify": self.trusted}
        made = httpx2.Client(base_url=self.url, headers=headers, **options)
        return self._clients.enter_context(made)

    def program(self, name=None, role="system"):
        token = self.review("token", name or fresh("program"), f"--role={role}")
        return self.client(authorization=f"Bearer {token}")

    def link(self, name, role="coder"):
        """One that needs no click."""
        return self.review("link", name, f"--role={role}").replace("invitation=", "link=")

    def person(self, name=None, role="coder"):
        """As their browser, which also sends the pages' token."""
        client = self.client()
        assert client.get(self.link(name or fresh("person"), role)).status_code == 303
        client.headers["x-form-token"] = client.get("/account/token").json()["token"]
        return client

    def add(self, text, **fields):
        """Returns the note's id and the address of its page."""
        note = {"id": fresh("note-"), "patient": fresh("patient-"), "text": text} | fields
        assert self.program().post("/v1/notes", json={"notes": [note]}).status_code == 200
        with contextlib.closing(Database(self.state)) as database:
            return note["id"], f"/notes/{Worklist(database).number_of(note['id'])}"


def store(database, identifier, patient="p", text="Varón con HTA.", **fields):
    with database.writing() as connection:
        note = Note(identifier, text, patient=patient, **fields)
        Worklist(database).add(connection, [note], Intake())
    return Worklist(database).number_of(identifier)


def sheet_of(*codes, procedures=(), marked=None, **fields):
    """The first is the principal. `marked` has a span for some."""
    spans = {code: [Span(start=start, end=end)] for code, (start, end) in (marked or {}).items()}
    diagnoses, done = (
        [Line(code=c, evidence=spans.get(c, [])) for c in own] for own in (codes, procedures)
    )
    return Worksheet(**{"diagnoses": diagnoses, "principal": codes[0], "procedures": done} | fields)


def change(database, number, sheet, action="signed", user="ana"):
    sheets = Sheets(database)
    return sheets.change(
        number, sheets.peek(number).note["version"], User(user, "coder"), action, sheet
    )


def bytes_under(folder: Path):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
