"""An admitted job, without the patients whom the site holds back."""

from dataclasses import replace

from fedicd.protocol.refusals import Refused
from fedicd.protocol.schedule import Schedule
from fedicd.settings import Settings
from fedicd.site.admission import Admitted, Placed, refusing
from fedicd.site.differencing.history import History
from fedicd.site.differencing.selection import Selected, explain
from fedicd.site.fingerprints import fingerprint
from fedicd.site.policy import Policy
from fedicd.site.state_folder import SiteState


def holding_back(job: Admitted, site_state: SiteState, policy: Policy) -> Admitted:
    """Under differential privacy nobody is, and a resumed stage keeps what it began with."""
    if job.settings.private:
        return job
    if job.start.step:
        return replace(job, left_out=(*job.left_out, *_held_at_start(job, site_state)))
    # For both stages of a pipeline now, and not after days of the first.
    (selected, marks), *_ = [_select(job, stage, site_state, policy) for stage in job.stages]
    narrowed = job.narrowed({marks[identifier] for identifier in selected.ids()})
    return replace(narrowed, selected=selected, left_out=(*job.left_out, *selected.explained()))


def _select(
    job: Admitted, stage: Settings, site_state: SiteState, policy: Policy
) -> tuple[Selected, dict[str, int]]:
    """With the fingerprint of each note, by its id."""
    with refusing("ledger"):
        ledger = site_state.ledger()
    marks: dict[str, int] = {}
    coded = {note.id: (split, note) for split, own in job.coded.items() for note in own}

    def offered() -> Placed:
        """As exported. A job for classes has put those in the place of the codes."""
        with refusing("data"):
            for split, note in job.read(stage.dataset):
                if stage.pretrains:
                    if (mark := fingerprint(split, note, coded=False)) not in job.notes:
                        continue
                elif (own := coded.get(note.id)) and own[1].subject == note.subject:
                    mark = fingerprint(*own, coded=True)
                else:
                    continue
                marks[note.id] = mark
                yield split, note

    with refusing("ledger"):
        selected = Selected(offered(), ledger, policy, pretrains=stage.pretrains)
    if len(marks) < len(job.notes if stage.pretrains else coded):
        raise Refused("notes_changed", "the file changed while the job was starting")
    selected.require_safe(Schedule(stage).splits)
    return selected, marks


def _held_at_start(job: Admitted, site_state: SiteState) -> list[str]:
    with refusing("ledger"):
        selections = History(site_state.ledger().lines()).selections
    stage = job.start.run, job.settings.pretrains
    latest = {own.split: own for own in selections if (own.run, own.pretrains) == stage}
    return [
        line
        for own in latest.values()
        for line in explain(own.split, own.held_as_cover, own.held_as_too_few, own.minimum)
    ]
