"""Statuses and state folders as jobs leave them, and metrics as Prometheus reads them."""

import time

from prometheus_client.parser import text_string_to_metric_families

from fedicd.deploy.sites import create_site_state
from fedicd.settings import SplitShares
from fedicd.site.policy import find_policy
from fedicd.site.state_folder import SiteConfig
from fedicd.telemetry.status import Board, Member, ServerStatus, SiteStatus
from tests.site.budget.ledger_child import cost
from tests.telemetry.prometheus import get

DAY = 86400


def new_site_state(folder, policy):
    config = SiteConfig(datasets={}, split=SplitShares())
    return create_site_state(folder, config, find_policy(policy), bytes(32))


def spend(site_state, noise, patients=range(10)):
    ledger = site_state.ledger()
    ledger.record([cost(ledger, patients, noise)], site_state.policy().dp)


def log(site_state, kind, rule=None, job="job"):
    site_state.audit.append(
        job=job, kind=kind, step="update 1", size=10, digest_hex="00", rule=rule
    )


def member(silent_for=0, **fields):
    seen = {"last_seen": time.time() - silent_for, "certificate_expiry": time.time() + 300 * DAY}
    return Member(**seen | fields)


def server_job(state, run="coder-1", /, **fields):
    """It counts as running for as long as the board is kept."""
    usual = {"stage": "head", "round": 3, "rounds": 15, "started": time.time() - 600}
    usual |= {"round_seconds": 20, "scores": {"loss": 0.25, "micro_f1": 0.5}}
    board = Board(state, ServerStatus(run=run, **usual | {"sites": {"a": member()}} | fields))
    board.publish()
    return board


def site_job(site_state, run="coder-1", /, **fields):
    usual = {"stage": "head", "round": 3, "rounds": 15, "activity": "training", "step": 4}
    usual |= {"steps": 9, "training_steps": 40, "training_seconds": 8, "device_memory_bytes": 5e8}
    board = Board(site_state.folder, SiteStatus(run=run, **usual | fields))
    board.publish()
    return board


class Metrics:
    def __init__(self, families):
        self.samples = [sample for family in families for sample in family.samples]

    @classmethod
    def of(cls, collector):
        return cls(collector.collect())

    @classmethod
    def at(cls, url):
        return cls(text_string_to_metric_families(get(url)))

    def _matching(self, name, labels):
        return [
            sample
            for sample in self.samples
            if sample.name == f"fedicd_{name}" and labels.items() <= sample.labels.items()
        ]

    def one(self, name, **labels):
        (sample,) = self._matching(name, labels)
        return sample.value

    def by(self, name, label, **labels):
        return {sample.labels[label]: sample.value for sample in self._matching(name, labels)}

    def chosen(self, name, label, **labels):
        return [choice for choice, value in self.by(name, label, **labels).items() if value]
