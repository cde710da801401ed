"""The file that suggestions go to: its format, and whether it may be replaced."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedicd.errors import InputError
from fedicd.files import atomic_file
from fedicd.models.suggestion import Predictions
from fedicd.reports.suggestions import lines, page, spreadsheet

_RECOGNISERS = {
    ".jsonl": lines.recognises,
    ".csv": spreadsheet.recognises,
    ".html": page.recognises,
}
_LARGEST_PAGE = 20_000


@dataclass(frozen=True)
class Destination:
    path: Path
    semicolon: bool = False

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower()

    def check(self, source: Path | None) -> None:
        """Earlier suggestions may be replaced. Nothing else is."""
        path = self.path
        if self._suffix not in _RECOGNISERS:
            raise InputError(f"{path}: unknown format. End the name in .jsonl, .csv or .html.")
        if self.semicolon and self._suffix != ".csv":
            raise InputError("--semicolon is for CSV. Leave it out, or give --out a .csv file.")
        if not path.exists():
            return
        if source is not None and source.exists() and path.samefile(source):
            raise InputError(f"{path} is the file of notes itself. Choose another for --out.")
        if not self._is_replaceable():
            raise InputError(f"{path} exists and does not hold suggestions. Choose another.")

    def _is_replaceable(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return not file.peek(1) or _RECOGNISERS[self._suffix](file)

    def size_warning(self, notes: int, top: int) -> str | None:
        if self._suffix == ".csv" and notes * max(top, 1) >= spreadsheet.EXCEL_ROWS:
            return (
                f"Excel shows only the first {spreadsheet.EXCEL_ROWS:,} rows, and this file will "
                "have more. Lower --top, or split the notes."
            )
        if self._suffix == ".html" and notes > _LARGEST_PAGE:
            return f"A page of over {_LARGEST_PAGE:,} notes is slow to open. Split the notes."
        return None

    @contextmanager
    def writing(self) -> Iterator[Callable[[Predictions, float | None], None]]:
        """Gives a function of the predictions and the threshold. The file quotes the notes, so
        only its owner can read it."""
        with ExitStack() as stack:
            try:
                file = stack.enter_context(atomic_file(self.path, private=True))
            except OSError as error:
                raise InputError(
                    f"Cannot create {self.path}: {error.strerror}. Choose another folder."
                ) from None
            yield lambda predictions, threshold: file.writelines(
                piece.encode() for piece in self._render(predictions, threshold)
            )

    def _render(self, predictions: Predictions, threshold: float | None) -> Iterator[str]:
        if self._suffix == ".csv":
            return spreadsheet.render(predictions, semicolon=self.semicolon)
        if self._suffix == ".html":
            return page.render(predictions, threshold=threshold)
        return lines.render(predictions)
