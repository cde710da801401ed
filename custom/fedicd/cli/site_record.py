"""`fedicd site record`: for a hospital's data protection officer."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.terminal import say, table
from fedicd.errors import FedicdError, InputError

if TYPE_CHECKING:
    from fedicd.site.audit import Entry

_MARK = b'<meta name="generator" content="fedicd site record">'


def record(
    kit: Annotated[Path, typer.Argument(help="The site's startup kit.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write the page.")],
    language: Annotated[
        str | None, typer.Option(metavar="en|es", help="Default: this account's, or English.")
    ] = None,
) -> None:
    """Write one page with every job, decision and change, for the data protection officer."""
    from fedicd.files import write_file
    from fedicd.flare.kit import Kit
    from fedicd.reports.translation import choose_language
    from fedicd.site.changes import notice_changes
    from fedicd.site.record.page import record_page

    opened, language = Kit.open(kit, "site"), choose_language(language)
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out}: the record is a web page. End the name in .html.")
    if out.resolve().is_relative_to(opened.folder):
        raise InputError(f"{out} is inside the kit, which a server may read. Write it elsewhere.")
    if out.exists() and not (out.is_file() and _is_replaceable(out)):
        raise InputError(f"{out} exists and is not an earlier record. Choose another name.")
    site_state = opened.site_state()
    notice_changes(site_state)
    page = record_page(site_state, opened.name, language)
    write_file(out, page.html, private=True)
    say(f"Wrote the record to {out}")
    if page.problems:
        raise FedicdError("\n".join(["The record may be incomplete, and says so.", *page.problems]))


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        return not (start := file.read(1 << 14)) or _MARK in start


def show_events(entries: "list[Entry]") -> None:
    """For `site audit`, with only the fields that fit on a line."""
    rows = []
    for entry in entries:
        if entry.event:
            fields = entry.event.model_dump(mode="json", exclude={"kind", "run"}, exclude_none=True)
            short = (f"{k}={v}" for k, v in fields.items() if not isinstance(v, dict | list))
            when = f"{entry.when:%Y-%m-%d %H:%M:%S}"
            rows.append([when, entry.job[:8], entry.kind, ", ".join(short)])
    if rows:
        say()
        table(["When (UTC)", "Job", "Event", "Details"], rows)
