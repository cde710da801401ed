"""What the API takes and gives."""

import datetime
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Sheet
from fedicd.models.suggestion import Suggestion
from fedicd.review.coding.dispatcher import LONGEST_NOTE
from fedicd.review.sheet import MOST_CODES, MOST_SPANS, Presence, Span, Spelling, Strict
from fedicd.review.store.worklist import State
from fedicd.review.web import limits

_DOCUMENT = re.compile(r"[\s\ufeff]*(?:\{\\rtf|<html|<!doctype html|<\?xml)", re.IGNORECASE)


def _plain_name(text: str) -> str:
    """As a file's reader gives it, so that an id is the same by either way in."""
    if not (text := text.strip()).isprintable() or not text:
        raise ValueError("give it without line breaks or control characters, and not blank")
    return text


def _plain_text(text: str) -> str:
    """Not converted, since the caller could not place the evidence in a text that they lack."""
    if _DOCUMENT.match(text):
        raise ValueError("it is an RTF or HTML document. Send its plain text")
    return text


def _real_date(text: str) -> str:
    datetime.date.fromisoformat(f"{text}-01-01"[:10])
    return text


Name = Annotated[
    str,
    Field(min_length=1, max_length=200),
    BeforeValidator(lambda given: str(given) if type(given) is int else given),
    AfterValidator(_plain_name),
]
Day = Annotated[
    str, Field(pattern=r"^[12][0-9]{3}(-[01][0-9](-[0-3][0-9])?)?$"), AfterValidator(_real_date)
]


class TextToCode(BaseModel):
    id: Name
    text: Annotated[str, AfterValidator(_plain_text)] = Field(
        max_length=LONGEST_NOTE, examples=["Varón de 70 años con HTA."]
    )


class NewNote(TextToCode):
    patient: Name | None = Field(None, description="Needed to train on the signed sheet.")
    date: Day | None = None
    service: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _not_misspelt(cls, given: Any) -> Any:
        if isinstance(given, dict) and "patient" not in given and given.keys() - cls.model_fields:
            raise ValueError("it has an unknown field and no `patient`. Give `patient`, or null")
        return given

    def as_note(self) -> Note:
        return Note(self.id, self.text, None, self.patient, None, self.date, self.service)


class Texts(Strict):
    notes: list[TextToCode] = Field(max_length=limits.NOTES_IN_A_REQUEST)


class NewNotes(Strict):
    notes: list[NewNote] = Field(max_length=limits.NOTES_IN_A_REQUEST)


class Predicted(BaseModel):
    id: str
    codes: list[Suggestion]
    procedures: list[Suggestion]
    sheet: Sheet


class Predictions(BaseModel):
    notes: list[Predicted]


class Added(BaseModel):
    added: int
    unchanged: int = Field(description="The worklist had them already, with the same text.")
    erased: int = Field(description="Left out, because their patient was deleted.")


class Coded(Strict):
    codes: list[Spelling] = Field(max_length=MOST_CODES, examples=[["I10", "S72.141A"]])
    principal: Spelling | None = Field(None, description="One of `codes`.")
    procedures: list[Spelling] | None = Field(
        None, max_length=MOST_CODES, description="Leave it out if procedures were not coded."
    )
    present_on_admission: dict[Spelling, Presence] = Field({}, max_length=MOST_CODES)
    evidence: dict[Spelling, Annotated[list[Span], Field(max_length=MOST_SPANS)]] = Field(
        {}, max_length=2 * MOST_CODES, description="By default, a code keeps what it had."
    )


class Signing(Coded):
    version: int = Field(ge=0, description="The stored one, which starts at 0.")


class Doubt(BaseModel):
    rule: str
    code: str | None
    other: str | None
    message: str


class Listed(BaseModel):
    number: int = Field(description="Its place in the worklist. Its page is /notes/NUMBER.")
    id: str
    patient: str | None
    date: str | None
    service: str | None
    state: State
    version: int
    changed_by: str | None
    changed_at: datetime.datetime | None


class Listing(BaseModel):
    notes: list[Listed]


class Review(Listed, Coded):
    pass


class Signed(BaseModel):
    id: str
    version: int
    state: State
    warnings: list[Doubt]


class Problem(BaseModel):
    detail: str
