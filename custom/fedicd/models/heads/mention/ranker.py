"""The mention head itself: one small ranker, shared by all codes, over every channel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.heads.example import Example, Span
from fedicd.models.heads.head import Head, Lessons, Table, logit_gradients, uniform_parameter
from fedicd.models.heads.mention import context, features, meaning
from fedicd.models.heads.mention.headings import recurring
from fedicd.models.heads.mention.layers import Layers, NoteByNote
from fedicd.models.heads.mention.learned import HeadingWeights, LearnedChannel
from fedicd.models.heads.mention.lessons import PairLessons
from fedicd.models.heads.mention.matcher import Matcher
from fedicd.models.heads.mention.pair_weights import Bagged
from fedicd.models.heads.mention.phrases import PhraseTable, find_phrases, with_rows_of
from fedicd.models.heads.mention.ranking import CODE_BIAS_SCALE, HIDDEN
from fedicd.models.heads.mention.site_phrases import SitePhrases
from fedicd.models.pulse import Pulse
from fedicd.models.shared_words import stems_as_written
from fedicd.models.training.clipping import Gradients, clip_factors
from fedicd.settings import Settings
from fedicd.text.words import Words

_TRAINING_CANDIDATES = 300
# A heading has one weight to move the score by, where the ranker has thousands.
_HEADING_RATE_SHARE = 5
_LAYERS = ("hidden_weight", "hidden_bias", "output_weight", "direct_weight")


class MentionHead(Head):
    default_learning_rate = 0.01
    reads_apart = True

    def __init__(
        self, labels: LabelSet, catalogue: Catalogue, encoder: Encoder | None, settings: Settings
    ) -> None:
        super().__init__()
        self._labels, self._system = labels, settings.labels.label_system
        self._matcher = Matcher(labels, catalogue, settings)
        self._featuriser = self._matcher.featuriser
        self._site_phrases: SitePhrases | None = None
        self.codes = self._featuriser.families.codes
        self.headings: HeadingWeights | None = None
        self.learned: LearnedChannel | None = None
        self.meaning = meaning.MeaningChannel(encoder, labels) if encoder else None
        self.reads_words = self.meaning is None or self.meaning.reads_words
        self.clips_at_once = not (encoder and meaning.trained_codes(labels))
        width = features.FEATURES + (meaning.FEATURES if encoder else 0)
        random = np.random.RandomState(settings.seed)
        self.hidden_weight = uniform_parameter(random, HIDDEN, width)
        if self._featuriser.reads_layout:
            # At zero, a kind of section that no training note has changes no score.
            padded = torch.nn.functional.pad(self.hidden_weight.data, (0, context.LAYOUT_FEATURES))
            self.hidden_weight, width = torch.nn.Parameter(padded), padded.shape[1]
        self.hidden_bias = torch.nn.Parameter(torch.zeros(HIDDEN))
        self.output_weight = uniform_parameter(random, HIDDEN)
        self.direct_weight = torch.nn.Parameter(torch.zeros(width))
        if encoder and encoder.is_static:
            # A query without a title to start from could as well learn to point away from its word.
            self.direct_weight.data[features.FEATURES + meaning.QUERY] = 1
        if self._featuriser.reads_layout:
            # The last input is the heading's weight, which starts at zero itself.
            self.direct_weight.data[-1] = 1
        self.bias = torch.nn.Parameter(torch.full((1,), -5.0))
        biased = self._matcher.biases_codes
        self.code_bias = torch.nn.Parameter(torch.zeros(len(self.codes))) if biased else None

    def _read(self, text: str) -> Words:
        """A training note."""
        readers = self._featuriser.readers
        return self.readings.of(readers, text) if self.readings else readers.read(text)

    def expect(self, notes: Sequence[Note], pulse: Pulse) -> None:
        if self.readings:
            self.readings.read_all(self._featuriser.readers, notes, self.cores, pulse)

    def count(self, statistic: str, notes: Sequence[Note]) -> Table:
        self._site_phrases = SitePhrases(
            notes,
            self._labels,
            self._system,
            self._read,
            self._featuriser.mark,
            self.shared_words,
            self.shelf,
            self.cores,
        )
        return self._site_phrases.table.arrays

    def use(self, statistic: str, pooled: Table) -> None:
        matcher = self._matcher
        matcher.use(pooled)
        if matcher.weighs_headings:
            self.headings = HeadingWeights(matcher.headings).to(self.device)
        if matcher.pairs:
            self.learned = LearnedChannel(matcher.pairs, self._labels)

    def statistic(self, name: str) -> Table:
        return self._matcher.phrases.arrays

    def of_other_sites(self, statistic: str, labels: LabelSet) -> Table:
        pooled = self._matcher.phrases
        own = self._site_phrases.table.lookup(pooled.keys) if self._site_phrases else 0
        keys, kept = with_rows_of(pooled.keys, self._labels.supported, labels.supported)
        counts = (pooled.counts - own)[kept]
        return {"keys": keys[counts > 0], "counts": counts[counts > 0]}

    def joined(self, statistic: str, own: Table, second: Table) -> Table:
        return PhraseTable(**own).joined(PhraseTable(**second), len(self._labels.supported)).arrays

    def parted(self, statistic: str, joined: Table) -> tuple[Table, Table]:
        own, second = PhraseTable(**joined).parted(len(self._labels.supported))
        return own.arrays, second.arrays

    def lessons(self, notes: Sequence[Note]) -> Lessons | None:
        if self._site_phrases:
            self._site_phrases.train_on({note.subject for note in notes})
        if self.learned is None or self._site_phrases is None:
            return None
        counted, samples = (self._site_phrases, self._matcher), self.meaning is None
        return PairLessons(self, self.learned, self._labels, counted, notes, samples=samples)

    def continue_from(self, labels: LabelSet, tensors: Mapping[str, NDArray[Any]]) -> set[str]:
        table = PhraseTable(tensors["phrases.keys"], tensors["phrases.counts"])
        table.check(len(labels.patients))
        own = {name.removeprefix("joint."): tensor for name, tensor in tensors.items()}
        if self.headings is not None and "headings.weights" in own:
            self.headings.continue_from(recurring(table), own["headings.weights"])
        if self.learned is not None and "learned.fusion" in own:
            self.learned.continue_from(labels, table.without_headings(), own)
        return {n for n, _ in self.named_parameters() if n.startswith(("headings.", "learned."))}

    def example(self, text: str) -> Example:
        return self._matcher.example(text)

    def words(self, text: str) -> set[str]:
        stems = stems_as_written(text, self._read(text))
        return stems | super().words(text) if self.meaning is not None else stems

    def patients_with(self, words: str) -> int | None:
        if self._labels.private:
            return None
        phrases = find_phrases(self._featuriser.readers.read(words))
        # Words that say nothing by themselves are in every note.
        return int(self._matcher.counts.lookup(phrases.distinct_short()[0]).min(initial=2**31))

    def training_example(self, note: Note) -> Example:
        own = self._site_phrases.own_share(note.subject) if self._site_phrases else None
        words, keys = self._read(note.text), self._matcher.headings
        table = self._matcher.counts
        found = self._featuriser.candidates(words, table, _TRAINING_CANDIDATES, own, keys)
        if self._site_phrases and len(keys):
            # The floor is each site's own, so only a heading that reaches it here moves its weight.
            counted = np.append(0, self._site_phrases.trainable.lookup(keys)) > 0
            found.features[:, -1] *= counted[found.features[:, -1].astype(np.intp)]
        # How well a title matches is no word's own weight, so the features are the whole note's.
        for_encoder = self.trainable(note.text) if self.meaning else ""
        return Example(for_encoder, found.codes, found.features)

    def _inputs(self, batch: Sequence[Example]) -> torch.Tensor:
        joined = np.concatenate([example.features for example in batch])
        inputs = torch.from_numpy(joined).to(self.device).float()
        if self.headings is not None:
            inputs = torch.cat([inputs[:, :-1], self.headings(inputs[:, -1])[:, None]], dim=1)
        if self.meaning is not None:
            rows = [
                self._featuriser.rows[e.candidates[e.features[:, features.SUPPORTED] > 0]]
                for e in batch
            ]
            extra = inputs.new_zeros(len(inputs), meaning.FEATURES)
            extra[inputs[:, features.SUPPORTED] > 0] = self.meaning([e.text for e in batch], rows)
            # The layout's come last, so that a model without them is continued by padding.
            first, layout = inputs.tensor_split([features.FEATURES], dim=1)
            inputs = torch.cat([first, extra, layout], dim=1)
        return inputs

    def _candidates(self, batch: Sequence[Example]) -> torch.Tensor:
        positions = np.concatenate([example.candidates for example in batch], dtype=np.int64)
        return torch.from_numpy(positions).to(self.device)

    def _rank(
        self, batch: Sequence[Example], inputs: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = torch.relu(inputs @ self.hidden_weight.T + self.hidden_bias)
        logits = hidden @ self.output_weight + inputs @ self.direct_weight
        return hidden, self._biased(batch, logits)

    @property
    def scores_apart(self) -> bool:
        """It does where `ranking` can do the work of `_rank`."""
        return self.meaning is None and self.bias.is_cpu

    def _biased(self, batch: Sequence[Example], logits: torch.Tensor) -> torch.Tensor:
        logits = logits + self.bias
        if self.code_bias is not None:
            own = self.code_bias.index_select(0, self._candidates(batch))
            logits = logits + CODE_BIAS_SCALE * own.view_as(logits)
        return logits

    def training_logits(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None
    ) -> torch.Tensor:
        if not self.scores_apart:
            return self._rank(batch, self._inputs(batch))[1]
        headings = None if self.headings is None else self.headings.weights
        weights = (getattr(self, name) for name in _LAYERS)
        logits = Layers.apply([example.features for example in batch], *weights, headings)
        return self._biased(batch, logits)

    def forward(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None = None
    ) -> list[torch.Tensor]:
        sizes = [len(example.candidates) for example in batch]
        by_note = self.training_logits(batch, dropout).split(sizes)
        return list(map(self._corrected, batch, by_note))

    def _corrected(self, example: Example, logits: torch.Tensor) -> torch.Tensor:
        if not (self.learned and isinstance(example, Bagged)):
            return logits
        own = logits.detach().cpu().numpy()
        correction = self._matcher.correction(example, own, *self.learned.arrays())
        return logits + torch.tensor(correction, device=logits.device)

    def logits(self, example: Example) -> NDArray[np.float32]:
        if not self.scores_apart:
            return super().logits(example)
        weights = {name: parameter.detach().numpy() for name, parameter in self.named_parameters()}
        return self._matcher.logits(example, weights)

    def _by_note(
        self, batch: Sequence[Example], targets: torch.Tensor, owners: torch.Tensor
    ) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
        """The gradients of the logits and of `_LAYERS`. Every note has equally many candidates."""
        if self.scores_apart and self.headings is None:
            layers = NoteByNote([own.features for own in batch], *map(self.get_parameter, _LAYERS))
            errors = logit_gradients(self._biased(batch, layers.logits), targets, owners)
            return errors, layers.gradients(errors)
        inputs = self._inputs(batch).view(*targets.shape, -1)
        hidden, logits = self._rank(batch, inputs)
        errors = logit_gradients(logits, targets, owners)[:, None]
        of_output, backward = errors @ hidden, hidden.sign_().mul_(errors.mT)
        of_hidden = (backward.mT @ inputs) * self.output_weight[:, None]
        of_bias = backward.sum(dim=1) * self.output_weight
        return errors[:, 0], (of_hidden, of_bias, of_output, errors @ inputs)

    def clipped_sum(
        self, batch: Sequence[Example], targets: torch.Tensor, owners: torch.Tensor, clip: float
    ) -> Gradients:
        errors, of_layers = self._by_note(batch, targets, owners)
        by_note = dict(zip(_LAYERS, of_layers, strict=True), bias=errors.sum(dim=1, keepdim=True))
        if self.code_bias is not None:
            by_note["code_bias"] = errors.new_zeros(len(batch), len(self.codes)).scatter_(
                1, self._candidates(batch).view_as(targets), CODE_BIAS_SCALE * errors
            )
        rows = torch.cat([part.flatten(1) for part in by_note.values()], dim=1)
        patients = rows.new_zeros(int(owners[-1]) + 1, rows.shape[1]).index_add_(0, owners, rows)
        factors = clip_factors(patients.double().square_().sum(dim=1), clip)
        total = (factors @ patients.nan_to_num_(0, 0, 0)).split(
            [part[0].numel() for part in by_note.values()]
        )
        return {n: t.view_as(self.get_parameter(n)) for n, t in zip(by_note, total, strict=True)}

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        biased = labels.codes if labels.private else []
        return {"meaning.shifts": meaning.trained_codes(labels), "code_bias": biased}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        ranker = [p for p in self.parameters(recurse=False) if p is not self.code_bias]
        groups = [{"params": ranker, "lr": learning_rate, "weight_decay": 0.1}]
        if self.headings is not None:
            rate = _HEADING_RATE_SHARE * learning_rate
            groups.append({"params": [self.headings.weights], "lr": rate, "weight_decay": 0.01})
        if self.meaning is not None:
            queries = [self.meaning.shifts]
            groups.append({"params": queries, "lr": learning_rate / 10, "weight_decay": 0.0})
        if self.code_bias is not None:
            rate = 2 * learning_rate / CODE_BIAS_SCALE
            groups.append({"params": [self.code_bias], "lr": rate, "weight_decay": 0.0})
        return groups

    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        evidence = self._matcher.evidence(example, chosen)
        if self.meaning is not None:
            rows = self._featuriser.rows[example.candidates[list(chosen)]]
            unexplained = [n for n, spans in enumerate(evidence) if not spans and rows[n] >= 0]
            nearest = self.meaning.spans(example.text, rows[unexplained]).tolist()
            for n, (start, end) in zip(unexplained, nearest, strict=True):
                evidence[n] = [(start, end)] if end > start else []
        return evidence
