"""The words that some notes have, numbered, so that what is known of each can lie in arrays."""

import threading
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Form = tuple[str, tuple[str, ...]]
"""A stem, and what is compared with the words of titles: its own spelling, then its synonyms'."""

_UNKNOWN = -1


class Lexicon:
    def __init__(self) -> None:
        self.forms: list[Form] = []
        self._numbers: dict[Form, int] = {}
        self._answers = weakref.WeakKeyDictionary[object, NDArray[np.int64]]()
        # A program may code notes on several threads.
        self._lock = threading.Lock()

    def number(self, form: Form) -> int:
        with self._lock:
            if (number := self._numbers.setdefault(form, len(self.forms))) == len(self.forms):
                self.forms.append(form)
        return number

    def answers(
        self, asker: object, numbers: NDArray[np.int32], ask: Callable[[Form], int]
    ) -> NDArray[np.int64]:
        """For each of `numbers`. They are not negative, and are kept as long as `asker` lives."""
        with self._lock:
            kept = self._answers.get(asker, np.zeros(0, np.int64))
            if len(kept) < len(self.forms):
                kept = np.append(kept, np.full(len(self.forms), _UNKNOWN))
                self._answers[asker] = kept
            found = kept.take(numbers)
            if new := set(numbers[found == _UNKNOWN].tolist()):
                for number in new:
                    kept[number] = ask(self.forms[number])
                found = kept.take(numbers)
        return found
