"""Pretraining speed against the Hugging Face Trainer, on a CPU or a GPU, without NVFlare.

    PYTHONPATH=custom python benchmarks/throughput.py NOTES.jsonl [--encoder NAME] [--device cuda]

Both get the same model, chunks, batch size, steps, precision, fused AdamW and gradient clipping,
and the Trainer also batches by length. On a GPU it also prints fedicd's peak memory.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from fedicd.corpus.reading import read_notes
from fedicd.models.encoders.store import find_encoder_files
from fedicd.models.encoders.transformer import even_chunks
from fedicd.models.hardware import Hardware
from fedicd.models.training.loop import train_round
from fedicd.models.training.pretraining import Pretraining
from fedicd.settings import Settings

GPU_LIMIT_GB = 8


def best_seconds(work: Callable[[], object], hardware: Hardware) -> float:
    """The better of two runs, since the first also warms up."""
    times = []
    for _ in range(2):
        start = time.monotonic()
        work()
        hardware.synchronise()
        times.append(time.monotonic() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", type=Path)
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    hardware, encoder_files = Hardware.choose(args.device), find_encoder_files(args.encoder)
    settings = Settings(
        stage="pretrain", tune="full", rounds=1, local_epochs=1000, local_steps=args.steps
    )
    notes = list(itertools.islice(read_notes(args.notes), 400))

    with tempfile.TemporaryDirectory() as scratch:
        own = Pretraining(settings, encoder_files, hardware)
        own.load([("train", note) for note in notes], len(notes), Path(scratch), lambda *_: None)
        ours = best_seconds(lambda: train_round(own, settings, 1, lambda *_: None), hardware)
        on_gpu = hardware.device.type == "cuda"
        peak = torch.cuda.max_memory_reserved() / 1e9 if on_gpu else 0

        tokenizer = own.transformer.tokenizer
        rows = [
            {"input_ids": [tokenizer.cls_token_id, *chunk, tokenizer.sep_token_id]}
            for tokens in own.transformer.tokenise([note.text for note in notes])["input_ids"]
            for chunk in even_chunks(tokens, settings.chunk_tokens)
        ]
        trainer = transformers.Trainer(
            transformers.AutoModelForMaskedLM.from_pretrained(encoder_files.folder),
            transformers.TrainingArguments(
                scratch,
                per_device_train_batch_size=settings.batch_size,
                max_steps=args.steps,
                train_sampling_strategy="group_by_length",
                optim="adamw_torch_fused",
                use_cpu=not on_gpu,
                bf16=hardware.precision == "bf16",
                fp16=hardware.precision == "fp16",
                save_strategy="no",
                logging_strategy="no",
                report_to="none",
                disable_tqdm=True,
            ),
            transformers.DataCollatorForLanguageModeling(tokenizer),
            rows,
        )
        theirs = best_seconds(trainer.train, hardware)

    chunks = args.steps * settings.batch_size
    print(f"{args.encoder} on {hardware.device}, {hardware.precision}, {args.steps} steps")
    print(f"chunks a second: fedicd {chunks / ours:.1f}, Trainer {chunks / theirs:.1f}")
    print(f"ratio: {theirs / ours:.2f}" + (f"; peak GPU memory {peak:.1f} GB" if on_gpu else ""))
    if ours > theirs or peak > GPU_LIMIT_GB:
        sys.exit("over a limit")


if __name__ == "__main__":
    main()
