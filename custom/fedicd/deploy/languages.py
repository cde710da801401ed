"""Whether a model could relate the codes' titles to the notes."""

import itertools
from collections.abc import Iterable, Mapping

from fedicd.corpus.language import SAMPLE_TEXTS, language_of
from fedicd.documents import read_mapping
from fedicd.models.encoders.files import FAMILIES, EncoderFiles
from fedicd.settings import Settings

# No checkpoint says which languages it knows. Those of one language have up to about 64,000
# tokens, and multilingual BERT, the smallest of the others, has 105,879 when uncased.
_MULTILINGUAL_TOKENS = 100_000


def reads_titles(settings: Settings) -> bool:
    return (
        settings.trains_head
        and settings.labels.label_system.published
        and settings.head_spec.reads_titles
    )


def language_warning(
    texts: Iterable[str], titles: Mapping[str, str], encoder: EncoderFiles | None
) -> str | None:
    """Without `titles`, the built-in ones are meant."""
    config = read_mapping(encoder.folder / "config.json") if encoder else {}
    if config.get("model_type") in FAMILIES and config.get("vocab_size", 0) >= _MULTILINGUAL_TOKENS:
        return None
    of_notes = language_of(itertools.islice(texts, SAMPLE_TEXTS))
    spread = list(titles.values())[:: 1 + len(titles) // 2000]
    of_titles = language_of(spread) if titles else "English"
    if of_notes is None or of_titles in (None, of_notes):
        return None
    lacking = "the encoder is not multilingual" if encoder else "there is no encoder"
    return (
        f"The notes are in {of_notes}, the codes' titles are in {of_titles}, and {lacking}. "
        f"Give titles in {of_notes} as `labels.descriptions`, or use a multilingual encoder."
    )
