"""A bad network between real sites and a real server."""

import json
import random
from collections import Counter, defaultdict

import numpy as np

from fedicd.protocol.replies import REPLIES
from fedicd.protocol.tasks import TASKS, Contribute
from fedicd.protocol.wire import unpack

FAULTS = ("drop", "delay", "duplicate", "corrupt")


class Network:
    """Each message meets a fault with the probability `rate`, or the one that `planned` gives it.

    A message is known by its direction, its site, and how many went that way before it.
    """

    def __init__(self, members, seed=0, rate=0.0, planned=None):
        self.random, self.rate, self.planned = random.Random(seed), rate, planned or {}
        self.sites = list(members)
        self.faults = Counter()
        self.carried = defaultdict(list)
        """The kind of each message, by direction and site."""
        self.revealed = []
        """The site, the step and the secret of each reveal."""
        self._members, self._steps = members, {}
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
        if reply.kind == "offer":
            asked = Contribute.model_validate_json(task["header"])
            self._steps[site] = f"{asked.purpose} {asked.round}"
        if reply.kind in ("seed", "sealed_seeds"):
            secret = reply.model_dump_json(exclude={"serial"})
            self.revealed.append((site, self._steps[site], secret))
        return packet

    def _carry(self, link, packets, kinds):
        """What arrives now, in any order."""
        due = [self.random.random() < 0.4 for _ in self._late[link]]
        arriving = [packet for packet, now in zip(self._late[link], due, strict=True) if now]
        self._late[link] = [p for p, now in zip(self._late[link], due, strict=True) if not now]
        for packet in packets:
            kind = json.loads(packet["header"])["kind"]
            fault = self.planned.get((*link, len(self.carried[link])))
            self.carried[link].append(kind)
            if self.random.random() < self.rate:
                fault = self.random.choice(FAULTS)
            if fault is None:
                arriving.append(packet)
                continue
            self.faults[fault, link[0], kind] += 1
            if fault == "delay":
                self._late[link].append(packet)
            elif fault == "duplicate":
                arriving.append(packet)
                self.random.choice((arriving, self._late[link])).append(packet)
            elif fault == "corrupt":
                arriving.append(self._corrupt(packet, unpack(kinds, packet)))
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
