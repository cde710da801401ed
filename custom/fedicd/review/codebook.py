"""The codes that a coder can choose from: their titles, their neighbours, and a search."""

import functools
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from fedicd.corpus.language import fold
from fedicd.errors import InputError
from fedicd.icd.catalogue import Catalogue, is_builtin
from fedicd.icd.codes import System, dotted, parse_code, undotted
from fedicd.icd.edition import Edition, with_seventh
from fedicd.icd.pcs import PROCEDURES, STEM, WHOLE, Axes
from fedicd.languages.rules import builtin_procedure_wordings, builtin_wordings
from fedicd.models.bundle import Bundle, read_bundle_files

Kind = Literal["diagnosis", "procedure"]
MOST_FOUND = 60

_PUNCTUATION = re.compile(r"[\s.,*†+!-]")
_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS = 12


@dataclass(frozen=True)
class Found:
    code: str
    title: str
    billable: bool
    wording: str = ""
    """The words that matched, if they are not the title."""


def bare(typed: str) -> str:
    """A code in any case and with any punctuation, as its characters."""
    return _PUNCTUATION.sub("", typed).upper()


class Codebook:
    def __init__(self, catalogue: Catalogue, system: System, learnt: Iterable[str] = ()) -> None:
        self.catalogue, self.edition = catalogue, Edition(catalogue, system)
        self._system = system
        self._listed = {*learnt, *catalogue.titles, *(catalogue.edition or ())}
        self._axis_words = catalogue.procedure_wordings or builtin_procedure_wordings(
            catalogue.note_languages
        )
        self._axes = Axes(self._axis_words)
        self._searching = threading.Lock()

    @classmethod
    def of(cls, folder: Path) -> Self:
        bundle = Bundle.from_files(read_bundle_files(folder), str(folder))
        if bundle.settings.labels.classes:
            raise InputError(
                f"The model in {folder} gives classes, which have no coding sheet. Serve a model "
                "of codes, or use `fedicd predict`."
            )
        return cls(bundle.catalogue, bundle.settings.labels.system, bundle.labels.codes)

    def exists(self, kind: Kind, code: str) -> bool:
        """Without a table of its codes, any that has the right shape does."""
        if kind == "procedure":
            return (
                not self.catalogue.procedure_titles
                or code in self._procedures.terms
                or len(code) < WHOLE
            )
        if self.edition.is_clinical_modification:
            return code in self._listed or is_builtin(code)
        return code in self._listed or not self.catalogue.titles

    def is_billable(self, kind: Kind, code: str) -> bool:
        if kind == "diagnosis":
            return self.edition.is_billable(code)
        return len(code) == WHOLE and self.exists(kind, code)

    def title(self, kind: Kind, code: str) -> str:
        if kind == "diagnosis":
            return self.edition.describe(code)
        if self.catalogue.procedure_titles:
            return self._procedures.describe(code)
        # The built-in words name an operation loosely, so each later axis is spelt out.
        terms, axes = self._procedures.terms, self._axes
        if named := terms.get(code) or terms.get(code[:STEM]):
            start, places = [named[0], *filter(None, [axes.side(code)])], range(STEM, len(code))
        else:
            start, places = [], range(2, len(code))
        words = (word for place in places for word in axes.of(code, place)[:1])
        return ", ".join([*start, *(word for word in words if word not in "".join(start))])

    def describe(self, kind: Kind, code: str, wording: str = "") -> Found:
        title = self.title(kind, code)
        wording = "" if fold(wording) in fold(title) else wording
        return Found(code, title, self.is_billable(kind, code), wording)

    def siblings(self, kind: Kind, code: str) -> list[Found]:
        """The nearest billable codes of its category or, of a procedure, of its operation."""
        stem = self.edition.stem if kind == "diagnosis" else str

        def distance(other: str) -> int:
            return sum(not other.startswith(code[:length]) for length in range(len(code) + 1))

        others = sorted((own for own in self._under(kind, code[:3]) if own != code), key=distance)
        encounters = [own for own in others if stem(own) == stem(code)]
        seventh = code[-1] if stem(code) != code else ""
        alike = [own for own in others if own.endswith(seventh) and own not in encounters]
        nearest = [*alike[: MOST_FOUND - len(encounters)], *encounters]
        return [self.describe(kind, own) for own in nearest]

    def search(self, kind: Kind, typed: str) -> list[Found]:
        by_code = dict.fromkeys(self._by_code(kind, bare(typed)), "")
        found = by_code or self._by_words(kind, typed)
        return [self.describe(kind, code, own) for code, own in list(found.items())[:MOST_FOUND]]

    def _by_code(self, kind: Kind, start: str) -> list[str]:
        if kind == "procedure":
            if not (PROCEDURES.is_label(start) and any(map(str.isdigit, start))):
                return []
            whole = [start] if self.is_billable(kind, start) else []
            return [*whole, *self._under(kind, start), *self._one_axis_further(start)]
        if re.fullmatch(r"[A-Z]\d", start):
            return sorted(c for c in self.catalogue.terms if len(c) == 3 and c.startswith(start))
        if (code := parse_code(start)) is None:
            return []
        under = self._under(kind, code)
        if len(under) > MOST_FOUND:
            under = sorted({dotted(undotted(own)[: len(start) + 1]) for own in under})
        return under or [code] * self.exists(kind, code)

    def _one_axis_further(self, start: str) -> list[str]:
        """Without a table, a procedure is put together axis by axis. Z says there is none."""
        if self.catalogue.procedure_titles or len(start) == WHOLE:
            return []
        longer = (start + value for value in PROCEDURES.alphabet)
        none = start + "Z" if len(start) > STEM else ""
        return [code for code in longer if code == none or self._axes.of(code, len(start))]

    def _under(self, kind: Kind, start: str) -> list[str]:
        if kind == "procedure":
            known = self._procedures.terms
            return sorted(code for code in known if len(code) == WHOLE and code.startswith(start))
        stems = self.edition.stems(start[:3]).items()
        codes = (with_seventh(stem, own) for stem, sevenths in stems for own in sevenths or [""])
        return sorted(code for code in codes if code.startswith(start))

    def _by_words(self, kind: Kind, typed: str) -> dict[str, str]:
        """With all the words in one wording, then among a code's wordings, or else with any."""
        languages = [self.catalogue.languages[name] for name in self.catalogue.note_languages]
        idle = {fold(w) for own in languages for w in str(own.get("stop_words", "")).split()}
        words = _WORD.findall(typed)[:_MOST_WORDS]
        terms = [self._term(word) for word in [w for w in words if fold(w) not in idle] or words]
        found: dict[str, str] = {}
        tries = [(kind, " AND "), (f"whole_{kind}", " AND "), (f"whole_{kind}", " OR ")]
        for table, joint in tries if terms else ():
            if found and joint == " OR ":
                break
            with self._searching:
                rows = self._index.execute(
                    f"SELECT code, words FROM {table} WHERE {table} MATCH ? ORDER BY rank * weight"
                    " LIMIT ?",
                    [joint.join(terms), 5 * MOST_FOUND],
                ).fetchall()
            for code, wording in rows:
                found.setdefault(code, wording if table == kind else "")
        return found

    def _term(self, word: str) -> str:
        """For the index: any word that starts as this does, or means the same."""
        folded = fold(word).lower()
        start = re.sub("(?<=....)[aeo]?s?$", "", folded)
        # A whole word is matched twice, and so ranks above one that only starts alike.
        forms = [f'"{folded}"', *[f'"{start}"*'] * (len(start) > 2)]
        for meaning in self._meanings.get(folded, ()):
            forms.append(" AND ".join(f'"{own}"' for own in _WORD.findall(meaning)))
        return f"({' OR '.join(filter(None, forms))})"

    @functools.cached_property
    def _meanings(self) -> dict[str, list[str]]:
        meanings: dict[str, list[str]] = {}
        for rules in map(self.catalogue.languages.__getitem__, self.catalogue.note_languages):
            for short, long in rules.get("abbreviations", {}).items():
                meanings.setdefault(fold(short).lower(), []).append(long)
            for group in rules.get("synonyms", ()):
                words = group.split() if isinstance(group, str) else group
                for word in words:
                    meanings.setdefault(fold(word).lower(), []).extend({*words} - {word})
        return meanings

    @functools.cached_property
    def _procedures(self) -> Catalogue:
        own = self.catalogue
        return PROCEDURES.catalogue(
            self._system, own.procedure_titles, self._axis_words, own.note_languages
        )

    def prepare(self) -> None:
        """Builds what a search by words or by a code needs, so that the first need not wait."""
        with self._searching:
            _ = self._index
        self.search("diagnosis", "S72.141")

    @functools.cached_property
    def _index(self) -> sqlite3.Connection:
        index = sqlite3.connect(":memory:", check_same_thread=False)
        for kind, rows in {"diagnosis": self._diagnoses(), "procedure": self._operations()}.items():
            for table in (kind, f"whole_{kind}"):
                index.execute(
                    f"CREATE VIRTUAL TABLE {table} USING fts5(code UNINDEXED, words,"
                    " weight UNINDEXED, tokenize = 'unicode61 remove_diacritics 2')"
                )
            index.executemany(f"INSERT INTO {kind} VALUES (?, ?, ?)", rows)
            index.execute(
                f"INSERT INTO whole_{kind} SELECT code, group_concat(words, ' '), max(weight)"
                f" FROM {kind} GROUP BY code"
            )
        index.commit()
        return index

    def _diagnoses(self) -> Iterator[tuple[str, str, float]]:
        """What notes say for a code counts for more than what the classification calls it."""
        own = self.catalogue
        titles = {c: [title] for c, title in own.titles.items() if self.edition.stem(c) == c}
        tables = [(own.terms, 1.0), (titles, 1.2), (own.synonyms, 1.4), (own.wordings, 1.3)]
        if self.edition.is_clinical_modification:
            tables += [(builtin_wordings(name, "filing-terms"), 1.3) for name in own.note_languages]
        for table, weight in tables:
            yield from ((c, text, weight) for c in table if len(c) > 1 for text in table[c])

    def _operations(self) -> Iterator[tuple[str, str, float]]:
        words = self._procedures
        for code, titles in words.terms.items():
            texts = {*titles, *words.wordings.get(code, ())}
            yield from ((code, text, 1.2 if len(code) == WHOLE else 1.0) for text in texts)
