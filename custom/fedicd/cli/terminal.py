"""Output in which users' text stays text, and arguments that several commands share."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedicd.errors import InputError
from fedicd.printable import printable

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 10

Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting. Repeat for each.")
]
SiteFiles = Annotated[
    list[str], typer.Option("--site", metavar="NAME=PATH", help="A site's notes. Repeat for each.")
]
PolicyChoice = Annotated[str, typer.Option(metavar="NAME|FILE", help="The policy of every site.")]
JobChoice = Annotated[str, typer.Argument(help="A job's folder, or the name of a built-in job.")]


def new_app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def progress() -> Callable[[str], None]:
    """Lines with the time elapsed. They go to standard output, so an error stands alone."""
    start = time.monotonic()

    def announce(line: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - start), 60)
        say(f"{minutes:3}:{seconds:02} {line}")

    return announce


def with_progress(notes: Iterable[T], total: int | None = None) -> Iterator[T]:
    shown = time.monotonic()
    for done, note in enumerate(notes):
        if done and time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            warn(f"{done:,} of {total:,} notes" if total else f"{done:,} notes")
        yield note


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 250).print(grid)


def named_paths(flag: str, pairs: Sequence[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not (name and path):
            raise InputError(f"{flag} {pair}: write it as NAME=PATH.")
        if name.lower() in map(str.lower, paths):
            raise InputError(f"{flag} {name} is given twice. Give each a name of its own.")
        paths[name] = Path(path).expanduser()
    return paths
