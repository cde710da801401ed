"""The first sum of a job and of each new roster: its patients, and the floor in force."""

import math
from dataclasses import replace

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS, SplitSizes
from fedicd.dp.guarantee import Unit, guarantee_of
from fedicd.dp.renyi import ORDERS
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Census
from fedicd.protocol.tasks import Contribute
from fedicd.site.admission import refusing
from fedicd.site.stage_state import StageState
from fedicd.site.sums.population import Population, census_counts
from fedicd.site.sums.sum import BlindSum, Protection, Totals

# A site's δ, whether it counts by note, and its validation noise come before its curves.
_COSTS = 3 + len(SPLITS) * len(ORDERS)


class NoteCensus(BlindSum):
    protection = Protection.EXACT

    def contribute(self, task: Contribute) -> Totals:
        return _own_counts(self.state, self.state.job.sizes)

    def release(self, task: Contribute, totals: Totals) -> Census:
        state, job = self.state, self.state.job
        census = _take_census(state, job.sizes, totals)
        # No sooner, so that a job that has too few patients can be tried again with a few more.
        if job.selected:
            with refusing("ledger"):
                job.selected.record(job.start.run, state.sites, _pooled(state), state.settings)
        return census


class PatientCensus(BlindSum):
    """How many patients a split has is public, and how many notes they have is not."""

    protection = Protection.PUBLIC

    def contribute(self, task: Contribute) -> Totals:
        return _own_counts(self.state, _by_patient(self.state))

    def release(self, task: Contribute, totals: Totals) -> Census:
        state = self.state
        census = _take_census(state, _by_patient(state), totals)
        if state.job.selected:
            # A preflight says what the job would meet.
            with refusing("ledger"):
                state.job.selected.require_apart(state.sites, _pooled(state), state.settings)
        return Census(notes={}, patients=census.patients)


class BudgetCensus(PatientCensus):
    """A sum cannot find the largest ε, so each site also states its costs in a row of its own."""

    def contribute(self, task: Contribute) -> Totals:
        state, sites = self.state, sorted(self.state.sites)
        curves = np.concatenate([state.spending.curves[split] for split in SPLITS])
        validation = state.spending.plan[0].get("validation")
        noise = validation.mechanism.noise if validation else 0
        by_note = state.job.unit == "note"
        costs = np.zeros((len(sites), _COSTS))
        costs[sites.index(state.name)] = [state.policy.dp.delta, by_note, noise, *curves]
        return np.append(super().contribute(task), costs.view(np.int64))

    def release(self, task: Contribute, totals: Totals) -> Census:
        state = self.state
        patients, costs = np.split(totals, [-len(state.sites) * _COSTS])
        census = super().release(task, patients)
        pooled = costs.view(np.float64).reshape(-1, _COSTS)
        unit: Unit = "note" if pooled[:, 1].any() else "patient"
        state.validation_noise = math.hypot(*pooled[:, 2])
        state.guarantee = guarantee_of(
            state.job.start.run,
            pooled[:, 3:].reshape(-1, len(ORDERS)),
            float(pooled[:, 0].max()),
            unit,
            state.job.ancestors(),
        )
        if state.regrouped:
            state.guarantee = state.guarantee.joined(state.regrouped.privacy)
        return census.model_copy(update={"privacy": state.guarantee})


def _pooled(state: StageState) -> dict[SplitName, int]:
    return {split: state.population.patients[split] for split in state.splits}


def _by_patient(state: StageState) -> SplitSizes:
    patients = state.job.sizes.patients
    return SplitSizes(patients, patients)


def _own_counts(state: StageState, own: SplitSizes) -> Totals:
    # A site that adds next to nothing hides nothing: two others could subtract each other's
    # counts. Under DP, what they would get of a held-out split has the other's full noise.
    floor, noised = state.policy.min_support, state.settings.private
    contributes = [state.size >= floor and (noised or own.patients[s] > 0) for s in SPLITS]
    return census_counts(own, floor, contributes)


def _take_census(state: StageState, own: SplitSizes, totals: Totals) -> Census:
    population, policy = Population.from_totals(totals), state.policy
    if state.regrouped:
        # The strictest site may be the one that left.
        record = state.checkpoint.record
        floor = max(population.floor, record.floor)
        population = replace(population, floor=floor, final_split=record.final_split)
    state.population = population
    state.job.require_patients(population.floor)
    if not all(population.reaches_floor(split) for split in state.splits):
        raise Refused("min_support")
    shares = {split: own.notes[split] / population.notes[split] for split in state.splits}
    if max(shares.values()) > policy.max_share:
        raise Refused("max_share")
    for split in state.splits:
        if (sites := population.sites[split]) < policy.min_sites:
            raise Refused("min_sites", f"only {sites} sites contribute {split} patients")
    # The others have counted this site, and only it can know that they should not have.
    if policy.min_support <= state.size < population.floor:
        raise Refused("lower_floor", f"another site's `min_support` is {population.floor}")
    state.share = shares.get("train", 0.0)
    # Beside the first census, a later one's counts would give away those of a site that left.
    return Census(notes={}, patients={}) if state.regrouped else population.release()
