"""Single-label classification, in which a note has one of the classes that the job lists.

Inside, each class stands in as a label of three digits, which no diagnosis is. The label set, the
support floor and the heads then treat it as they treat a category.
"""

from collections.abc import Sequence

MOST_CLASSES = 999
UNLISTED = f"{MOST_CLASSES:03}"
"""For a note of another class. It stays, or under DP the census would count any class exactly."""


def same_name(name: str) -> str:
    return " ".join(name.casefold().split())


def class_labels(classes: Sequence[str]) -> dict[str, str]:
    """The name of each class, by its label."""
    return {f"{number:03}": name for number, name in enumerate(classes)}


def shown_label(label: str, classes: Sequence[str]) -> str:
    """A class by its name, and anything else as it is."""
    if not (classes and label.isdigit()):
        return label
    return classes[int(label)] if int(label) < len(classes) else "(not listed)"
