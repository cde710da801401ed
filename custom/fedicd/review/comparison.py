"""A refitted model beside the one in use, by the corrections that their drafts would need."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fedicd.corpus.notes import Note
from fedicd.evaluation.gain import paired_gain
from fedicd.filing.sheet import Sheet
from fedicd.models.coder import Coder
from fedicd.models.pulse import Pulse
from fedicd.review.store.refits import CodeChange, Comparison

_MOST_CODES_SHOWN = 10


def compare(
    name: str, in_use: Coder, trial: Coder, notes: Sequence[Note], pulse: Pulse
) -> Comparison:
    scored = []
    for coder in (in_use, trial):
        drafts: list[Sheet] = []
        for note in notes:
            pulse("drafting sheets", len(drafts), len(notes))
            drafts += coder.sheets([note.text])
        scored.append(_Errors(notes, drafts))
    old, new = scored
    moved = sorted(
        {*old.by_code, *new.by_code}, key=lambda c: (-abs(old.by_code[c] - new.by_code[c]), c)
    )
    return Comparison(
        against=name,
        gain=paired_gain(new.by_patient, old.by_patient, len(notes)),
        principal_in_use=old.principal,
        principal_refitted=new.principal,
        codes=[
            CodeChange(
                code=code, errors_in_use=old.by_code[code], errors_refitted=new.by_code[code]
            )
            for code in moved[:_MOST_CODES_SHOWN]
            if old.by_code[code] != new.by_code[code]
        ],
    )


class _Errors:
    """The corrections that the signed sheets would have needed, from these drafts."""

    def __init__(self, notes: Sequence[Note], drafts: Sequence[Sheet]) -> None:
        patients: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        self.by_code, principals = Counter[str](), []
        for note, draft in zip(notes, drafts, strict=True):
            signed = {*(note.codes or ()), *(note.procedures or ())}
            drafted = {*draft.diagnoses, *(() if note.procedures is None else draft.procedures)}
            patients[note.subject][0] += len(signed & drafted)
            patients[note.subject][1] += len(signed ^ drafted)
            self.by_code.update(signed ^ drafted)
            principals += [draft.principal == note.principal] if note.principal else []
        self.by_patient = list(patients.values())
        self.principal = sum(principals) / len(principals) if principals else None
