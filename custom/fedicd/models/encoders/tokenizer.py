"""Loading a checkpoint's tokenizer so that it reads text as the checkpoint's publisher meant.

For most kinds of tokenizer, transformers 5 keeps only the vocabulary of tokenizer.json, and takes
the rules from the class that the checkpoint names. Where those differ, nothing fails: the encoder
is given "Va r n" for "Varón".
"""

import json
from pathlib import Path
from typing import Any

from fedicd.documents import read_mapping
from fedicd.errors import InputError
from fedicd.files import write_file

_RULES, _OPTIONS = "tokenizer.json", "tokenizer_config.json"
# The class that takes tokenizer.json whole.
_PLAIN_CLASS = "PreTrainedTokenizerFast"
# Options that have always overruled tokenizer.json, with the part and the field that they set.
_OVERRULING = {
    "do_lower_case": ("normalizer", "BertNormalizer", "lowercase"),
    "strip_accents": ("normalizer", "BertNormalizer", "strip_accents"),
    "add_prefix_space": ("pre_tokenizer", "ByteLevel", "add_prefix_space"),
}
_FRAMING_TOKENS = ("cls_token", "sep_token", "pad_token")
_SAMPLES = (
    "Varón",
    "Niña de 7 años con neumonía, HTA y DM2.",
    "Fiebre (38,5 °C),\nTA 120/80 mmHg; 5 µg/m²",
    "Ödem, Größe; œdème à l'hôpital. Ból głowy",
)


def load_tokenizer(folder: Path) -> Any:
    import transformers

    return transformers.AutoTokenizer.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )


def require_faithful(tokenizer: Any, folder: Path) -> None:
    if misread := _misreading(tokenizer, folder):
        raise InputError(
            f"transformers ignores the {_RULES} in {folder}, and {misread}. Import the encoder "
            "with `fedicd encoder import`, which mends that, under a new --name if it has one."
        )
    if unnamed := [name for name in _FRAMING_TOKENS if getattr(tokenizer, name) is None]:
        raise InputError(
            f"The tokenizer in {folder} has no {' or '.join(unnamed)}. Add it to {_OPTIONS}."
        )


def mend_tokenizer(folder: Path) -> None:
    """Changes nothing in a checkpoint that is read rightly, so that its digest stays."""
    tokenizer = load_tokenizer(folder)
    if not _misreading(tokenizer, folder):
        return
    # The class that is dropped also supplied the names of the special tokens.
    known = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False).keys() | {
        added["content"] for added in read_mapping(folder / _RULES).get("added_tokens", ())
    }
    named = {name: token for name, token in tokenizer.special_tokens_map.items() if token in known}
    options = named | _options(folder) | {"tokenizer_class": _PLAIN_CLASS}
    write_file(folder / _OPTIONS, json.dumps(options, sort_keys=True))
    if misread := _misreading(load_tokenizer(folder), folder):
        raise InputError(
            f"transformers ignores the {_RULES} in {folder}, and {misread}. Make {_OPTIONS} "
            "agree with it, or use another encoder."
        )


def _options(folder: Path) -> dict[str, Any]:
    return dict(read_mapping(folder / _OPTIONS)) if (folder / _OPTIONS).is_file() else {}


def _misreading(tokenizer: Any, folder: Path) -> str | None:
    if not (folder / _RULES).is_file():
        return None
    published = type(tokenizer.backend_tokenizer).from_file(str(folder / _RULES))
    published.no_padding()
    published.no_truncation()
    options = _options(folder)
    for option, (part, kind, field) in _OVERRULING.items():
        if option in options and type(getattr(published, part)).__name__ == kind:
            setattr(getattr(published, part), field, options[option])
    for text in _SAMPLES:
        meant = published.encode(text, add_special_tokens=False)
        read = tokenizer(text, add_special_tokens=False)["input_ids"]
        if read != meant.ids:
            pieces = " ".join(tokenizer.convert_ids_to_tokens(read))
            return f"reads {text!r} as {pieces!r} in place of {' '.join(meant.tokens)!r}"
    return None
