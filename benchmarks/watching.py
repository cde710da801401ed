"""Generated notes, and the peak memory of the NVFlare job processes that this process starts."""

import contextlib
import json
import re
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from fedicd.icd.catalogue import builtin_terms

_JOB_PROCESSES = {"server": "server.runner_process", "site": "client.worker_process"}


def write_notes(path: Path, notes: int, words: int, codes: int, seed: int) -> Path:
    """Each note mentions ten of `codes` by title, among words drawn as unevenly as a language's."""
    terms = builtin_terms()
    chosen = sorted(code for code in terms if len(code) == 5)[::5][:codes]
    filler = sorted({w for t in terms.values() for w in re.findall(r"\b[a-z]{3,6}\b", t[0])})
    np.random.default_rng(0).shuffle(filler)
    random = np.random.default_rng(seed)
    word_odds, code_odds = 1 / np.arange(10, 10 + len(filler)), 1 / np.arange(50, 50 + codes)
    with path.open("w") as file:
        for number in range(notes):
            own = random.choice(chosen, 10, replace=False, p=code_odds / code_odds.sum()).tolist()
            mentions = ". ".join(terms[code][0] for code in own)
            count = max(words - len(mentions.split()), 0)
            drawn = random.choice(len(filler), count, p=word_odds / word_odds.sum())
            body = (filler[word] + "." * (n % 12 == 11) for n, word in enumerate(drawn.tolist()))
            note = {
                "id": f"{seed}-{number}",
                "patient": f"{seed}-{number}",
                "text": f"{' '.join(body)}. {mentions}.",
                "codes": own,
            }
            note["split"] = {0: "validation", 1: "test"}.get(number % 10, "train")
            file.write(json.dumps(note) + "\n")
    return path


@contextlib.contextmanager
def peak_memory() -> Iterator[dict[str, float]]:
    """In GB. For the server, the kernel's own record of its peak resident memory. For the
    largest site, anonymous memory, sampled four times a second."""
    peaks, stop = dict.fromkeys(_JOB_PROCESSES, 0.0), threading.Event()

    def watch() -> None:
        while not stop.wait(0.25):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError, TypeError):
                    command = " ".join(process.cmdline())
                    for role in (r for r, module in _JOB_PROCESSES.items() if module in command):
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        field = "VmHWM" if role == "server" else "RssAnon"
                        size = int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e9
                        peaks[role] = max(peaks[role], size)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        stop.set()
        thread.join()
