"""Whether a job may start at a site, and whether it may still go on."""

from dataclasses import dataclass

from fedicd.digest import digest
from fedicd.protocol.refusals import Held
from fedicd.site.admission import Proposal, refusing
from fedicd.site.approval.content import Content
from fedicd.site.approval.decisions import Decision, now
from fedicd.site.approval.desk import Desk, Pipeline
from fedicd.site.approval.harmless import nearest_shipped
from fedicd.site.approval.request import describe, is_changed
from fedicd.site.approval.submitter import Signature, submitter_of
from fedicd.site.budget.ledger import compose
from fedicd.site.policy import Policy
from fedicd.site.state_folder import SiteState

_SCRATCH_APPROVER = "the simulation"
_SCRATCH_DAYS = 3650
_UNASKED_EPSILON = 16.0


@dataclass(frozen=True)
class Provenance:
    """For the record. None is what the site could not verify, or what the job did not need."""

    request: str
    submitter: str | None
    approver: str | None
    purpose: str | None


def needs_approval(proposal: Proposal, policy: Policy) -> bool:
    if policy.approval != "changed_jobs":
        return policy.approval == "every_job"
    # The ledger then bounds what all jobs together show of a patient, whatever their settings.
    bounded = proposal.whole.private and policy.dp.epsilon is not None
    return not bounded and is_changed(proposal)


class Consent:
    """For one stage. It rests on the task's own content, and on the site's own records."""

    def __init__(
        self,
        proposal: Proposal,
        site_state: SiteState,
        policy: Policy,
        desk: Desk,
        signature: Signature,
        job_id: str,
    ) -> None:
        self._site_state = site_state
        self._proposal = proposal
        self._policy = policy
        self._desk = desk
        self._job_id = job_id
        self._run = proposal.start.run
        self._content = content = Content.of(proposal)
        # A second stage is its pipeline's only where this site saw the first make its encoder.
        # Sent in any other way, it is a job like any other.
        pipeline = desk.pipeline_of(self._stage_key(content))
        self._case = desk.case(pipeline.digest) if pipeline else None
        """That of its pipeline, if that has one."""
        self._digest = self._case.request.digest if self._case else content.digest
        self._known_as = [content.digest, *([pipeline.digest] if pipeline else [])]
        inherited = pipeline is not None and pipeline.needs_approval and policy.approval != "none"
        like_one_declined = pipeline is None and self._is_like_one_declined()
        self._needed = inherited or needs_approval(proposal, policy) or like_one_declined
        self._submitter = submitter_of(proposal, signature(), second=pipeline is not None)
        self._spent: float | None = None
        """What other runs have cost a patient, once that is why this one needs approval."""
        self._count_other_runs()

    def _is_like_one_declined(self) -> bool:
        """Otherwise another `name` would get a shipped job past the staff who declined it."""
        whole = self._proposal.whole
        alike = nearest_shipped(whole)[0], {stage.dataset for stage in whole.stages()}
        return any(
            (asked.shipped_job, set(asked.datasets)) == alike
            and not asked.files
            and all(difference.harmless for difference in asked.differences)
            for case in self._desk.cases()
            if case.decision and case.decision.forbids and (asked := case.request)
        )

    def _count_other_runs(self) -> None:
        """With no lifetime limit, a shipped job could be repeated until its noise averaged out.

        Noise alone keeps names out of its model, so the staff are asked before that.
        """
        policy, dp = self._policy, self._policy.dp
        unlimited = self._proposal.whole.private and dp.epsilon is None
        if self._needed or not unlimited or policy.approval == "none":
            return
        with refusing("ledger"):
            costs = self._site_state.ledger().spending()
        others = (cost for cost in costs if cost[1].curve and cost[1].run != self._run)
        spent = float(compose(others, dp.delta).epsilons.max(initial=0))
        if spent >= (dp.job_epsilon or _UNASKED_EPSILON):
            self._needed, self._spent = True, spent

    def _stage_key(self, stage: Content) -> str:
        return digest(self._run, stage.digest, str(stage.settings.preflight)).hex()

    @property
    def would_wait(self) -> bool:
        """Of a preflight, which only counts patients: whether the job itself would have to."""
        decision = self._desk.decision(self._digest)
        return self._needed and not (self._desk.is_scratch or self._serves(decision))

    @property
    def declined(self) -> str | None:
        """The request that is. Staff may also decline a job that the policy would let through."""
        decisions = map(self._desk.decision, self._known_as)
        return next((d.event.request for d in decisions if d and d.forbids), None)

    def _serves(self, decision: Decision | None) -> bool:
        """Each run under DP spends its ε anew, so an approval of that ε is for one of them."""
        if decision is None or not decision.allows:
            return False
        return not self._content.settings.private or self._desk.run_of(decision) in (
            None,
            self._run,
        )

    def require(self, *, spending: bool = False, uploading: bool = False) -> None:
        """Before the notes are read, and again before every reply of the stage."""
        desk, settings = self._desk, self._content.settings
        if declined := self.declined:
            raise Held("declined", declined)
        if uploading:
            # Runs side by side would each have started from nothing.
            self._count_other_runs()
        if not self._needed or (settings.preflight and self._policy.approval != "every_job"):
            return
        if not self._serves(decision := desk.decision(self._digest)):
            self._ask(decision)
            decision = desk.decision(self._digest)
        if decision and spending and settings.private and self._serves(decision):
            desk.give_to(decision, self._run)
        if not self._serves(decision):
            raise Held("approval", self._digest)

    def _ask(self, lapsed: Decision | None) -> None:
        desk, files = self._desk, dict[str, str]()
        if self._case:
            fresh = {"asked": now().replace(microsecond=0), "submitter": self._submitter}
            request = self._case.request.model_copy(update=fresh)
        else:
            request, files = describe(self._proposal, self._policy, self._submitter, self._spent)
        request = request.model_copy(update={"after": lapsed and lapsed.token})
        desk.file(request, files, self._job_id)
        if desk.is_scratch:
            desk.approve(request, _SCRATCH_APPROVER, _SCRATCH_DAYS)

    def hand_over(self, encoder: str | None) -> None:
        """Once a pipeline's first stage has made its encoder, or a preflight has stood for it."""
        if (settings := self._content.settings).stage == "pipeline":
            stage = self._stage_key(self._content.second_stage(encoder or ""))
            pipeline = Pipeline(digest=self._digest, needs_approval=self._needed)
            self._desk.extend(pipeline, stage, lasting=not settings.preflight)

    def provenance(self) -> Provenance:
        decision = self._desk.decision(self._digest)
        approval = decision.event if decision and self._serves(decision) else None
        by, purpose = (approval.by, approval.purpose) if approval else (None, None)
        return Provenance(self._digest, self._submitter.name, by, purpose)
