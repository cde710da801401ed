"""Two models for real sites and a real server to train in no time.

`Arithmetic` has an answer that a test can work out. `QuickHead` really learns, from few features.
"""

import string

import numpy as np
import torch

from fedicd.head_specs import HeadSpec
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import Head
from fedicd.models.model import Model
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.coding import Coding
from tests.scenes import write_rows

TRAINING_NOTES = {"a": 6, "b": 8, "c": 11, "d": 15}
CHUNK_BYTES = 1 << 15
# Just past one piece of such chunks, so that models travel in parcels and uploads in pieces.
SIZE = 15 * CHUNK_BYTES // 4 + 10
SPEC = HeadSpec("tests.protocol.arithmetic:ArithmeticHead", False, knows_catalogue=True)
QUICK_SPEC = HeadSpec("tests.protocol.arithmetic:QuickHead", False, knows_catalogue=True)
JOB = {"head": "arithmetic", "labels": {"level": "letter"}}
_PLACES = np.arange(SIZE, dtype=np.float32) % 97


def write_notes(folder):
    """Each site has its own number of training notes, by which the objective knows it."""
    files = {}
    for site, count in TRAINING_NOTES.items():
        splits = count * ["train"] + 2 * ["validation", "test"]
        rows = [
            {"id": n, "patient": n, "text": f"fiebre {n}", "codes": ["I10"], "split": split}
            for n, split in enumerate(splits)
        ]
        files[site] = write_rows(folder / f"{site}.jsonl", rows)
    return files


def movement(notes, number, model):
    """It depends on the model, so a round that starts from the wrong one shows."""
    return (np.sin(_PLACES * notes + number) - model / 2).astype(np.float32)


class ArithmeticHead(Head):
    default_learning_rate = 1.0

    def __init__(self, labels, catalogue, encoder, settings):
        super().__init__()
        self.codes = ["I"]
        self.values = torch.nn.Parameter(torch.zeros(SIZE))

    def example(self, text):
        return Example(text, np.zeros(1, np.int32), np.zeros(0))

    def forward(self, batch, dropout=None):
        return [self.values[:1] + 5 for _ in batch]

    def evidence(self, example, chosen):
        return [[] for _ in chosen]


class Arithmetic(Coding):
    """A validation's `map` counts the sites' notes, and its loss is the model's first value."""

    def train(self, settings, number, pulse, private=None):
        values = self.model.head.values.detach()
        values += torch.from_numpy(movement(len(self.lengths()), number, values.numpy()))

    def validation_counts(self, number, pulse):
        first = round(1e6 * self.model.head.values[0].item())
        return np.array([1, number, len(self.lengths()), first])

    def validation_scores(self, totals):
        sites, numbers, notes, firsts = totals.tolist()
        scores = {"micro_f1": numbers / sites / 10, "map": notes, "loss": firsts / sites / 1e6}
        return scores | {"micro_recall": 1, "threshold": 0.5}


class ArithmeticAssembly(Assembly):
    def coding(self, settings, labels, catalogue):
        return Arithmetic(Model(settings, labels, catalogue, None, self.hardware))


class QuickHead(Head):
    """One linear layer over how often each byte occurs."""

    default_learning_rate = 0.05

    def __init__(self, labels, catalogue, encoder, settings):
        super().__init__()
        self.codes = labels.supported or list(string.ascii_uppercase)
        self.weight = torch.nn.Parameter(torch.zeros(len(self.codes), 32))

    def example(self, text):
        counts = np.bincount(np.frombuffer(text.encode(), np.uint8) % 32, minlength=32)
        return Example(text, np.arange(len(self.codes), dtype=np.int32), np.sqrt(counts) / 8)

    def forward(self, batch, dropout=None):
        return list(self.tensor(np.stack([e.features for e in batch])) @ self.weight.T - 1)

    def evidence(self, example, chosen):
        return [[] for _ in chosen]
