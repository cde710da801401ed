"""The encoder channel: the word of the note whose state is closest to a code's query."""

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.learning.cache import Arrays
from fedicd.learning.encoder import Encoder

FEATURES = 2

_SAMPLE_TITLES = 600
_SHRINKAGE = 0.05
# Trained on fewer patients, a query memorises their notes and the ranker comes to trust it.
_FEWEST_TO_TRAIN = 5


class MeaningChannel(torch.nn.Module):
    """One query for each supported code, which starts at the embedding of the code's title."""

    centre: torch.Tensor
    whitening: torch.Tensor
    anchors: torch.Tensor

    def __init__(self, encoder: Encoder, labels: LabelSet) -> None:
        super().__init__()
        self._encoder = encoder
        self._codes = codes = labels.supported
        self.trained_codes = [code for code in codes if labels.patients[code] >= _FEWEST_TO_TRAIN]
        rows = {code: row for row, code in enumerate(self.trained_codes)}
        self._shift_rows = np.array([rows.get(code, len(rows)) for code in codes], np.int64)
        self.register_buffer("centre", torch.zeros(encoder.width))
        self.register_buffer("whitening", torch.zeros(encoder.width, encoder.width))
        self.register_buffer("anchors", torch.zeros(len(codes), encoder.width))
        self.shifts = torch.nn.Parameter(torch.zeros(len(rows), encoder.width))

    def embed_titles(self, catalogue: Catalogue) -> None:
        """Fill the buffers. Only public titles are read, so every site gets the same."""
        pool = catalogue.titles if len(catalogue.titles) >= _SAMPLE_TITLES else catalogue.terms
        step = max(1, len(pool) // _SAMPLE_TITLES)
        sample = [catalogue.describe(code).lower() for code in sorted(pool)[::step]]
        titles = [(catalogue.describe(code) or code).lower() for code in self._codes]
        cache, key = self._encoder.cache, digest(self._encoder.key, *sample, "", *titles)

        def compute() -> Arrays:
            return self._statistics(sample, titles)

        for name, array in (cache.fetch_once(key, compute) if cache else compute()).items():
            self.get_buffer(name).copy_(torch.tensor(array))

    def _statistics(self, sample: list[str], titles: list[str]) -> Arrays:
        texts = sorted({*sample, *titles})
        encoded = dict(zip(texts, self._encoder.encode(texts), strict=True))
        words = np.concatenate([encoded[text].states for text in sample]).astype(np.float64)
        centre = words.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(words, rowvar=False))
        # Rotating back makes the result unique. The axes alone differ in sign between machines.
        whitening = (axes / np.sqrt(variances + _SHRINKAGE * variances.mean())) @ axes.T
        means = np.array([encoded[title].mean() for title in titles]).reshape(-1, len(centre))
        anchors = (means - centre) @ whitening
        anchors /= np.linalg.norm(anchors, axis=1, keepdims=True)
        arrays = {"centre": centre, "whitening": whitening, "anchors": anchors}
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    def forward(self, texts: list[str], rows: list[NDArray[np.intp]]) -> torch.Tensor:
        """Features for each text's `rows` of the supported codes, one text after another."""
        anchors, queries = self._queries(np.concatenate(rows))
        sizes = [len(own) for own in rows]
        nearest = [
            self._nearest(text, own)[0]
            for text, own in zip(texts, queries.split(sizes), strict=True)
        ]
        words = torch.cat(nearest)
        return 4 * torch.stack([(words * queries).sum(dim=1), (words * anchors).sum(dim=1)], dim=1)

    def spans(self, text: str, rows: NDArray[np.intp]) -> NDArray[np.int32]:
        return self._nearest(text, self._queries(rows)[1])[1]

    def _queries(self, rows: NDArray[np.intp]) -> tuple[torch.Tensor, torch.Tensor]:
        device = self.shifts.device
        anchors = self.anchors[torch.tensor(rows, device=device)]
        # The added row, of zeros, is for every query that does not train.
        shifts = torch.nn.functional.pad(self.shifts, (0, 0, 0, 1))
        return anchors, anchors + shifts.index_select(
            0, torch.tensor(self._shift_rows[rows], device=device)
        )

    @torch.no_grad()
    def _nearest(self, text: str, queries: torch.Tensor) -> tuple[torch.Tensor, NDArray[np.int32]]:
        words = self._encoder.states(text)
        if not len(words.spans):
            return torch.zeros_like(queries), np.zeros((len(queries), 2), np.int32)
        states = torch.tensor(words.states, device=queries.device).float()
        states = torch.nn.functional.normalize((states - self.centre) @ self.whitening, dim=1)
        best = (queries @ states.T).argmax(dim=1)
        return states[best], words.spans[best.cpu().numpy()]
