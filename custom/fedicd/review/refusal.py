"""What the service will not do, in words that a page can give in its reader's language."""

from http import HTTPStatus

from fedicd.errors import InputError
from fedicd.printable import printable
from fedicd.reports.translation import SOURCE, translations

_LONGEST_VALUE = 200


def worded(language: str, message: str, **values: object) -> str:
    shown = {name: printable(str(value)[:_LONGEST_VALUE]) for name, value in values.items()}
    return translations(language).gettext(message) % shown


class Refusal(InputError):
    def __init__(
        self, status: HTTPStatus, message: str, *, retry_after: int | None = None, **values: object
    ) -> None:
        """`message` is marked `translatable`, and holds a placeholder for each value."""
        self.status, self.retry_after = status, retry_after
        self._message, self._values = message, values
        super().__init__(self.worded(SOURCE))

    def worded(self, language: str) -> str:
        return worded(language, self._message, **self._values)
