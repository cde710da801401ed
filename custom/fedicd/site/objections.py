"""A running job has its notes in hand, so it looks at the opt-out list again before every task."""

from fedicd.protocol.refusals import Refused
from fedicd.site.admission import Admitted, refusing
from fedicd.site.opt_out import OptOutList
from fedicd.site.state_folder import SiteState


class Objections:
    def __init__(self, site_state: SiteState) -> None:
        self._site_state = site_state
        self.first_stage: set[str] = set()
        """The patients that a pipeline's encoder has learnt from."""
        self._patients: set[str] = set()
        self._cleared: tuple[int, ...] | None = None
        """The version of the list's file that had none of them."""

    def watch(self, job: Admitted) -> None:
        own = {subject for subjects in job.subjects.values() for subject in subjects}
        if job.settings.pretrains:
            self.first_stage = own
        self._patients, self._cleared = own | self.first_stage, None
        self.require_none()

    def require_none(self) -> None:
        """The rule is that of any change to the notes, so the server learns no more than that."""
        if (version := self._version()) == self._cleared:
            return
        with refusing("opt_out_list"):
            objectors = OptOutList.of(self._site_state).among(self._patients)
        if objectors:
            raise Refused("notes_changed", f"{len(objectors):,} of the job's patients objected")
        self._cleared = version

    def _version(self) -> tuple[int, ...]:
        try:
            found = self._site_state.opt_out_file.stat()
        except FileNotFoundError:
            return ()
        return found.st_ino, found.st_mtime_ns, found.st_size
