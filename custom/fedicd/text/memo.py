"""Remembering what was worked out for a word, where that is asked for every word of every note."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """It starts afresh when it is full. To keep an order of use, as `lru_cache` does, would take
    longer than most of what it saves."""

    def __init__(self, work_out: Callable[[Key], Value], limit: int = 1 << 17) -> None:
        self._work_out, self._limit = work_out, limit

    def __missing__(self, key: Key) -> Value:
        if len(self) >= self._limit:
            self.clear()
        value = self[key] = self._work_out(key)
        return value

    def __repr__(self) -> str:
        return "Memo()"

    def of_all(self, keys: Iterable[Key]) -> list[Value]:
        return list(map(self.__getitem__, keys))
