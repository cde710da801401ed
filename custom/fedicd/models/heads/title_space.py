"""A space in which a note's words and a code's title can be compared."""

import numpy as np
import torch

from fedicd.digest import digest
from fedicd.icd.catalogue import Catalogue
from fedicd.models.encoders.cache import Arrays
from fedicd.models.encoders.encoder import Encoder

_SAMPLE_TITLES = 600
_SHRINKAGE = 0.05


class TitleSpace(torch.nn.Module):
    """The encoder's states, whitened. `anchors` holds the embedding of each code's title."""

    centre: torch.Tensor
    whitening: torch.Tensor
    anchors: torch.Tensor

    def __init__(self, encoder: Encoder, codes: list[str]) -> None:
        super().__init__()
        self._encoder = encoder
        self._codes = codes
        self.key = b""
        """Of what `embed` last put in the buffers."""
        self.register_buffer("centre", torch.zeros(encoder.width))
        self.register_buffer("whitening", torch.zeros(encoder.width, encoder.width))
        self.register_buffer("anchors", torch.zeros(len(codes), encoder.width))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize((states - self.centre) @ self.whitening, dim=1)

    def embed(self, catalogue: Catalogue) -> None:
        """Fill the buffers. Only public titles are read, so every site gets the same."""
        pool = catalogue.titles if len(catalogue.titles) >= _SAMPLE_TITLES else catalogue.terms
        step = max(1, len(pool) // _SAMPLE_TITLES)
        sample = [catalogue.describe(code).lower() for code in sorted(pool)[::step]]
        titles = [(catalogue.describe(code) or code).lower() for code in self._codes]
        cache, key = self._encoder.cache, digest(self._encoder.exact_key, *sample, "", *titles)
        if key == self.key and not self._encoder.tuned:
            return

        def compute() -> Arrays:
            return self._statistics(sample, titles)

        for name, array in (cache.fetch_once(key, compute) if cache else compute()).items():
            self.get_buffer(name).copy_(torch.tensor(array))
        self.key = key

    def _statistics(self, sample: list[str], titles: list[str]) -> Arrays:
        texts = sorted({*sample, *titles})
        encoded = dict(zip(texts, self._encoder.encode(texts, exact=True), strict=True))
        words = np.concatenate([encoded[text].states for text in sample]).astype(np.float64)
        # Word vectors may know no word of the titles, which can be in another language.
        if not (words != words[:1]).any():
            words = np.concatenate([sign * np.eye(self._encoder.width) for sign in (1, -1)])
        centre = words.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(words, rowvar=False))
        # Rotating back makes the result unique. The axes alone differ in sign between machines.
        whitening = (axes / np.sqrt(variances + _SHRINKAGE * variances.mean())) @ axes.T
        means = np.array([encoded[title].mean() for title in titles]).reshape(-1, len(centre))
        anchors = (means - centre) @ whitening
        anchors /= np.linalg.norm(anchors, axis=1, keepdims=True).clip(1e-12)
        arrays = {"centre": centre, "whitening": whitening, "anchors": anchors}
        return {name: array.astype(np.float32) for name, array in arrays.items()}
