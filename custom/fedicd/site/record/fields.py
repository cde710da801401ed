"""Settings and policies as flat lists of fields, and how two of them differ."""

from collections.abc import Mapping
from typing import Any

Fields = dict[str, Any]


def flat(content: Mapping[str, Any], prefix: str = "") -> Fields:
    """With the names that `--set` takes, such as `dp.epsilon`."""
    fields: Fields = {}
    for key, value in content.items():
        inner = isinstance(value, Mapping)
        fields |= flat(value, f"{prefix}{key}.") if inner else {f"{prefix}{key}": value}
    return fields


def changed(before: Fields, now: Fields) -> list[str]:
    return [key for key in now if key not in before or before[key] != now[key]]
