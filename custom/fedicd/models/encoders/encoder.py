"""An encoder: whole notes in, one state per word out."""

import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.stop_words import clean
from fedicd.digest import digest
from fedicd.models.encoders import narrowing
from fedicd.models.encoders.cache import Arrays, StateCache
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.transformer import Transformer, even_chunks
from fedicd.models.encoders.word_vectors import PIECE, WordVectors
from fedicd.models.hardware import Hardware, one_thread
from fedicd.models.memory import DeviceMemoryError, is_out_of_memory, needing_memory
from fedicd.settings import Settings


@dataclass(frozen=True, repr=False)
class WordStates:
    states: NDArray[np.floating]
    """The last layer, averaged over the tokens of each word or punctuation mark."""
    spans: NDArray[np.int32]
    token_counts: NDArray[np.int32]

    def mean(self) -> NDArray[np.float32]:
        """The mean over all of the text's tokens."""
        weights = self.token_counts / max(self.token_counts.sum(), 1)
        return (self.states * weights[:, None]).sum(axis=0).astype(np.float32)

    def in_bytes(self) -> Arrays:
        """Half the size. Each dimension has its own range, since a few can dwarf the others."""
        if not len(self.states):
            return vars(self)
        states = np.nan_to_num(self.states).astype(np.float32)
        low = states.min(axis=0)
        step = (states.max(axis=0) - low) / 255
        steps = np.rint((states - low) / step.clip(1e-30)).astype(np.uint8)
        return vars(self) | {"states": steps, "low": low, "step": step}

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        states = arrays["states"]
        if "step" in arrays:
            states = states * arrays["step"] + arrays["low"]
        return cls(states, arrays["spans"], arrays["token_counts"])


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
        self._narrow: tuple[str, Transformer] | None = None
        self._hardware = hardware or Hardware.choose()
        self._max_tokens = max_tokens
        self._cleans = cleans
        self._chunk_tokens = min(chunk_tokens, encoder_files.longest_chunk)
        self._tokens_per_batch = 2048 if self._hardware.device.type == "cpu" else 16384
        self.width = encoder_files.width
        reading = f"{max_tokens}{' cleaned' * cleans}"
        self.exact_key = digest(
            encoder_files.digest, str(self._chunk_tokens), reading, self._hardware.precision
        )
        # Scoring a note and then showing its evidence read the same states.
        self.states = functools.lru_cache(maxsize=1)(self._states)
        self._encoded = functools.lru_cache(maxsize=1)(self._as_stored)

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

    @functools.cached_property
    def narrow_precision(self) -> str | None:
        """That in which it reads notes while it is frozen, if it is not the hardware's own."""
        if self.is_static or self.tuned or not self._hardware.narrows:
            return None
        if not (offered := narrowing.precisions_for(self.width)):
            return None

        def errors() -> Arrays:
            return {precision: np.array([self._error_in(precision)]) for precision in offered}

        # Cached, so that a job whose notes are all in the cache need not load the network.
        key = digest(self.exact_key, narrowing.PUBLIC_TEXT, *offered)
        found = self.cache.fetch(key, errors, hold=True) if self.cache else errors()
        return next((own for own in offered if found[own][0] <= narrowing.MOST_ERROR), None)

    @property
    def key(self) -> bytes:
        """Of the states that it gives for notes."""
        narrow = self.narrow_precision
        return digest(self.exact_key, narrow) if narrow else self.exact_key

    @needing_memory("while the encoder was loaded")
    def _narrowed(self, precision: str) -> Transformer:
        if self._narrow is None or self._narrow[0] != precision:
            self._narrow = precision, self._transformer.narrowed(precision)
        return self._narrow[1]

    @torch.no_grad()
    def _error_in(self, precision: str) -> float:
        tokens = self._transformer.tokenise([narrowing.PUBLIC_TEXT])["input_ids"][0]
        chunks = even_chunks(tokens, self._chunk_tokens)
        both = self._transformer, self._narrowed(precision)
        return narrowing.error(*(torch.cat(_states_of(own, chunks)) for own in both))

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

    def keep(self, text: str) -> None:
        """For a note that training reads in every round. It is not encoded again in this job."""
        if self.cache:
            self.cache.fetch(digest(self.key, text), lambda: self._encoded(text), hold=True)

    def mean(self, text: str) -> NDArray[np.float32]:
        """Of `states`, which then take no room in the cache."""
        if not (cache := self.cache):
            return self.states(text).mean()

        def compute() -> Arrays:
            arrays = cache.find(digest(self.key, text)) or self._encoded(text)
            return {"mean": WordStates.of(arrays).mean()}

        return cache.fetch(digest(self.key, text, "mean"), compute, hold=True)["mean"]

    def _states(self, text: str) -> WordStates:
        if not self.cache:
            return WordStates.of(self._encoded(text))
        return WordStates.of(self.cache.fetch(digest(self.key, text), lambda: self._encoded(text)))

    def _as_stored(self, text: str) -> Arrays:
        """Also with no cache, so that a cached state and a fresh one give the same scores."""
        (words,) = self.encode([text])
        return words.in_bytes() if self.narrow_precision else vars(words)

    @torch.no_grad()
    def encode(self, texts: Sequence[str], *, exact: bool = False) -> list[WordStates]:
        """`exact` is for what sites with different processors must agree on."""
        narrow = None if exact else self.narrow_precision
        return [
            WordStates(r.states.half().cpu().numpy(), r.spans, r.token_counts)
            for r in self._within_memory(texts, narrow)
        ]

    def _within_memory(self, texts: Sequence[str], narrow: str | None = None) -> list[Reading]:
        self.load()
        while True:
            try:
                return self._forward(texts, narrow)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if self._tokens_per_batch <= self._chunk_tokens:
                    raise DeviceMemoryError from None
                self._tokens_per_batch //= 2

    def _forward(self, texts: Sequence[str], narrow: str | None = None) -> list[Reading]:
        if not self._cleans:
            return self._read_as_given(texts, narrow)
        cleaned = [clean(text) for text in texts]
        readings = self._read_as_given([text for text, _ in cleaned], narrow)
        return [_moved_back(r, *origin) for r, origin in zip(readings, cleaned, strict=True)]

    def _read_as_given(self, texts: Sequence[str], narrow: str | None) -> list[Reading]:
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
        every = [chunk for group in chunks for chunk in group]
        states = iter(self._run_narrow(every, narrow) if narrow else self._run(every))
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
            found = _states_of(self._transformer, [chunks[index] for index in batch])
            states.update(zip(batch, found, strict=True))
        return [states[index] for index in range(len(chunks))]

    def _run_narrow(self, chunks: list[Sequence[int]], precision: str) -> list[torch.Tensor]:
        """Each thread takes its share of the chunks through the whole network, with no padding."""
        transformer, threads = self._narrowed(precision), min(torch.get_num_threads(), len(chunks))
        most_tokens = self._tokens_per_batch // max(threads, 1)
        states: dict[int, torch.Tensor] = {}

        def length(index: int) -> int:
            return len(chunks[index])

        @torch.inference_mode()
        def run(share: NDArray[np.intp]) -> None:
            for size, alike in itertools.groupby(share.tolist(), length):
                while batch := list(itertools.islice(alike, max(1, most_tokens // (size + 2)))):
                    found = _states_of(transformer, [chunks[index] for index in batch])
                    states.update(zip(batch, found, strict=True))

        order = np.array(sorted(range(len(chunks)), key=length), np.intp)
        if threads <= 1:
            run(order)
        else:
            with one_thread(), ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, np.array_split(order, threads)))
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


def _states_of(transformer: Transformer, chunks: list[Sequence[int]]) -> list[torch.Tensor]:
    ids, mask = transformer.pad(chunks)
    last = transformer.last_layer(torch.tensor(ids), torch.tensor(mask))
    return [row[1 : 1 + len(chunk)] for row, chunk in zip(last, chunks, strict=True)]


def _moved_back(reading: Reading, cleaned: str, places: list[tuple[int, int]]) -> Reading:
    """Evidence counts the characters of the text as given, and not those of the cleaned one."""
    starts = [word.start() for word in PIECE.finditer(cleaned)]
    words = np.searchsorted(starts, reading.spans[:, 0])
    return replace(reading, spans=np.array(places, np.int32).reshape(-1, 2)[words])
