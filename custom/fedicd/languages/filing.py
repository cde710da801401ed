"""What drafting a sheet needs to know of a language. Every model gets this release's."""

import functools
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from fedicd.documents import Document
from fedicd.languages.rules import Cues, SectionKind, Texts, read_rules

Section = Literal["principal", "medication", SectionKind]
SECTIONS: tuple[Section, ...] = get_args(Section)
Cue = Literal["denied", "uncertain", "family", "hypothetical", "past", "ended"]
Side = Literal["right", "left", "bilateral"]
Sex = Literal["male", "female"]


class TitleWords(Document):
    with_: Texts = Field((), alias="with")
    without: Texts = ()
    or_: Texts = Field((), alias="or")
    and_: Texts = Field((), alias="and")
    """It means "and/or" in a title, unless it follows "with"."""
    vague: Texts = ()
    other: Texts = ()
    cause: Texts = ()
    empty: Texts = ()
    """They tell no code from another."""
    assumed: Texts = ()


class FilingRules(Document):
    sections: dict[Section, Texts] = Field(default_factory=dict)
    """How headings start."""
    cues: dict[Cue, Cues] = Field(default_factory=dict)
    """`ended` is a past that is surely over."""
    not_cues: Texts = ()
    results: Texts = ()
    """Denials that, among the diagnoses, are only of the test just before them."""
    causes: Texts = ()
    turns: Texts = ()
    """They end a denial, as well as those that end every cue."""
    simple_denials: Texts = ()
    """A conjunction ends these too, while a verb such as "denies" goes on."""
    conjunctions: Texts = ()
    disjunctions: Texts = ()
    companions: Texts = ()
    """After one of these, a relative is only the patient's company."""
    partners: Texts = ()
    """Their diseases are not the patient's, and no family history either."""
    years_ago: Texts = ()
    ago: Texts = ()
    since: Texts = ()
    ongoing: Texts = ()
    """A tumour with one of these is not over, whatever its date."""
    taken: Texts = ()
    not_taken: Texts = ()
    brief: Texts = ()
    """A drug that is prescribed with one of these is not for the long term."""
    never_alone: Texts = ()
    """Words that are a term of some code, and mostly mean something else."""
    principal_marks: Texts = ()
    admission: Texts = ()
    sides: dict[Side, Texts] = Field(default_factory=dict)
    sexes: dict[Sex, Texts] = Field(default_factory=dict)
    patients: Texts = ()
    """Other words beside which an age is the patient's."""
    ages: dict[str, float] = Field(default_factory=dict)
    """Each unit, in years."""
    titles: TitleWords = TitleWords()
    qualifiers: dict[str, Texts] = Field(default_factory=dict)
    """As in qualifiers.tsv, for the words of seventh characters."""


@functools.cache
def filing_rules(name: str) -> FilingRules:
    path = Path(__file__).parent / name / "filing.yaml"
    return FilingRules.model_validate(read_rules(path) if path.is_file() else {})
