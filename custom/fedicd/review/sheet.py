"""A sheet as a coder works on it, and how one version differs from the last."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from fedicd.corpus.notes import Mention, Note

MOST_CODES, MOST_SPANS = 200, 50

Spelling = Annotated[str, Field(min_length=1, max_length=20)]
Presence = Literal["yes", "no", "unknown", "undetermined", "exempt"]
"""Whether a diagnosis was present on admission."""
Prediction = Mapping[str, Any]
"""As `predict` writes it."""
Change = tuple[str, str, str | None]
"""What was done, to which code, and the value that it set."""


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Span(Strict):
    """Characters of the note: `text[start:end]`."""

    start: int = Field(ge=0)
    end: int = Field(ge=0)


class Line(Strict):
    code: Spelling
    evidence: list[Span] = Field([], max_length=MOST_SPANS)
    accepted: bool = False
    present: Presence | None = None


class Worksheet(Strict):
    diagnoses: list[Line] = Field([], max_length=MOST_CODES)
    principal: Spelling | None = None
    procedures: list[Line] | None = Field([], max_length=MOST_CODES)
    """None if nobody coded the note for procedures."""
    answered: list[int] = Field([], max_length=MOST_CODES)
    """The places of the drafted sheet's questions that need no more attention."""

    @classmethod
    def drafted(cls, prediction: Prediction | None) -> Self:
        if prediction is None:
            return cls()
        sheet = prediction["sheet"]
        lines = [
            Line.model_validate({"code": own["code"], "evidence": own["evidence"][:MOST_SPANS]})
            for own in sheet["entries"]
        ]
        count = len(sheet["diagnoses"])
        return cls(
            diagnoses=lines[:count][:MOST_CODES],
            principal=sheet["principal"],
            procedures=lines[count:][:MOST_CODES],
        )

    @classmethod
    def of_coded(cls, note: Note) -> Self:
        spans: dict[str, list[Span]] = defaultdict(list)
        for mention in note.evidence:
            spans[mention.code] += [Span(start=start, end=end) for start, end in mention.spans]

        def lines(codes: Iterable[str]) -> list[Line]:
            return [Line(code=c, evidence=spans[c][:MOST_SPANS]) for c in codes][:MOST_CODES]

        return cls(
            diagnoses=lines(note.codes or ()),
            principal=note.principal,
            procedures=None if note.procedures is None else lines(note.procedures),
        ).accepted()

    @property
    def lines(self) -> list[Line]:
        return [*self.diagnoses, *(self.procedures or ())]

    @property
    def codes(self) -> list[str]:
        """The diagnoses, the principal first."""
        return sorted((line.code for line in self.diagnoses), key=lambda c: c != self.principal)

    @property
    def procedure_codes(self) -> list[str] | None:
        return None if self.procedures is None else [line.code for line in self.procedures]

    @property
    def mentions(self) -> list[Mention]:
        return [Mention(own.code, ((s.start, s.end),)) for own in self.lines for s in own.evidence]

    def accepted(self) -> Self:
        def all_accepted(lines: list[Line]) -> list[Line]:
            return [line.model_copy(update={"accepted": True}) for line in lines]

        procedures = self.procedures and all_accepted(self.procedures)
        return self.model_copy(
            update={"diagnoses": all_accepted(self.diagnoses), "procedures": procedures}
        )

    def changes_since(self, earlier: "Worksheet") -> Iterator[Change]:
        before, now = ({line.code: line for line in own.lines} for own in (earlier, self))
        yield from (("removed", code, None) for code in before if code not in now)
        for code, line in now.items():
            old = before.get(code)
            if old is None:
                yield "added", code, None
            elif old.evidence != line.evidence:
                yield "evidence", code, None
            if old and old.accepted != line.accepted:
                yield "accepted" if line.accepted else "unaccepted", code, None
            if (old.present if old else None) != line.present:
                yield "present", code, line.present
        if self.principal and self.principal != earlier.principal:
            yield "principal", self.principal, None
        if set(self.answered) - set(earlier.answered):
            yield "answered", "", None
