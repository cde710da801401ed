"""A site's requests, and the word that its staff give on them."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import ValidationError

from fedicd.documents import Document
from fedicd.errors import InputError
from fedicd.files import write_file
from fedicd.protocol.refusals import REQUEST_DIGITS
from fedicd.site.approval.decisions import Decision, Decisions, now
from fedicd.site.approval.request import Request
from fedicd.site.audit import AuditLog
from fedicd.site.events import RequestChanged

Status = Literal["waiting", "approved", "declined", "withdrawn", "expired", "used"]
_Kind = Literal["requested", "approved", "declined", "withdrawn"]

FOLDER = "requests"
# Together these bound what a server can make a site store. A whole catalogue still fits.
MOST_UNDECIDED = 20
LARGEST_FILES = 16 << 20
_DAYS_UNDECIDED = 90
_REQUEST_FILE = "request.json"


class Pipeline(Document):
    format: Literal[1] = 1
    digest: str
    needs_approval: bool


@dataclass(frozen=True)
class Case:
    request: Request
    decision: Decision | None
    status: Status
    folder: Path

    @property
    def id(self) -> str:
        return self.request.digest[:REQUEST_DIGITS]


class Desk:
    def __init__(self, state: Path, audit: AuditLog) -> None:
        self._folder = state / FOLDER
        self._audit = audit
        self._decisions = Decisions(audit.path)
        self._pipelines: dict[str, Pipeline] = {}

    @property
    def _scratch_mark(self) -> Path:
        return self._folder / "scratch-site"

    @property
    def is_scratch(self) -> bool:
        """Whether whoever submits jobs also holds this site's notes, and so needs nobody's word."""
        return self._scratch_mark.exists()

    def mark_as_scratch(self) -> None:
        write_file(self._scratch_mark, "While this file is here, the site approves every job.\n")

    def decision(self, digest: str) -> Decision | None:
        return self._decisions.latest().get(digest)

    def cases(self) -> list[Case]:
        """The oldest first."""
        found = (self.case(path.parent.name) for path in self._folder.glob(f"*/{_REQUEST_FILE}"))
        return sorted(filter(None, found), key=lambda case: (case.request.asked, case.id))

    def case(self, digest: str) -> Case | None:
        """None also if its file is damaged. The job then asks anew."""
        try:
            request = Request.model_validate_json(self._file(digest).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        if request.digest != digest:
            return None
        decision = self.decision(digest)
        return Case(request, decision, self._status(request, decision), self._folder / digest)

    def _file(self, digest: str) -> Path:
        return self._folder / digest / _REQUEST_FILE

    def _status(self, request: Request, decision: Decision | None) -> Status:
        if decision is None:
            return "waiting"
        if decision.forbids:
            return "declined" if decision.event.kind == "declined" else "withdrawn"
        if request.after == decision.token:
            return "waiting"
        if not decision.allows:
            return "expired"
        return "used" if self.run_of(decision) else "approved"

    def find(self, start: str) -> Case:
        """By its id, or more of its digest."""
        found = [case for case in self.cases() if case.request.digest.startswith(start.lower())]
        if not found:
            raise InputError(
                f"This site has no request {start}. `fedicd site requests KIT --all` lists them. "
                "For a job that has not asked yet, give its folder."
            )
        if len(found) > 1:
            raise InputError(
                f"{len(found)} requests start with {start}, which hardly happens by chance. Read "
                "them in `fedicd site requests KIT --all --json`, and give the whole `digest`."
            )
        return found[0]

    def file(self, request: Request, files: Mapping[str, str], job: str) -> None:
        """For a job that has to wait. One that finds no room is still refused."""
        with self._locked():
            kept = self.case(request.digest)
            if kept and kept.status == "waiting":
                if request.submitter.verified and not kept.request.submitter.verified:
                    self.keep(request, files)
                return
            decided = self._decisions.latest()
            undecided = [path for path in self._folder.glob("*/") if path.name not in decided]
            if request.digest in decided or len(undecided) < MOST_UNDECIDED:
                self._record("requested", request, job)
                self.keep(request, files)

    def keep(self, request: Request, files: Mapping[str, str]) -> None:
        room = LARGEST_FILES
        for name, text in files.items():
            if len(content := text.encode()) <= room:
                room -= len(content)
                write_file(self._folder / request.digest / name, content, private=True)
        write_file(self._file(request.digest), request.model_dump_json(indent=1), private=True)

    def forget_stale(self) -> None:
        """Only staff set this off. If a job could, a server might put another job with the same
        short id in the place of one that they have just read."""
        stale = (now() - timedelta(days=_DAYS_UNDECIDED)).timestamp()
        with self._locked():
            for path in self._folder.glob("*/"):
                if path.name not in self._decisions.latest() and path.stat().st_mtime < stale:
                    shutil.rmtree(path)

    def approve(self, request: Request, by: str, days: float, purpose: str | None = None) -> None:
        expires = (now() + timedelta(days=days)).replace(microsecond=0)
        self._record("approved", request, by=by, purpose=purpose, expires=expires)

    def decline(self, request: Request, by: str) -> None:
        before = self.decision(request.digest)
        self._record("withdrawn" if before and before.allows else "declined", request, by=by)

    def _record(self, kind: _Kind, request: Request, job: str = "", **details: Any) -> None:
        event = RequestChanged(
            kind=kind,
            request=request.digest,
            name=request.name,
            submitter=request.submitter.name,
            **details,
        )
        self._audit.record(event, job)

    def _run_file(self, approval: Decision) -> Path:
        return self._folder / approval.event.request / f"run-{approval.token}"

    def run_of(self, approval: Decision) -> str | None:
        """The one run that it serves, once that has begun to spend."""
        path = self._run_file(approval)
        return path.read_text("ascii") if path.exists() else None

    def give_to(self, approval: Decision, run: str) -> None:
        """Unless another run has it."""
        with self._locked():
            if self.run_of(approval) is None:
                write_file(self._run_file(approval), run, private=True)

    def extend(self, pipeline: Pipeline, stage: str, *, lasting: bool) -> None:
        """What is decided of the pipeline holds for this second stage of it too."""
        self._pipelines[stage] = pipeline
        if lasting:
            write_file(self._folder / f"stage-{stage}", pipeline.model_dump_json(), private=True)

    def pipeline_of(self, stage: str) -> Pipeline | None:
        try:
            return Pipeline.model_validate_json((self._folder / f"stage-{stage}").read_bytes())
        except (FileNotFoundError, ValidationError):
            return self._pipelines.get(stage)

    def _locked(self) -> FileLock:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return FileLock(self._folder / "lock")


def is_request_id(text: str) -> bool:
    return bool(re.fullmatch(f"[0-9a-fA-F]{{{REQUEST_DIGITS},64}}", text))
