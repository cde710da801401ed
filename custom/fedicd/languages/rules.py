"""A language's rules. They hold no regular expression, because a bundle brings them to a site."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import BeforeValidator, Field

from fedicd.documents import Document

CueKind = Literal["negation", "uncertainty", "family", "history"]
CUE_KINDS: tuple[CueKind, ...] = get_args(CueKind)
SectionKind = Literal[
    "diagnosis", "history", "family", "course", "examination", "tests", "procedures", "plan"
]
SECTION_KINDS: tuple[SectionKind, ...] = get_args(SectionKind)
ENGLISH, NEUTRAL = "en", "neutral"
# A note that gives no sign of its language is read as the first.
BUILT_IN = ("es", ENGLISH, NEUTRAL)

_FOLDER = Path(__file__).parent

Text = Annotated[str, Field(min_length=1, max_length=200)]
Texts = Annotated[
    tuple[Text, ...],
    Field(max_length=1000),
    BeforeValidator(lambda text: text.split() if isinstance(text, str) else text),
]


class Cues(Document):
    before: Texts = ()
    """Those that come before the words they qualify."""
    after: Texts = ()


class Layout(Document):
    sections: dict[SectionKind, Texts] = Field(default_factory=dict)
    """The headings of each."""
    conditions: Texts = ()
    """Cues of what has not happened. They keep their accents, since "sí" is not "si"."""
    denials: Texts = ()
    """Answers that negate what stands before their colon."""


class Language(Document):
    stop_words: Texts = ()
    fillers: Texts = ()
    """What titles say, and notes do not."""
    stem_endings: Texts = ()
    stem_length: int = Field(ge=1)
    spellings: tuple[Annotated[str, Field(pattern=r"^\^?\w{1,9}\$? \w{1,9}$")], ...] = Field(
        (), max_length=200
    )
    """Letters, and what replaces them so that cognates meet. ^ and $ mark a word's ends."""
    endings: Texts = ()
    """The first that fits is dropped from a spelling."""
    cues: dict[CueKind, Cues] = Field(default_factory=dict)
    turns: Texts = ()
    """What ends the reach of a cue."""
    layout: Layout | None = None
    """Without it, every line break ends a sentence, and a heading is words like any other."""
    synonyms: tuple[Annotated[Texts, Field(max_length=100)], ...] = ()
    """Each group holds words of one meaning, and may hold English ones."""
    abbreviations: dict[Text, Text] = Field(default_factory=dict)


def read_rules(path: Path) -> dict[str, Any]:
    # Every value is text, so that Spanish "no" is not read as false. PyYAML may lack the fast one.
    return yaml.load(path.read_text("utf-8"), getattr(yaml, "CBaseLoader", yaml.BaseLoader))


def data_lines(path: Path) -> list[str]:
    lines = path.read_text("utf-8").splitlines() if path.is_file() else []
    return [line for line in lines if line and not line.startswith("#")]


@functools.cache
def builtin_rules(name: str) -> dict[str, Any]:
    """As a bundle stores them, for `Language` to read."""
    folder = _FOLDER / name
    return read_rules(folder / "rules.yaml") | {
        "synonyms": data_lines(folder / "synonyms.txt"),
        "abbreviations": dict(
            line.split("\t") for line in data_lines(folder / "abbreviations.tsv")
        ),
    }


@functools.cache
def builtin_wordings(name: str, table: str = "terms") -> dict[str, list[str]]:
    """How notes in the language word the codes of ICD-10-CM, or the keys of another table."""
    rows = (line.split("\t") for line in data_lines(_FOLDER / name / f"{table}.tsv"))
    return {code: terms.split("; ") for code, terms in rows}


def builtin_procedure_wordings(languages: Sequence[str]) -> dict[str, list[str]]:
    wordings: dict[str, list[str]] = {}
    for name, table in itertools.product(languages, ("procedures", "axes")):
        for key, own in builtin_wordings(name, table).items():
            wordings[key] = [*wordings.get(key, ()), *own]
    return wordings
