"""An encoder's files: finding, checking and fingerprinting them, without loading torch."""

import contextlib
import functools
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open

from fedicd.digest import digest_all
from fedicd.documents import read_document, read_mapping
from fedicd.dp.guarantee import Guarantee
from fedicd.errors import InputError

FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "modernbert", "deberta", "deberta-v2")
WORD_VECTORS = "word-vectors"
WORD_LIST = "vocab.txt"
WEIGHTS = "model.safetensors"
GUARANTEE = "privacy.json"
VOCABULARIES = ("tokenizer.json", WORD_LIST, "vocab.json")
# Everything that is ever read from a checkpoint besides its weights: no code and no pickle.
DESCRIPTION_FILES = (
    "config.json",
    *VOCABULARIES,
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    GUARANTEE,
)
_BLOCK = 1 << 22


@dataclass(frozen=True)
class EncoderFiles:
    folder: Path

    def __post_init__(self) -> None:
        if not (self.folder / "config.json").is_file():
            raise InputError(
                f"{self.folder} is not an encoder: it has no config.json. "
                "Give a Hugging Face model's name or folder."
            )
        config = read_mapping(self.folder / "config.json")
        family = config.get("model_type")
        if family not in (*FAMILIES, WORD_VECTORS):
            raise InputError(
                f"{self.folder} is a {family!r} model. Use an encoder of one of these families: "
                f"{', '.join(FAMILIES)}."
            )
        if config.get("quantization_config"):
            raise InputError(
                f"{self.folder} is quantised, and transformers may download code to run that. "
                "Use the checkpoint that it was made from."
            )
        if not (self.folder / WEIGHTS).is_file():
            raise InputError(
                f"{self.folder} has no {WEIGHTS}, the only weights that fedicd loads. "
                "Convert an older checkpoint with `fedicd encoder import`."
            )
        if not any((self.folder / name).is_file() for name in VOCABULARIES):
            raise InputError(
                f"{self.folder} has no tokenizer. Add its {' or '.join(VOCABULARIES)}. From a "
                "SentencePiece model, transformers' `save_pretrained` writes the first."
            )

    @property
    def family(self) -> str:
        return str(read_mapping(self.folder / "config.json")["model_type"])

    @property
    def is_static(self) -> bool:
        """Whether it is a table of word vectors, and not a transformer."""
        return self.family == WORD_VECTORS

    @property
    def width(self) -> int:
        config = read_mapping(self.folder / "config.json")
        return int(config.get("hidden_size") or config.get("dim") or 768)

    @property
    def longest_chunk(self) -> int:
        config = read_mapping(self.folder / "config.json")
        # RoBERTa numbers its positions from 2.
        reserved = 2 if "roberta" in config["model_type"] else 0
        return int(config.get("max_position_embeddings", 512)) - reserved

    @property
    def has_language_head(self) -> bool:
        with safe_open(self.folder / WEIGHTS, "numpy") as file:
            names = file.keys()
        heads = ("cls.predictions.", "lm_head.", "vocab_", "decoder.")
        # DeBERTa has two kinds of head, and loads only the one that its configuration names.
        newer = read_mapping(self.folder / "config.json").get("legacy") is False
        return any(name.startswith("lm_predictions." if newer else heads) for name in names)

    @property
    def guarantee(self) -> Guarantee | None:
        """None for an encoder that fedicd never trained on notes."""
        path = self.folder / GUARANTEE
        return read_document(Guarantee, path) if path.is_file() else None

    @property
    def files(self) -> list[Path]:
        paths = (self.folder / name for name in (*DESCRIPTION_FILES, WEIGHTS))
        return [path for path in paths if path.is_file()]

    @functools.cached_property
    def digest(self) -> str:
        """Covers the tokenizer and every tensor, but not how a library laid the tensors out."""
        try:
            return digest_all(self._contents()).hex()
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{self.folder / WEIGHTS} is damaged. Download or copy the encoder again."
            ) from None

    def _contents(self) -> Iterator[bytes | str]:
        for path in self.files[:-1]:
            yield from (path.name, path.read_bytes())
        size = (self.folder / WEIGHTS).stat().st_size
        with (self.folder / WEIGHTS).open("rb") as file:
            header_size = min(int.from_bytes(file.read(8), "little"), size)
            header = json.loads(file.read(header_size))
            header.pop("__metadata__", None)
            for name, tensor in sorted(header.items()):
                start, end = (8 + header_size + offset for offset in tensor["data_offsets"])
                if end > size:
                    raise ValueError("the file ends inside a tensor")
                yield json.dumps([name, tensor["dtype"], tensor["shape"]])
                file.seek(start)
                for position in range(start, end, _BLOCK):
                    yield file.read(min(_BLOCK, end - position))

    def copy_to(self, folder: Path, *, share_disk: bool = False) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for path in self.files:
            if share_disk:
                with contextlib.suppress(OSError):
                    (folder / path.name).hardlink_to(path.resolve())
                    continue
            shutil.copyfile(path, folder / path.name)
