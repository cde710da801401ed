"""Adding masked uploads, as the server does, and taking the last masks off their total."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fedicd.secagg.masks import KEY_BYTES, chunk_lengths, mask_chunks, open_chunk
from fedicd.secagg.messages import ProtocolError, Words


class MaskedTotal:
    """Holds one vector however many sites there are: each piece is added and can be freed."""

    def __init__(
        self, sites: Collection[str], size: int, word: type[np.unsignedinteger[Any]]
    ) -> None:
        self._received = dict.fromkeys(sites, 0)
        self._chunks = [np.zeros(n, word) for n in chunk_lengths(size, np.dtype(word).itemsize)]

    def add(self, site: str, piece: Sequence[Words]) -> None:
        """The site's next chunks."""
        if site not in self._received:
            raise ProtocolError("out_of_order", f"No upload is expected from {site}.")
        totals = self._chunks[self._received[site] :][: len(piece)]
        if [(c.shape, c.dtype) for c in piece] != [(c.shape, c.dtype) for c in totals]:
            raise ProtocolError("altered_sum", f"The upload of {site} has the wrong size.")
        for total, chunk in zip(totals, piece, strict=True):
            total += chunk
        self._received[site] += len(piece)

    def close(self) -> list[Words]:
        """The total, still under each site's self mask."""
        if set(self._received.values()) != {len(self._chunks)} or not self._chunks:
            raise ProtocolError("out_of_order", "A sum opens once, after every upload.")
        chunks, self._chunks = self._chunks, []
        return chunks

    def open(self, seeds: Mapping[str, bytes], threads: int = 1) -> list[Words]:
        if seeds.keys() != self._received.keys() or {len(s) for s in seeds.values()} != {KEY_BYTES}:
            raise ProtocolError("altered_sum", "A sum needs one seed from each site of its roster.")
        return unmasked(self.close(), list(seeds.values()), threads)


def unmasked(chunks: Sequence[Words], seeds: Sequence[bytes], threads: int) -> list[Words]:
    """In place, and without the check words."""
    mask_chunks(chunks, 0, (), seeds, threads)
    return [open_chunk(chunk) for chunk in chunks]
