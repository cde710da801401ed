"""What a job costs this site's patients: planned before it starts, and charged as it goes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS, count_subjects
from fedicd.federation.admission import Admitted, refusing
from fedicd.federation.home import Home
from fedicd.privacy.audit import printable_job
from fedicd.privacy.ledger import Cost, Hold
from fedicd.privacy.ledger_file import Charge, Cohort, now
from fedicd.privacy.policy import DpPolicy
from fedicd.privacy.renyi import Curve, no_cost
from fedicd.privacy.rules import Refused
from fedicd.settings import Settings

if TYPE_CHECKING:
    from fedicd.learning.calibration import Mechanism


@dataclass(frozen=True, repr=False)
class Use:
    """How one stage uses the patients of one split."""

    subjects: frozenset[str]
    cohort: Cohort
    mechanism: "Mechanism"


class Spending:
    def __init__(
        self,
        job: Admitted,
        home: Home,
        policy: DpPolicy,
        job_id: str,
        stage_before: "Spending | None" = None,
    ) -> None:
        """Refuses a job that would overspend. It writes nothing to the ledger."""
        self.job = job
        """With only the patients whom the plan covers."""
        self._policy = policy
        self._job_id = printable_job(job_id)
        self._unit = job.unit
        self._hold: Hold | None = stage_before._hold if stage_before else None
        self.plan: list[dict[SplitName, Use]] = []
        """For this stage and any after it. Empty without differential privacy."""
        self.curves: dict[SplitName, Curve] = {split: no_cost() for split in SPLITS}
        """What the whole job will have cost each split by the end of this stage."""
        with refusing("ledger"):
            self._ledger = home.ledger()
            spent = self._ledger.spending()
            if job.settings.dp.epsilon:
                self._take_up([(c, x) for c, x in spent if x.run == job.start.run])
                self._make_plan(min(job.settings.dp.epsilon, policy.job_epsilon or np.inf))

    def _take_up(self, earlier: list[Cost]) -> None:
        """What this run has cost already. A patient who has since changed split brings it along."""
        for split, subjects in self.job.subjects.items() if earlier else ():
            own = self._ledger.hashes(subjects)
            cohorts = {cohort.name: cohort for cohort, _ in earlier}
            shared = {name for name, c in cohorts.items() if np.isin(own, c.hashes()).any()}
            for _, charge in earlier:
                if charge.curve and (charge.split == split or charge.cohort in shared):
                    self.curves[split] += charge.curve

    def _make_plan(self, target: float) -> None:
        job, already = self.job, dict(self.curves)
        coded = count_subjects((s, note) for s, notes in job.coded.items() for note in notes)
        wanted = [
            _splits_of(stage, coded if number else job.subjects)
            for number, stage in enumerate(job.stages)
        ]
        for number, stage in enumerate(job.stages):
            self.plan.append({})
            for split, subjects in wanted[number].items():
                left = sum(split in later for later in wanted[number:])
                self._plan_use(stage, split, sorted(subjects), target, already[split], left)
                if use := self.plan[-1].get(split):
                    already[split] = already[split] + use.mechanism.whole_curve
            if stage.stage != "evaluate" and "train" not in self.plan[-1]:
                raise Refused("budget", "no patient has enough budget left")
            if number == 0:
                self.curves = dict(already)
        self.job = job.restricted({split: use.subjects for split, use in self.plan[0].items()})

    def _plan_use(
        self,
        stage: Settings,
        split: SplitName,
        subjects: list[str],
        target: float,
        already: Curve,
        stages_left: int,
    ) -> None:
        """Leaving patients out changes the sample rate, and so the cost, so it goes round again."""
        from fedicd.learning.calibration import calibrate

        hashes = self._ledger.hashes(subjects)
        while subjects:
            shape = _mechanism(stage, split, len(subjects))
            mechanism = calibrate(shape, target, self._policy.delta, already, stages_left)
            if mechanism is None:
                raise Refused("budget", "this job has already spent its own ε")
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
            job=self._job_id,
            run=self.job.start.run,
            step=step,
            split=split,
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
        use = self.plan[0][split]
        mechanism = use.mechanism
        details = {key: getattr(mechanism, key) for key in ("sample_rate", "noise", "steps")}
        curve = mechanism.curve.tolist()
        self._record([self._cost(use.cohort, split, step, curve=curve, **details)])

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


def _splits_of(
    stage: Settings, subjects: Mapping[SplitName, Collection[str]]
) -> dict[SplitName, Collection[str]]:
    used: tuple[SplitName, ...] = SPLITS
    if stage.stage == "evaluate":
        used = ("test",)
    elif stage.pretrains:
        used = ("train", "validation")
    return {split: subjects[split] for split in used if subjects[split]}


def _mechanism(stage: Settings, split: SplitName, patients: int) -> "Mechanism":
    from fedicd.learning.calibration import Mechanism
    from fedicd.learning.training import steps_in_round

    if split == "train":
        rate = min(1.0, stage.batch_size / patients)
        return Mechanism(rate, steps_in_round(patients, stage), stage.rounds)
    return Mechanism(1.0, 1, 1 if split == "test" else len(stage.evaluated_rounds))
