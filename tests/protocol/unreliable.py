"""Real sites, sums, attendance and rounds, around a model that is arithmetic, on a bad network."""

import random
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import torch

from fedicd.protocol.replies import REPLIES, Accepted, Census, Done
from fedicd.protocol.tasks import TASKS, Contribute
from fedicd.protocol.wire import unpack
from fedicd.server.aggregator import Aggregator, expect
from fedicd.server.checkpoint import JobCheckpoint
from fedicd.server.roster import Roster
from fedicd.server.rounds import Rounds
from fedicd.server.watch import Watch
from fedicd.site.session import Site
from fedicd.site.steps import BlindStep, Steps, empty_sum
from fedicd.telemetry.status import ServerStatus

SITES = "abcd"
CHUNK_BYTES = 2048
# Just past one piece, so that models travel in parcels and uploads in pieces.
SIZE = 15 * CHUNK_BYTES // 4 + 10
FAULTS = ("drop", "delay", "duplicate", "corrupt")


def movement(site, number, model):
    """It depends on the model, so a round that starts from the wrong one shows."""
    waves = np.sin(np.arange(SIZE) * (1 + SITES.index(site)) + number)
    return (waves - model / 2).astype(np.float32)


def roster_code(sites):
    return sum(2 ** SITES.index(site) for site in sites)


class ArithmeticSteps(Steps):
    made: ClassVar = Counter()
    """How many vectors each site has computed, by the reply that reveals one."""

    def begin(self, task):
        self.made[self._name, "seed" if task.purpose == "update" else "sealed_seeds"] += 1
        return super().begin(task)

    def _load(self):
        self._values = torch.zeros(SIZE)
        self._objective = SimpleNamespace(parameters=lambda: {"w": self._values}, transformer=None)

    def _splits_used(self):
        return ["train"]

    def _after_census(self):
        self._set_up()

    def _prepare(self):
        pass

    def _train_round(self, number):
        self._values += torch.from_numpy(movement(self._name, number, self._values.numpy()))

    def _validation(self, task):
        def conclude(totals):
            scores = {"micro_f1": task.round / 10, "micro_recall": 1, "map": int(totals[0])}
            return self._release_scores(task.round, scores | {"loss": totals[1] / totals[2] / 1e6})

        first = round(1e6 * float(self._values[0]))
        return BlindStep(np.array([roster_code(self._name), first, 1]), conclude)

    def _final(self, task):
        return empty_sum(Done)


class Network:
    """Each message meets a fault with the probability `rate`."""

    def __init__(self, scene, seed, rate):
        self.random, self.rate = random.Random(seed), rate
        self.sites = list(SITES)
        self.faults, self.revealed, self.seeds = Counter(), Counter(), []
        ArithmeticSteps.made.clear()
        self._members = {
            name: Site(scene.site_state(name), identity, scene.authority.root, "job")
            for name, identity in scene.identities.items()
        }
        self._late, self._gone_for = defaultdict(list), Counter()

    def idle(self):
        return [site for site in self.sites if not self._gone_for[site]]

    def last_seen(self, site):
        return None

    def pause(self, seconds):
        pass

    def send(self, task, sites, deadline_seconds, wait_seconds):
        self._gone_for -= Counter(self.sites)
        arrivals = []
        for site in sites:
            if self.random.random() < self.rate / 8:
                self._gone_for[site] = self.random.randint(1, 30)
            if not self._gone_for[site]:
                tasks = self._carry(("task", site), [task], TASKS)
                replies = [self._answer(site, packet) for packet in tasks]
                arrivals += [(site, r) for r in self._carry(("reply", site), replies, REPLIES)]
        self.random.shuffle(arrivals)
        return iter(arrivals)

    def _answer(self, site, task):
        member = self._members[site]
        packet = member.gate.release(member.answer(task))
        reply = unpack(REPLIES, packet)
        if reply.kind in ("seed", "sealed_seeds"):
            self.revealed[site, reply.kind] += 1
            self.seeds.append(reply.model_dump_json(exclude={"serial"}))
            assert self.revealed[site, reply.kind] <= ArithmeticSteps.made[site, reply.kind]
        return packet

    def _carry(self, link, packets, kinds):
        """What arrives now, in any order."""
        due = [self.random.random() < 0.4 for _ in self._late[link]]
        arriving = [packet for packet, now in zip(self._late[link], due, strict=True) if now]
        self._late[link] = [p for p, now in zip(self._late[link], due, strict=True) if not now]
        for packet in packets:
            if self.random.random() >= self.rate:
                arriving.append(packet)
                continue
            fault, message = self.random.choice(FAULTS), unpack(kinds, packet)
            self.faults[fault, link[0], message.kind] += 1
            if fault == "delay":
                self._late[link].append(packet)
            elif fault == "duplicate":
                arriving.append(packet)
                self.random.choice((arriving, self._late[link])).append(packet)
            elif fault == "corrupt":
                arriving.append(self._corrupt(packet, message))
        self.random.shuffle(arriving)
        return arriving

    def _corrupt(self, packet, message):
        if message.arrays and self.random.random() < 0.7:
            arrays = [array.copy() for array in message.arrays]
            raw = self.random.choice(arrays).view(np.uint8)
            raw[self.random.randrange(len(raw))] ^= 1 << self.random.randrange(8)
            # Bad memory can strike before the digest is taken, and then the protocol must notice.
            if self.random.random() < 0.3:
                return message.model_copy(update={"arrays": arrays}).pack()
            return packet | {"arrays": arrays}
        key = self.random.choice(("header", "header", "digest", "version"))
        text, place = packet[key], self.random.randrange(len(packet[key]))
        changed = text[:place] + chr(ord(text[place]) ^ 1) + text[place + 1 :]
        return packet | {key: self.random.choice((changed, text[:place]))}


def run(job, network, folder):
    """As the server does it, from the checkpoint if there is one. Gives the model and history."""
    checkpoint = JobCheckpoint(folder / "checkpoint", job, network.sites)
    progress, watch = checkpoint.progress, Watch(ServerStatus(run=""), folder / "received", str)
    progress.metrics = {"sites": network.sites, "rounds": [], "warnings": []} | progress.metrics
    sums = Aggregator(network, job.settings, watch)
    start = job.start(progress.stage.members, run=progress.run)
    roster = Roster(progress.stage, start, job.settings, network, sums, watch)
    rounds = Rounds(job.settings, checkpoint, roster, sums, watch)

    def agree(answers):
        expect(sums.unanimous(answers), Accepted)
        sums.blind(Contribute(purpose="census"), Census)

    if progress.stage.step is None:
        rounds.begin(roster.set_up(agree))
    return rounds.run(lambda task: sums.blind(task, Done)), progress.metrics["rounds"]
