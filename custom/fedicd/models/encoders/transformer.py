"""A checkpoint's tokenizer and network, and which part of the network trains."""

import copy
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.errors import InputError
from fedicd.models.encoders import narrowing
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.tokenizer import load_tokenizer, require_faithful
from fedicd.models.hardware import Hardware
from fedicd.models.memory import is_out_of_memory, needing_memory
from fedicd.settings import Settings

_LORA_SCALE = 2
# ModernBERT and the first DeBERTa project queries, keys and values in one layer.
_LORA_TARGETS = r".*\.(query|value|q_lin|v_lin|query_proj|value_proj|Wqkv|in_proj)"


def even_chunks(tokens: Sequence[int], chunk_tokens: int) -> list[Sequence[int]]:
    """Chunks of even length, so that the last is never a few tokens without context."""
    count = math.ceil(len(tokens) / (chunk_tokens - 2))
    edges = np.linspace(0, len(tokens), count + 1).round().astype(int)
    return [tokens[start:end] for start, end in itertools.pairwise(edges)]


@contextmanager
def loading_from(folder: Path) -> Iterator[None]:
    # Left to itself, transformers downloads compiled kernels for a GPU, and runs them beside the
    # notes. Some versions read this when they are imported.
    os.environ["USE_HUB_KERNELS"] = "NO"
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    # A damaged checkpoint fails in transformers, tokenizers or safetensors, each its own way.
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(
            f"The encoder in {folder} does not load ({type(error).__name__}). "
            "Download or copy it again."
        ) from error


class Transformer:
    @needing_memory("while the encoder was loaded")
    def __init__(
        self,
        encoder_files: EncoderFiles,
        hardware: Hardware,
        *,
        language_head: bool = False,
        trained: bool = False,
    ) -> None:
        if encoder_files.is_static:
            raise InputError(
                f"{encoder_files.folder} holds static word vectors, which cannot be tuned or "
                "pretrained. Train a head with `tune=none`, or use a transformer."
            )
        self._hardware = hardware
        # The first DeBERTa masks its attention with a float32 number that half precision lacks.
        self._autocast = nullcontext if encoder_files.family == "deberta" else hardware.autocast
        self._language_head = language_head
        folder = encoder_files.folder
        with loading_from(folder):
            import transformers

            self.tokenizer = load_tokenizer(folder)
            if not trained:
                require_faithful(self.tokenizer, folder)
            kind = transformers.AutoModelForMaskedLM if language_head else transformers.AutoModel
            self.network, loading = kind.from_pretrained(
                folder,
                use_safetensors=True,
                dtype=torch.float32,
                # Always given, because a checkpoint's own choice may name code on the hub.
                attn_implementation="eager" if "deberta" in encoder_files.family else "sdpa",
                output_loading_info=True,
                local_files_only=True,
                trust_remote_code=False,
                use_kernels=False,
            )
        # transformers would fill missing tensors at random, and differently at every site.
        missing = {key for key in loading["missing_keys"] if "pooler" not in key}
        body = f"{self.network.base_model_prefix}." if language_head else ""
        if lacking := sorted(key for key in missing if key.startswith(body)):
            raise InputError(
                f"The encoder in {folder} lacks {len(lacking)} tensors, such as {lacking[0]}. "
                "Use a complete checkpoint."
            )
        self._fresh = missing
        self.network.to(hardware.device).eval().requires_grad_(False)

    def tokenise(self, texts: Sequence[str]) -> Any:
        return self.tokenizer(
            list(texts),
            add_special_tokens=False,
            return_offsets_mapping=not self._language_head,
            return_attention_mask=False,
            return_token_type_ids=False,
            truncation=False,
            verbose=False,
        )

    def pad(
        self, chunks: Sequence[Sequence[int] | NDArray[Any]]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        lengths = np.array([len(chunk) for chunk in chunks])
        ids = np.full((len(chunks), lengths.max() + 2), self.tokenizer.pad_token_id, np.int64)
        for row, chunk in zip(ids, chunks, strict=True):
            row[1 : 1 + len(chunk)] = chunk
        ids[:, 0] = self.tokenizer.cls_token_id
        ids[np.arange(len(chunks)), lengths + 1] = self.tokenizer.sep_token_id
        return ids, np.arange(ids.shape[1]) < lengths[:, None] + 2

    def last_layer(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        send = self._hardware.send
        with self._autocast():
            output = self.network.base_model(input_ids=send(ids), attention_mask=send(mask).long())
        return output.last_hidden_state

    def narrowed(self, precision: str) -> Self:
        twin = copy.copy(self)
        twin.network = narrowing.narrowed(self.network, precision)
        return twin

    def token_logits(self, states: torch.Tensor) -> torch.Tensor:
        network = self.network
        with self._autocast():
            if network.config.model_type == "distilbert":
                hidden = network.activation(network.vocab_transform(states))
                return network.vocab_projector(network.vocab_layer_norm(hidden)).float()
            if network.config.model_type == "modernbert":
                return network.decoder(network.head(states)).float()
            if hasattr(network, "lm_predictions"):
                return network.lm_predictions(states, network.get_input_embeddings()).float()
            return (network.cls if hasattr(network, "cls") else network.lm_head)(states).float()

    def make_trainable(self, settings: Settings) -> None:
        if settings.tune == "lora":
            import peft

            rank = settings.lora_rank
            lora = peft.LoraConfig(
                r=rank, lora_alpha=_LORA_SCALE * rank, target_modules=_LORA_TARGETS
            )
            peft.inject_adapter_in_model(lora, self.network)
            self.network.eval()
        # numpy freezes RandomState's stream, so every site starts from the same weights.
        random, full = np.random.RandomState(settings.seed), settings.tune == "full"
        for name, parameter in sorted(self.network.named_parameters()):
            new = name in self._fresh or ".lora_" in name
            if new:
                parameter.detach().copy_(torch.tensor(_initial(name, parameter.shape, random)))
            # The update of a tensor with a row for each token lists the tokens that were trained
            # on. Only full pretraining gains enough by that to train one.
            by_word = len(parameter) == self.network.config.vocab_size
            kept_still = "pooler" in name or (by_word and not (self._language_head and full))
            parameter.requires_grad_((new or full) and not kept_still)
        if self._hardware.checkpointing:
            self.network.gradient_checkpointing_enable({"use_reentrant": False})

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        """Tied tensors appear once, and buffers not at all."""
        return {name: p for name, p in self.network.named_parameters() if p.requires_grad}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        parameters = self.trainable().values()
        return [
            {
                "params": [p for p in parameters if (p.ndim > 1) == decays],
                "lr": learning_rate,
                "weight_decay": 0.01 * decays,
            }
            for decays in (True, False)
        ]

    def merged_tensors(self) -> Iterator[tuple[str, NDArray[np.float32]]]:
        """The network's tensors under their standard names, with LoRA's added in."""
        arrays = {name: p.detach().cpu().numpy() for name, p in self.network.named_parameters()}
        for name, array in arrays.items():
            layer, _, kind = name.partition(".base_layer.")
            if kind == "weight":
                down, up = (arrays[f"{layer}.lora_{part}.default.weight"] for part in "AB")
                # Not a matrix product, whose rounding differs between processors. Every site
                # must arrive at the same digest.
                for column, row in zip(up.T, down, strict=True):
                    array = array + _LORA_SCALE * column[:, None] * row
            if ".lora_" not in name:
                yield name.replace(".base_layer", ""), array


def _initial(name: str, shape: Sequence[int], random: np.random.RandomState) -> NDArray[Any]:
    if len(shape) == 1 or ".lora_B" in name:
        return np.full(shape, name.endswith("weight") and len(shape) == 1, np.float32)
    return random.uniform(-1, 1, shape) / math.sqrt(shape[-1])
