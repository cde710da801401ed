"""A whole head: each code's score is one learnt number, plus the log of its pooled patients."""

from collections import Counter

import numpy as np
import torch

from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import Head


class PriorHead(Head):
    default_learning_rate = 0.5

    def __init__(self, labels, catalogue, encoder, settings):
        super().__init__()
        self._labels, self.codes = labels, labels.supported
        self._table = {"keys": np.zeros(0, np.uint64), "counts": np.zeros(0, np.int64)}
        self.bias = torch.nn.Parameter(torch.zeros(len(self.codes)))

    def count(self, statistic, notes):
        level = self._labels.level
        held = {(code, n.subject) for n in notes for code in DIAGNOSES.all_at_level(n.codes, level)}
        patients = Counter(code for code, _ in held)
        counts = np.array([patients[code] for code in self.codes])
        rows = np.flatnonzero(counts >= self._labels.floor)
        return {"keys": rows.astype(np.uint64), "counts": counts[rows]}

    def use(self, statistic, pooled):
        self._table = pooled

    def statistic(self, name):
        return self._table

    def example(self, text):
        return Example(text, np.arange(len(self.codes), dtype=np.int32), np.zeros(0))

    def forward(self, batch, dropout=None):
        patients = np.ones(len(self.codes))
        patients[self._table["keys"]] = self._table["counts"]
        return [self.bias + self.tensor(np.log(patients / 100)) for _ in batch]

    def evidence(self, example, chosen):
        return [[] for _ in chosen]
