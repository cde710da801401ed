"""An encoder: whole notes in, one state per word out."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.stop_words import clean
from fedicd.digest import digest
from fedicd.models.encoders.cache import Arrays, StateCache
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.transformer import Transformer, even_chunks
from fedicd.models.encoders.word_vectors import PIECE, WordVectors
from fedicd.models.hardware import Hardware
from fedicd.models.memory import DeviceMemoryError, is_out_of_memory
from fedicd.settings import Settings


@dataclass(frozen=True, repr=False)
class WordStates:
    states: NDArray[np.float16]
    """The last layer, averaged over the tokens of each word or punctuation mark."""
    spans: NDArray[np.int32]
    token_counts: NDArray[np.int32]

    def mean(self) -> NDArray[np.float32]:
        """The mean over all of the text's tokens."""
        weights = self.token_counts / max(self.token_counts.sum(), 1)
        return (self.states * weights[:, None]).sum(axis=0).astype(np.float32)


@dataclass(frozen=True, repr=False)
class Reading:
    """Word states as a tensor, through which gradients reach an encoder that is being tuned."""

    states: torch.Tensor
    spans: NDArray[np.int32]
    token_counts: NDArray[np.int32]

    def mean(self) -> torch.Tensor:
        weights = self.states.new_tensor(self.token_counts / max(self.token_counts.sum(), 1))
        return weights @ self.states


class Encoder:
    def __init__(
        self,
        encoder_files: EncoderFiles,
        *,
        chunk_tokens: int,
        max_tokens: int | None = None,
        cleans: bool = False,
        hardware: Hardware | None = None,
        cache: StateCache | None = None,
        trained: bool = False,
    ) -> None:
        """`trained` is for a finished model, which must go on reading as it did in training."""
        self._trained = trained
        self.encoder_files = encoder_files
        self.is_static = encoder_files.is_static
        # Looking words up is no slower than reading their vectors back from a disk.
        self.cache = None if self.is_static else cache
        self.tuned: Transformer | None = None
        self._hardware = hardware or Hardware.choose()
        self._max_tokens = max_tokens
        self._cleans = cleans
        self._chunk_tokens = min(chunk_tokens, encoder_files.longest_chunk)
        self._tokens_per_batch = 2048 if self._hardware.device.type == "cpu" else 16384
        self.width = encoder_files.width
        reading = f"{max_tokens}{' cleaned' * cleans}"
        self.key = digest(
            encoder_files.digest, str(self._chunk_tokens), reading, self._hardware.precision
        )
        # Scoring a note and then showing its evidence read the same states.
        self.states = functools.lru_cache(maxsize=1)(self._states)

    @classmethod
    def of(
        cls,
        settings: Settings,
        encoder_files: EncoderFiles,
        hardware: Hardware,
        cache: StateCache | None,
        *,
        trained: bool = False,
    ) -> "Encoder":
        return cls(
            encoder_files,
            chunk_tokens=settings.chunk_tokens,
            max_tokens=settings.max_tokens,
            cleans=settings.clean,
            hardware=hardware,
            cache=cache,
            trained=trained,
        )

    @functools.cached_property
    def _transformer(self) -> Transformer:
        return Transformer(self.encoder_files, self._hardware, trained=self._trained)

    @functools.cached_property
    def _vectors(self) -> WordVectors:
        return WordVectors(self.encoder_files)

    def load(self) -> None:
        """Fail now, if at all. Otherwise the model loads at the first note that is not cached."""
        _ = self._vectors if self.is_static else self._transformer

    def tune(self, settings: Settings) -> None:
        """From now on states depend on the weights, so `read` no longer uses the cache."""
        self.tuned = self._transformer
        self.tuned.make_trainable(settings)

    def read(self, texts: Sequence[str]) -> list[Reading]:
        if self.tuned:
            # With gradients every chunk's activations stay, so smaller batches would save nothing.
            return self._forward(texts) if torch.is_grad_enabled() else self._within_memory(texts)
        device = self._hardware.device
        return [
            Reading(torch.tensor(w.states, device=device).float(), w.spans, w.token_counts)
            for w in map(self.states, texts)
        ]

    def _states(self, text: str) -> WordStates:
        def compute() -> Arrays:
            return vars(self.encode([text])[0])

        arrays = self.cache.fetch(digest(self.key, text), compute) if self.cache else compute()
        return WordStates(**arrays)

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> list[WordStates]:
        # Always half precision, so that a cached state and a fresh one train one model.
        return [
            WordStates(r.states.half().cpu().numpy(), r.spans, r.token_counts)
            for r in self._within_memory(texts)
        ]

    def _within_memory(self, texts: Sequence[str]) -> list[Reading]:
        self.load()
        while True:
            try:
                return self._forward(texts)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if self._tokens_per_batch <= self._chunk_tokens:
                    raise DeviceMemoryError from None
                self._tokens_per_batch //= 2

    def _forward(self, texts: Sequence[str]) -> list[Reading]:
        if not self._cleans:
            return self._read_as_given(texts)
        cleaned = [clean(text) for text in texts]
        readings = self._read_as_given([text for text, _ in cleaned])
        return [_moved_back(r, *origin) for r, origin in zip(readings, cleaned, strict=True)]

    def _read_as_given(self, texts: Sequence[str]) -> list[Reading]:
        if self.is_static:
            found = (self._vectors.look_up(text, self._max_tokens) for text in texts)
            return [
                Reading(torch.from_numpy(vectors), spans, np.ones(len(spans), np.int32))
                for vectors, spans in found
            ]
        encoded = self._transformer.tokenise(texts)
        chunks = [
            even_chunks(tokens[: self._max_tokens], self._chunk_tokens)
            for tokens in encoded["input_ids"]
        ]
        states = iter(self._run([chunk for group in chunks for chunk in group]))
        return [
            self._by_word(text, offsets, list(itertools.islice(states, len(group))))
            for text, offsets, group in zip(texts, encoded["offset_mapping"], chunks, strict=True)
        ]

    def _run(self, chunks: list[Sequence[int]]) -> list[torch.Tensor]:
        """In batches of like length, so that little of the work goes on padding."""
        states: dict[int, torch.Tensor] = {}
        waiting = sorted(range(len(chunks)), key=lambda index: -len(chunks[index]))
        while waiting:
            size = max(1, self._tokens_per_batch // (len(chunks[waiting[0]]) + 2))
            batch, waiting = waiting[:size], waiting[size:]
            ids, mask = self._transformer.pad([chunks[index] for index in batch])
            last = self._transformer.last_layer(torch.tensor(ids), torch.tensor(mask))
            for row, index in zip(last, batch, strict=True):
                states[index] = row[1 : 1 + len(chunks[index])]
        return [states[index] for index in range(len(chunks))]

    def _by_word(
        self, text: str, offsets: list[tuple[int, int]], chunks: list[torch.Tensor]
    ) -> Reading:
        spans = np.array([match.span() for match in PIECE.finditer(text)], np.int32).reshape(-1, 2)
        device = self._hardware.device
        if not chunks or not len(spans):
            return Reading(
                torch.zeros(0, self.width, device=device), spans[:0], spans[:0, 0].copy()
            )
        states = torch.cat(chunks).float()
        # By the token's end, because some tokenizers start a token at the space before it.
        ends = [end for _, end in offsets[: len(states)]]
        owners = (np.searchsorted(spans[:, 0], ends) - 1).clip(0)
        words, rows, counts = np.unique(owners, return_inverse=True, return_counts=True)
        sums = states.new_zeros(len(words), self.width).index_add(
            0, torch.tensor(rows, device=device), states
        )
        return Reading(
            sums / states.new_tensor(counts)[:, None], spans[words], counts.astype(np.int32)
        )


def _moved_back(reading: Reading, cleaned: str, places: list[tuple[int, int]]) -> Reading:
    """Evidence counts the characters of the text as given, and not those of the cleaned one."""
    starts = [word.start() for word in PIECE.finditer(cleaned)]
    words = np.searchsorted(starts, reading.spans[:, 0])
    return replace(reading, spans=np.array(places, np.int32).reshape(-1, 2)[words])
