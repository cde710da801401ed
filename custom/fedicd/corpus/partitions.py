"""Dividing one corpus's training notes among imagined sites."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedicd.corpus.language import WORD, fold
from fedicd.corpus.notes import Note
from fedicd.errors import InputError

MOST_SITES = 100
_FORMS = re.compile(
    r"even:(?P<even>\d{1,6})|dirichlet:(?P<sites>\d{1,6}):(?P<alpha>\d*\.?\d+)|column:(?P<column>.+)"
)


@dataclass(frozen=True)
class Partition:
    sites: int = 0
    alpha: float | None = None
    column: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        form = _FORMS.fullmatch(text.strip())
        if form and form["column"]:
            return cls(column=form["column"])
        if form:
            parsed = cls(
                int(form["even"] or form["sites"]), float(form["alpha"]) if form["alpha"] else None
            )
            if 2 <= parsed.sites <= MOST_SITES and parsed.alpha != 0:
                return parsed
        raise InputError(
            f"The partition {text!r} is not one of even:K, dirichlet:K:ALPHA and column:NAME, with "
            f"K from 2 to {MOST_SITES} and ALPHA above 0. Write it as in dirichlet:5:0.3."
        )

    def divide(
        self, notes: Sequence[Note], seed: int, values: Mapping[str, str | None]
    ) -> dict[str, list[Note]]:
        """`values` has the column, by each note's id. A site may come out empty."""
        if self.column:
            return _by_value(notes, values, self.column)
        patients: dict[str, list[Note]] = defaultdict(list)
        for note in notes:
            patients[note.subject].append(note)
        # numpy freezes RandomState's stream, so a seed keeps its partition.
        random = np.random.RandomState(seed)
        sites: list[list[Note]] = [[] for _ in range(self.sites)]
        groups = _by_label(patients) if self.alpha else [list(patients)]
        for members in groups:
            shares = np.full(self.sites, 1 / self.sites)
            if self.alpha:
                shares = np.nan_to_num(random.dirichlet(np.full(self.sites, self.alpha)))
            # A random offset, so that rounding favours no site.
            edges = np.floor(shares.cumsum()[:-1] * len(members) + random.random_sample())
            for site, share in zip(
                sites, np.split(random.permutation(sorted(members)), edges.astype(int)), strict=True
            ):
                site.extend(note for subject in share for note in patients[subject])
        return {f"site-{number}": own for number, own in enumerate(sites, 1)}


def _by_label(patients: Mapping[str, Sequence[Note]]) -> list[list[str]]:
    """A patient with several codes goes by the commonest, whose shares then differ the most."""
    codes = {s: {c for note in own for c in note.codes or ()} for s, own in patients.items()}
    counts = Counter(code for own in codes.values() for code in own)
    groups: dict[str, list[str]] = defaultdict(list)
    for subject, own in codes.items():
        groups[max(own, key=lambda code: (counts[code], code), default="")].append(subject)
    return [groups[label] for label in sorted(groups)]


def _by_value(
    notes: Sequence[Note], values: Mapping[str, str | None], column: str
) -> dict[str, list[Note]]:
    sites: dict[str, list[Note]] = defaultdict(list)
    for note in notes:
        if not (name := "-".join(WORD.findall(fold(values.get(note.id) or "")))):
            raise InputError(
                f"The note {note.id[:40]!r} has no `{column}`, and so no site. Fill it in, or "
                "partition by another column."
            )
        sites[name].append(note)
    if not 2 <= len(sites) <= MOST_SITES:
        raise InputError(
            f"The training notes have {len(sites):,} values of `{column}`, and a study needs from "
            f"2 to {MOST_SITES} sites. Partition by another column."
        )
    return dict(sorted(sites.items()))
