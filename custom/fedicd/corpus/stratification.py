"""Iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011), of patients."""

import heapq
import random
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeVar

Split = TypeVar("Split")


def stratify(
    labels: Mapping[str, Collection[str]], shares: Mapping[Split, float], seed: int
) -> dict[str, Split]:
    """The patients of the rarest label go first, each to the split that lacks that label most."""
    dice, splits = random.Random(seed), [split for split, share in shares.items() if share > 0]
    waiting: dict[str, set[str]] = defaultdict(set)
    for patient, own in labels.items():
        for label in own or [""]:
            waiting[label].add(patient)
    room = {split: shares[split] * len(labels) for split in splits}
    lack = {label: {s: shares[s] * len(own) for s in splits} for label, own in waiting.items()}
    queue = sorted((len(own), label) for label, own in waiting.items())
    placed: dict[str, Split] = {}
    while queue:
        size, rarest = heapq.heappop(queue)
        if size != len(waiting[rarest]):
            continue
        for patient in dice.sample(sorted(waiting[rarest]), size):
            wants = {s: (lack[rarest][s], room[s], dice.random()) for s in splits}
            placed[patient] = split = max(splits, key=wants.__getitem__)
            room[split] -= 1
            for label in labels[patient] or [""]:
                lack[label][split] -= 1
                waiting[label].remove(patient)
                if label != rarest:
                    heapq.heappush(queue, (len(waiting[label]), label))
    return placed
