"""The encoder channel: the word of the note whose state is closest to a code's query."""

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder, Reading
from fedicd.models.hardware import one_thread
from fedicd.models.heads.title_space import TitleSpace
from fedicd.models.shelf import Shelf

FEATURES = 2
# The column of the trained query's closeness. The other is the title's.
QUERY = 0

# Trained on fewer patients, a query memorises their notes and the ranker comes to trust it.
_FEWEST_TO_TRAIN = 5
_SHARPNESS = 20


def trained_codes(labels: LabelSet) -> list[str]:
    return [code for code in labels.supported if labels.patients.get(code, 0) >= _FEWEST_TO_TRAIN]


class MeaningChannel(torch.nn.Module):
    """One query for each supported code, which starts at the embedding of the code's title."""

    def __init__(self, encoder: Encoder, labels: LabelSet) -> None:
        super().__init__()
        self._encoder = encoder
        codes = labels.supported
        self.space = TitleSpace(encoder, codes)
        rows = {code: row for row, code in enumerate(trained_codes(labels))}
        self._shift_rows = np.array([rows.get(code, len(rows)) for code in codes], np.int64)
        self.shifts = torch.nn.Parameter(torch.zeros(len(rows), encoder.width))
        self.reads_words = bool(rows or encoder.tuned or not encoder.cache)
        """If no query trains, as under differential privacy, a job keeps just a note's features."""
        self._kept: dict[bytes, NDArray[np.float32]] = {}
        self._shelf = Shelf(encoder.cache.folder if encoder.cache else None)

    def forward(self, texts: list[str], rows: list[NDArray[np.intp]]) -> torch.Tensor:
        """Features for each text's `rows` of the supported codes, one text after another."""
        if self.reads_words:
            return self._features(texts, rows)
        kept = np.concatenate(list(map(self._kept_features, texts, rows)))
        return torch.from_numpy(kept).to(self.shifts.device)

    @torch.no_grad()
    def _kept_features(self, text: str, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        key = digest(self.space.key, text, rows.tobytes())
        if key not in self._kept:
            # Encoded now, with every thread.
            self._encoder.states(text)
            with one_thread():
                self._kept[key] = self._shelf.keep(self._features([text], [rows]).cpu().numpy())
        return self._kept[key]

    def _features(self, texts: list[str], rows: list[NDArray[np.intp]]) -> torch.Tensor:
        anchors, queries = self._queries(np.concatenate(rows))
        pairs = zip(
            self._encoder.read(texts), queries.split([len(own) for own in rows]), strict=True
        )
        words = torch.cat([self._nearest(reading, own)[0] for reading, own in pairs])
        return 4 * torch.stack([(words * queries).sum(dim=1), (words * anchors).sum(dim=1)], dim=1)

    def spans(self, text: str, rows: NDArray[np.intp]) -> NDArray[np.int32]:
        if not len(rows):
            return np.zeros((0, 2), np.int32)
        return self._nearest(self._encoder.read([text])[0], self._queries(rows)[1])[1]

    def _queries(self, rows: NDArray[np.intp]) -> tuple[torch.Tensor, torch.Tensor]:
        device = self.shifts.device
        anchors = self.space.anchors[torch.tensor(rows, device=device)]
        # The added row, of zeros, is for every query that does not train.
        shifts = torch.nn.functional.pad(self.shifts, (0, 0, 0, 1))
        shift_rows = torch.tensor(self._shift_rows[rows], device=device)
        return anchors, anchors + shifts.index_select(0, shift_rows)

    def _nearest(
        self, reading: Reading, queries: torch.Tensor
    ) -> tuple[torch.Tensor, NDArray[np.int32]]:
        if not len(reading.spans):
            return torch.zeros_like(queries), np.zeros((len(queries), 2), np.int32)
        states = self.space(reading.states)
        closeness = queries.detach() @ states.detach().T
        best = closeness.argmax(dim=1)
        spans = reading.spans[best.cpu().numpy()]
        # Word vectors may know no word of a title. Its query then starts at zero, and would
        # settle on whichever word it met first. This way it learns from all until it has grown.
        if self._encoder.is_static:
            return (_SHARPNESS * closeness).softmax(dim=1) @ states, spans
        return states.index_select(0, best), spans
