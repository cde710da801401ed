"""What a job costs this site's patients: planned before it starts, and charged as it goes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS, count_subjects
from fedicd.dp.calibration import Mechanism, calibrate
from fedicd.dp.renyi import ORDERS, Curve, no_cost
from fedicd.protocol.refusals import Refused
from fedicd.protocol.schedule import Schedule
from fedicd.protocol.tasks import Step
from fedicd.settings import Settings
from fedicd.site.admission import Admitted, refusing
from fedicd.site.audit import printable_job
from fedicd.site.budget.ledger import Hold
from fedicd.site.budget.ledger_file import Charge, Cohort, Cost, now
from fedicd.site.budget.limit import has_no_order, limit_order
from fedicd.site.policy import DpPolicy
from fedicd.site.state_folder import SiteState

# With this many times its planned noise, a repeated release would be noise and nothing else.
_USELESS_NOISE = 10


@dataclass(frozen=True, repr=False)
class Use:
    """How one stage uses the patients of one split."""

    subjects: frozenset[str]
    cohort: Cohort
    mechanism: Mechanism


class Spending:
    def __init__(
        self,
        job: Admitted,
        site_state: SiteState,
        policy: DpPolicy,
        job_id: str,
        stage_before: "Spending | None" = None,
    ) -> None:
        """Refuses a job that would overspend. It writes nothing to the ledger."""
        self.job = job
        """With only the patients whom the plan covers."""
        self._admitted = job
        self._policy = policy
        self.job_id = printable_job(job_id)
        self._unit = job.unit
        self._hold: Hold | None = stage_before._hold if stage_before else None
        self.plan: list[dict[SplitName, Use]] = []
        """For this stage and any after it. Empty without differential privacy."""
        self.curves: dict[SplitName, Curve] = {}
        """What the whole job will have cost each split by the end of this stage."""
        self._releases_left: dict[SplitName, int] = {}
        self._run_charges = 0
        """On the ledger for this run, as far as this process knows."""
        self._order: int | None = None
        """The Rényi order at which the plan must fit the lifetime limit."""
        with refusing("ledger"):
            self._ledger = site_state.ledger()
        self._make_plan(job, job.start.step)
        if self.plan:
            self.job = job.restricted({split: use.subjects for split, use in self.plan[0].items()})

    def replan(self, step: Step, *, held: bool) -> None:
        """For what remains from `step` on, and without that step if its vector is `held`.

        A lost sum stays charged, so the releases after it get more noise.
        """
        before = self.plan[0] if self.plan else {}
        self._make_plan(replace(self._admitted, subjects=self.job.subjects), step, held)
        # The notes are already read, and every patient in them must stay on the ledger.
        covered = {split: use.subjects for split, use in self.plan[0].items()} if self.plan else {}
        if self.plan and covered != {s: set(own) for s, own in self.job.subjects.items() if own}:
            self._releases_left = {}
            raise Refused("budget", "another job has taken some patients' budget")
        for split in covered.keys() & before.keys():
            if not (new := self.plan[0][split]).mechanism.releases:
                mechanism = replace(before[split].mechanism, releases=0)
                self.plan[0][split] = replace(new, mechanism=mechanism)
        self.reserve()

    def _take_up(self, earlier: list[Cost]) -> None:
        """What this run has cost already. A patient who has since changed split brings it along."""
        for split, subjects in self.job.subjects.items() if earlier else ():
            own = self._ledger.hashes(subjects)
            cohorts = {cohort.name: cohort for cohort, _ in earlier}
            shared = {name for name, c in cohorts.items() if np.isin(own, c.hashes()).any()}
            for _, charge in earlier:
                if charge.curve and (charge.split == split or charge.cohort in shared):
                    self.curves[split] += charge.curve

    def _make_plan(self, job: Admitted, step: Step | None, held: bool = False) -> None:
        self._releases_left, self.curves = {}, {split: no_cost() for split in SPLITS}
        with refusing("ledger"):
            spent = self._ledger.spending()
            if job.settings.dp.epsilon:
                earlier = [(c, x) for c, x in spent if x.run == job.start.run]
                self._run_charges = len(earlier)
                began_without = any(has_no_order(charge) for _, charge in earlier)
                self._order = None if began_without else limit_order(self._policy)
                self._take_up(earlier)
                self._plan_stages(job, step, held)
                self._releases_left = {s: use.mechanism.releases for s, use in self.plan[0].items()}

    def _plan_stages(self, job: Admitted, step: Step | None, held: bool) -> None:
        self.plan, already = [], dict(self.curves)
        coded = count_subjects((s, note) for s, notes in job.coded.items() for note in notes)
        wanted = [
            _splits_of(stage, coded if number else job.subjects)
            for number, stage in enumerate(job.stages)
        ]
        for number, stage in enumerate(job.stages):
            self.plan.append({})
            for split, subjects in wanted[number].items():
                later = sum(split in splits for splits in wanted[number + 1 :])
                done = _releases_before(step, held, stage, split) if step and not number else 0
                self._plan_use(stage, split, sorted(subjects), already[split], later, done)
                if use := self.plan[-1].get(split):
                    already[split] = already[split] + use.mechanism.whole_curve
            if stage.stage != "evaluate" and "train" not in self.plan[-1]:
                raise Refused("budget", "no patient has enough budget left")
            if number == 0:
                self.curves = dict(already)

    def _calibrate(self, whole: Mechanism, already: Curve, later: int, done: int) -> Mechanism:
        """For the releases after the first `done`. Each `later` stage gets as much as `whole`."""
        rest = replace(whole, releases=whole.releases - done)
        if not rest.releases:
            return rest
        dp, delta, cap = (
            self.job.settings.dp,
            self._policy.delta,
            self._policy.job_epsilon or np.inf,
        )
        assert dp.epsilon is not None
        limit = self._policy.epsilon
        shares = 1 + later * whole.releases / rest.releases
        for target in (min(dp.epsilon, cap), min(dp.epsilon + dp.spare_epsilon, cap)):
            found = calibrate(rest, target, delta, already, shares)
            if found and self._order and limit and target <= limit:
                # A job within the limit at its own best order may be past it at the limit's.
                at_order = np.where(np.equal(ORDERS, self._order), already, np.inf)
                fitting = calibrate(rest, limit, delta, at_order, shares)
                found = fitting and replace(found, noise=max(found.noise, fitting.noise))
            planned = calibrate(whole, target, delta, no_cost()) if already.any() else found
            if found and planned and found.noise < _USELESS_NOISE * planned.noise:
                return found
        raise Refused("job_budget")

    def _plan_use(
        self,
        stage: Settings,
        split: SplitName,
        subjects: list[str],
        already: Curve,
        later: int,
        done: int,
    ) -> None:
        """Leaving patients out changes the sample rate, and so the cost, so it goes round again."""
        hashes = self._ledger.hashes(subjects)
        while subjects:
            shape = _mechanism(stage, split, len(subjects))
            mechanism = self._calibrate(shape, already, later, done)
            self.plan[-1][split] = Use(frozenset(subjects), Cohort.of(hashes), mechanism)
            able = self._ledger.have_budget(hashes, self._reservation(), self._policy)
            if able.all():
                return
            if not stage.dp.only_with_budget:
                raise Refused(
                    "budget",
                    f"{(~able).sum():,} of {len(able):,} {split} patients would pass "
                    f"ε = {self._policy.epsilon:g}. Lower `dp.epsilon`, or set "
                    "`dp.only_with_budget`.",
                )
            subjects, hashes = [s for s, ok in zip(subjects, able, strict=True) if ok], hashes[able]
        self.plan[-1].pop(split, None)

    def _cost(self, cohort: Cohort, split: SplitName, step: str, **details: Any) -> Cost:
        return cohort, Charge(
            when=now(),
            job=self.job_id,
            run=self.job.start.run,
            step=step,
            split=split,
            stage=self.job.settings.stage,
            unit=self._unit,
            cohort=cohort.name,
            holder=self._hold.name if self._hold else None,
            **details,
        )

    def _reservation(self) -> list[Cost]:
        return [
            self._cost(
                use.cohort, split, "start", curve=use.mechanism.whole_curve.tolist(), reserved=True
            )
            for stage in self.plan
            for split, use in stage.items()
        ]

    def reserve(self) -> None:
        """So that a job that starts meanwhile cannot take the budget that this one counts on."""
        before, self._hold = self._hold, None
        if self.plan and not self.job.settings.preflight:
            self._hold = self._ledger.hold()
            self._record(self._reservation(), before)
        if before:
            before.release()

    def release(self) -> None:
        """Gives up what is reserved and not yet spent. A later charge is still checked."""
        if self._hold:
            self._hold.release()

    def charge(self, split: SplitName, step: str) -> None:
        """For one release. Call it before anything that depends on the patients can leave."""
        if self._releases_left.get(split, 0) <= 0:
            raise Refused("job_budget", f"{step} is not in the plan")
        with refusing("ledger"):
            charged = sum(charge.run == self.job.start.run for _, charge in self._ledger.spending())
        # The server names the run. Copies of it side by side would each plan on the whole ε.
        if charged != self._run_charges:
            raise Refused("job_budget", "another job is spending under the same run")
        use = self.plan[0][split]
        mechanism = use.mechanism
        details = {key: getattr(mechanism, key) for key in ("sample_rate", "noise", "steps")}
        curve = mechanism.curve.tolist()
        self._record([self._cost(use.cohort, split, step, curve=curve, **details)])
        self._releases_left[split] -= 1
        self._run_charges += 1

    def charge_unbounded(self) -> None:
        """Exact counts and scores have no bound either, so held-out patients are charged too."""
        self._record(
            [
                self._cost(Cohort.of(self._ledger.hashes(subjects)), split, "census 0", curve=None)
                for split, subjects in self.job.subjects.items()
                if subjects
            ]
        )

    def _record(self, costs: list[Cost], replaces: Hold | None = None) -> None:
        with refusing("ledger"):
            self._ledger.record(costs, self._policy, replaces)


def _mechanism(stage: Settings, split: SplitName, patients: int) -> Mechanism:
    from fedicd.models.training.loop import steps_in_round

    releases = Schedule(stage).releases(split)
    if split == "train":
        rate = min(1.0, stage.batch_size / patients)
        return Mechanism(rate, steps_in_round(patients, stage), releases)
    return Mechanism(1.0, 1, releases)


def _splits_of(
    stage: Settings, subjects: Mapping[SplitName, Collection[str]]
) -> dict[SplitName, Collection[str]]:
    return {split: subjects[split] for split in Schedule(stage).splits if subjects[split]}


def _releases_before(step: Step, held: bool, stage: Settings, split: SplitName) -> int:
    schedule = Schedule(stage)
    return schedule.releases(split, schedule.resuming_at(step.purpose, step.round).place + held)
