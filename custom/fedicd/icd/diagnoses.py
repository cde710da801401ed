"""ICD-10 diagnoses as a label system, in any of the editions."""

import re
import string
from collections.abc import Mapping, Sequence

from fedicd.icd.catalogue import Catalogue, Terms
from fedicd.icd.codes import CATEGORY, LONGEST, System, dotted, parse_code, undotted
from fedicd.icd.label_system import Labelled, LabelSystem

_EXACT = re.compile(rf"(?:{CATEGORY})(?:\.[0-9A-Z]{{1,4}})?|[A-Z]")


class Diagnoses(LabelSystem):
    noun, plural = "code", "codes"
    lacking = (
        "has no coded notes. Give each note its `codes`, or name the file that has them with "
        "--codes. To learn each note's `label`, set `labels.classes`."
    )

    # The categories. QA0 is the one in ICD-10-CM whose second character is a letter.
    roots = sorted(
        [
            a + b + c
            for a in string.ascii_uppercase
            for b in string.digits
            for c in LabelSystem.alphabet
        ]
        + [f"QA{digit}" for digit in string.digits]
    )
    longest = LONGEST
    levels: Mapping[str, int | None] = {"full": None, "category": 3, "letter": 1}
    characters, spelt = staticmethod(undotted), staticmethod(dotted)

    @staticmethod
    def parse(spelling: str) -> str | None:
        letter = spelling.strip()
        return letter.upper() if re.fullmatch("[A-Za-z]", letter) else parse_code(spelling)

    @classmethod
    def is_label(cls, spelling: str) -> bool:
        # A bundle has 50,000 to check.
        return _EXACT.fullmatch(spelling) is not None

    def parent(self, label: str) -> str:
        return label[:-1].removesuffix(".") if len(label) > 3 else label

    def gold(self, note: Labelled) -> tuple[str, ...] | None:
        return note.codes

    def catalogue(
        self, edition: System, titles: Mapping[str, str], synonyms: Terms, languages: Sequence[str]
    ) -> Catalogue:
        return Catalogue.of(edition, titles, synonyms, languages)


DIAGNOSES = Diagnoses()
