"""A frozen encoder: whole notes in, one state per word out."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.documents import read_mapping
from fedicd.errors import InputError
from fedicd.learning.cache import Arrays, StateCache
from fedicd.learning.checkpoint import Checkpoint

_PIECE = re.compile(r"[\w\u0300-\u036f]+|\S")
_TOKENS_PER_BATCH = 2048


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(f"The device {name!r} is unknown. Use auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no {name} device. Check the driver, or use auto or cpu.")
    return device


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


class Encoder:
    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        chunk_tokens: int,
        max_tokens: int | None = None,
        device: torch.device | None = None,
        cache: StateCache | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.cache = cache
        self._device = device or choose_device()
        self._max_tokens = max_tokens
        config = read_mapping(checkpoint.folder / "config.json")
        self.width = int(config.get("hidden_size") or config.get("dim") or 768)
        # RoBERTa numbers its positions from 2.
        reserved = 2 if "roberta" in config["model_type"] else 0
        self._chunk_tokens = min(
            chunk_tokens, config.get("max_position_embeddings", 512) - reserved
        )
        self.key = digest(checkpoint.digest, str(self._chunk_tokens), str(max_tokens))
        # Scoring a note and then showing its evidence read the same states.
        self.states = functools.lru_cache(maxsize=1)(self._states)

    def _states(self, text: str) -> WordStates:
        def compute() -> Arrays:
            return vars(self.encode([text])[0])

        arrays = self.cache.fetch(digest(self.key, text), compute) if self.cache else compute()
        return WordStates(**arrays)

    def encode(self, texts: Sequence[str]) -> list[WordStates]:
        tokenizer, _ = self._loaded
        encoded = tokenizer(
            list(texts),
            add_special_tokens=False,
            return_offsets_mapping=True,
            truncation=False,
            verbose=False,
        )
        chunks = [self._chunks(tokens[: self._max_tokens]) for tokens in encoded["input_ids"]]
        states = iter(self._run([chunk for group in chunks for chunk in group]))
        return [
            self._by_word(text, offsets, list(itertools.islice(states, len(group))))
            for text, offsets, group in zip(texts, encoded["offset_mapping"], chunks, strict=True)
        ]

    def load(self) -> None:
        """Fail now, if at all. Otherwise the model loads at the first note that is not cached."""
        _ = self._loaded

    @functools.cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder = self.checkpoint.folder
        local = {"local_files_only": True, "trust_remote_code": False}
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
            model, loading = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **local
            )
        # A damaged checkpoint fails in transformers, tokenizers or safetensors, each its own way.
        except Exception as error:
            raise InputError(
                f"The encoder in {folder} does not load ({type(error).__name__}). "
                "Download or copy it again."
            ) from error
        # transformers would fill missing tensors at random, and differently at every site.
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
            raise InputError(
                f"The encoder in {folder} lacks {len(missing)} tensors, such as {missing[0]}. "
                "Use a complete checkpoint."
            )
        return tokenizer, model.to(self._device).eval()

    def _chunks(self, tokens: list[int]) -> list[list[int]]:
        """Chunks of even length, so that the last is never a few tokens without context."""
        count = math.ceil(len(tokens) / (self._chunk_tokens - 2))
        edges = np.linspace(0, len(tokens), count + 1).round().astype(int)
        return [tokens[start:end] for start, end in itertools.pairwise(edges)]

    @torch.no_grad()
    def _run(self, chunks: list[list[int]]) -> list[NDArray[np.float32]]:
        tokenizer, model = self._loaded
        states: dict[int, NDArray[np.float32]] = {}
        waiting = sorted(range(len(chunks)), key=lambda index: -len(chunks[index]))
        while waiting:
            longest = len(chunks[waiting[0]]) + 2
            size = max(1, _TOKENS_PER_BATCH // longest)
            batch, waiting = waiting[:size], waiting[size:]
            ids = torch.full((len(batch), longest), tokenizer.pad_token_id)
            mask = torch.zeros_like(ids)
            for row, index in enumerate(batch):
                tokens = [tokenizer.cls_token_id, *chunks[index], tokenizer.sep_token_id]
                ids[row, : len(tokens)] = torch.tensor(tokens)
                mask[row, : len(tokens)] = 1
            output = model(input_ids=ids.to(self._device), attention_mask=mask.to(self._device))
            last = output.last_hidden_state.cpu().numpy()
            for row, index in enumerate(batch):
                states[index] = last[row, 1 : 1 + len(chunks[index])]
        return [states[index] for index in range(len(chunks))]

    def _by_word(
        self, text: str, offsets: list[tuple[int, int]], chunks: list[NDArray[np.float32]]
    ) -> WordStates:
        spans = np.array([match.span() for match in _PIECE.finditer(text)], np.int32).reshape(-1, 2)
        if not chunks or not len(spans):
            return WordStates(np.zeros((0, self.width), np.float16), spans[:0], spans[:0, 0].copy())
        states = np.concatenate(chunks)
        # By the token's end, because some tokenizers start a token at the space before it.
        ends = [end for _, end in offsets[: len(states)]]
        owners = np.maximum.accumulate((np.searchsorted(spans[:, 0], ends) - 1).clip(0))
        words, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
        means = np.add.reduceat(states, firsts) / counts[:, None]
        # Always half precision, so that a cached state and a fresh one train the same model.
        return WordStates(means.astype(np.float16), spans[words], counts.astype(np.int32))
