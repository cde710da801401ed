"""What a page and the API both do with a note."""

from collections.abc import Callable
from dataclasses import dataclass

from fedicd.review import checks
from fedicd.review.coding.dispatcher import Dispatcher
from fedicd.review.sheet import Worksheet
from fedicd.review.store.database import Database
from fedicd.review.store.sheets import Action, Sheets, Stored
from fedicd.review.store.users import User, Users
from fedicd.review.store.worklist import Worklist


@dataclass(frozen=True, repr=False)
class Changed:
    version: int
    sheet: Worksheet
    text: str


class Service:
    def __init__(self, database: Database, dispatcher: Dispatcher) -> None:
        self.database, self.dispatcher = database, dispatcher
        self.users, self.worklist = Users(database), Worklist(database)
        self.sheets = Sheets(database)

    def open(self, number: int, user: User, *, holds: bool) -> Stored:
        self.dispatcher.draft_now(number)
        return self.sheets.open(number, user, holds=holds)

    def change(
        self,
        number: int,
        version: int,
        user: User,
        action: Action,
        edit: Callable[[Worksheet], Worksheet],
    ) -> Changed:
        """`edit` is given the sheet as it is stored."""
        self.dispatcher.draft_now(number)
        stored = self.sheets.peek(number)
        stored.require_allowed(version, user, action)
        # What the model drafted, or an import brought, may be of another edition than today's.
        known = {own.code for s in (stored.sheet, stored.drafted) for own in s.lines}
        sheet = checks.tidied(edit(stored.sheet), stored.text, self.dispatcher.codebook, known)
        return Changed(self.sheets.change(number, version, user, action, sheet), sheet, stored.text)

    def doubts(self, sheet: Worksheet, text: str, language: str) -> list[dict[str, str | None]]:
        found = checks.doubts(sheet, text, self.dispatcher.codebook)
        return [doubt.as_fields(language) for doubt in found]
