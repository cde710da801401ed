"""The pretraining stage at one site: masked language modelling on whole notes, in chunks."""

import array
import errno
import itertools
import math
import shutil
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from fedicd.corpus.notes import Note, SplitName
from fedicd.corpus.stop_words import clean
from fedicd.documents import write_document
from fedicd.dp.guarantee import Guarantee
from fedicd.evaluation import private
from fedicd.evaluation.counts import UNIT
from fedicd.evaluation.scores import Scores
from fedicd.models.encoders.files import GUARANTEE, WEIGHTS, EncoderFiles
from fedicd.models.encoders.transformer import Transformer, even_chunks
from fedicd.models.hardware import Hardware
from fedicd.models.pulse import Pulse
from fedicd.models.shared_words import SharedWords, whole_words
from fedicd.models.training.chunk_file import ChunkFile
from fedicd.models.training.loop import Counts, Items, Objective, Placed
from fedicd.models.training.weights import Parameters
from fedicd.settings import Settings

_RATES = {"full": 5e-5, "lora": 5e-4}
_MASKED_SHARE = 0.15
_NOTES_TOKENISED_TOGETHER = 64
# With their activations, these leave BERT-base within 8 GB.
_TOKENS_PER_MICRO_BATCH = 4096
# About 35,000 masked tokens, which is ample for a loss and keeps validation short.
VALIDATION_CHUNKS = 2000
_VALIDATION_CHUNKS_OF_A_PATIENT = 4
_UNMASKED = -100
_LARGEST_TOKEN_LOSS = 100


@dataclass(frozen=True, repr=False)
class MaskedBatch:
    ids: torch.Tensor
    mask: torch.Tensor
    answers: torch.Tensor

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice) -> "MaskedBatch":
        return MaskedBatch(self.ids[rows], self.mask[rows], self.answers[rows])


class Pretraining(Objective):
    transformer: Transformer
    light = False

    def __init__(self, settings: Settings, encoder_files: EncoderFiles, hardware: Hardware) -> None:
        self._settings = settings
        self._encoder_files = encoder_files
        self._chunk_tokens = min(settings.chunk_tokens, encoder_files.longest_chunk)
        self.hardware = hardware
        self.micro_batch = max(1, _TOKENS_PER_MICRO_BATCH // self._chunk_tokens)
        self.transformer = Transformer(encoder_files, hardware, language_head=True)
        self.transformer.make_trainable(settings)
        self._vocabulary = len(self.transformer.tokenizer)
        self._shared_words: SharedWords | None = None
        self.own_losses: dict[int, float] = {}
        """By round, on this machine's own validation notes."""

    def words(self, text: str) -> set[str]:
        return whole_words(text)

    def keep_to(self, shared: SharedWords) -> None:
        self._shared_words = shared

    def _text(self, split: SplitName, note: Note) -> str:
        """Leaving a word out keeps it from every tensor, and not just from its tokens' rows.

        Validation reads whole notes, as those who use the encoder will.
        """
        shared = self._shared_words if split == "train" else None
        text = shared.kept(note.text) if shared else note.text
        return clean(text)[0] if self._settings.clean else text

    def load(self, notes: Placed, total: int, scratch: Path, pulse: Pulse) -> None:
        """Streams. Test patients are never even tokenised."""
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._chunks = {"train": ChunkFile(scratch), "validation": ChunkFile(scratch)}
        self._items: dict[str, dict[str, array.array[int]]] = {
            split: defaultdict(lambda: array.array("q")) for split in self._chunks
        }
        wanted = ((split, note) for split, note in notes if split != "test")
        done = 0
        while group := list(itertools.islice(wanted, _NOTES_TOKENISED_TOGETHER)):
            pulse("tokenising notes", done, total)
            done += len(group)
            texts = [self._text(split, note) for split, note in group]
            encoded = self.transformer.tokenise(texts)["input_ids"]
            for (split, note), tokens in zip(group, encoded, strict=True):
                chunks = even_chunks(tokens[: self._settings.max_tokens], self._chunk_tokens)
                self._items[split][note.subject].extend(self._chunks[split].extend(chunks))

    def parameters(self) -> Parameters:
        return self.transformer.trainable()

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate = self._settings.learning_rate or _RATES[self._settings.tune]
        return self.transformer.parameter_groups(rate)

    def lengths(self) -> NDArray[np.integer]:
        return self._chunks["train"].lengths()

    def patients(self, split: str = "train") -> list[Items]:
        return [np.array(items) for items in self._items[split].values() if items]

    def collate(
        self, items: Items, random: np.random.RandomState, split: str = "train"
    ) -> tuple[MaskedBatch, float]:
        """Masks are drawn anew each time: of the chosen tokens, 80% hidden and 10% replaced."""
        ids, mask = self.transformer.pad([self._chunks[split][item] for item in items])
        positions = np.arange(ids.shape[1])
        inner = (positions > 0) & (positions < mask.sum(axis=1, keepdims=True) - 1)
        chosen = inner & (random.random_sample(ids.shape) < _MASKED_SHARE)
        answers = np.where(chosen, ids, _UNMASKED)
        fate, others = (
            random.random_sample(chosen.sum()),
            random.randint(self._vocabulary, size=chosen.sum()),
        )
        hidden = self.transformer.tokenizer.mask_token_id
        ids[chosen] = np.select([fate < 0.8, fate < 0.9], [hidden, others], ids[chosen])
        tensors = (self.hardware.pin(torch.from_numpy(array)) for array in (ids, mask, answers))
        return MaskedBatch(*tensors), int(chosen.sum())

    def summed_loss(self, batch: MaskedBatch, random: np.random.RandomState) -> torch.Tensor:
        states = self.transformer.last_layer(batch.ids, batch.mask).flatten(0, 1)
        # Only masked positions go through the vocabulary, which is most of the work saved.
        # They are found on the host, so that the device is not waited for.
        places = (batch.answers.flatten() != _UNMASKED).nonzero()[:, 0]
        logits = self.transformer.token_logits(states.index_select(0, self.hardware.send(places)))
        answers = self.hardware.send(batch.answers.flatten()[places])
        return torch.nn.functional.cross_entropy(logits, answers, reduction="sum")

    @torch.no_grad()
    def validate(self, pulse: Pulse) -> tuple[float, int]:
        """The summed loss and the number of masked tokens, under the same masks every round."""
        random = np.random.RandomState(self._settings.seed)
        lengths = self._chunks["validation"].lengths()
        items = random.permutation(len(lengths))[:VALIDATION_CHUNKS]
        items = items[np.argsort(lengths[items], kind="stable")]
        loss, tokens = 0.0, 0
        for start in range(0, len(items), 32):
            pulse("scoring validation chunks", start, len(items))
            batch, masked = self.collate(items[start : start + 32], random, "validation")
            loss += float(self.in_parts(batch, lambda part: self.summed_loss(part, random)))
            tokens += int(masked)
        return loss, tokens

    @torch.no_grad()
    def validate_patients(self, pulse: Pulse) -> list[float]:
        """Each patient's mean loss, on chunks and masks that depend on nobody else."""
        patients, losses = self.patients("validation"), []
        for done, items in enumerate(patients):
            pulse("scoring validation patients", done, len(patients))
            random = np.random.RandomState([self._settings.seed, len(items)])
            chosen = random.permutation(items)[:_VALIDATION_CHUNKS_OF_A_PATIENT]
            batch, masked = self.collate(chosen, random, "validation")
            if masked:
                loss = self.in_parts(batch, partial(self.summed_loss, random=random))
                losses.append(float(loss) / masked)
        return losses

    def validation_counts(self, number: int, pulse: Pulse) -> Counts:
        loss, tokens = self.validate(pulse)
        # Failing on NaN would let a crafted model ask one site whether it holds some word.
        bounded = min(loss if math.isfinite(loss) else math.inf, _LARGEST_TOKEN_LOSS * tokens)
        self.own_losses[number] = round(bounded / max(tokens, 1), 4)
        return np.array([round(bounded * UNIT), tokens])

    def validation_scores(self, totals: Counts) -> Scores:
        return {"loss": int(totals[0]) / UNIT / max(int(totals[1]), 1)}

    def bounded_validation(self, number: int, pulse: Pulse) -> Counts:
        losses = self.validate_patients(pulse)
        sums = private.token_loss_sums(losses)
        self.own_losses[number] = round(private.token_loss(sums, max(len(losses), 1)), 4)
        return sums

    def noised_scores(self, totals: Counts, patients: int, noise: float) -> Scores:
        return {"loss": private.token_loss(totals, patients)}

    def save(self, folder: Path, guarantee: Guarantee) -> EncoderFiles:
        """A standard Hugging Face folder: the base encoder's, with new weights and their ε."""
        folder.mkdir(parents=True)
        for path in self._encoder_files.files:
            if path.name != WEIGHTS:
                shutil.copyfile(path, folder / path.name)
        write_document(folder / GUARANTEE, guarantee)
        try:
            save_file(dict(self.transformer.merged_tensors()), folder / WEIGHTS, {"format": "pt"})
        except SafetensorError as error:
            if "No space left" in str(error):
                raise OSError(errno.ENOSPC, "No space left on device", str(folder)) from error
            raise
        return EncoderFiles(folder)
