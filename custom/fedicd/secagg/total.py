"""Adding masked uploads: the server's side of an open sum, and every site's in a blind one."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fedicd.secagg.masks import KEY_BYTES, apply_masks, chunk_lengths, open_chunk
from fedicd.secagg.messages import ProtocolError, Words


class MaskedTotal:
    """Holds one vector however many sites there are: each upload is added and can be freed."""

    def __init__(
        self, sites: Collection[str], size: int, word: type[np.unsignedinteger[Any]]
    ) -> None:
        self._sites = frozenset(sites)
        self._waiting = set(sites)
        self._chunks = [np.zeros(n, word) for n in chunk_lengths(size, np.dtype(word).itemsize)]

    def add(self, site: str, upload: Sequence[Words]) -> None:
        if site not in self._waiting:
            raise ProtocolError("out_of_order", f"No upload is expected from {site}.")
        if [(c.shape, c.dtype) for c in upload] != [(c.shape, c.dtype) for c in self._chunks]:
            raise ProtocolError("altered_sum", f"The upload of {site} has the wrong size.")
        for total, chunk in zip(self._chunks, upload, strict=True):
            total += chunk
        self._waiting.remove(site)

    def open(self, seeds: Mapping[str, bytes]) -> list[Words]:
        if self._waiting or not self._chunks:
            raise ProtocolError("out_of_order", "A sum opens once, after every upload.")
        if seeds.keys() != self._sites or any(len(seed) != KEY_BYTES for seed in seeds.values()):
            raise ProtocolError("altered_sum", "A sum needs one seed from each site of its roster.")
        chunks, self._chunks = self._chunks, []
        for index, chunk in enumerate(chunks):
            apply_masks(chunk, index, add=(), subtract=list(seeds.values()))
        return [open_chunk(chunk) for chunk in chunks]
