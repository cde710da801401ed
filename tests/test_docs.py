"""The manual points only to things that exist."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token

REPOSITORY = Path(__file__).parents[1]
PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inlines(page: Path) -> Iterator[Token]:
    return (child for block in blocks(page) for child in block.children or ())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    tokens = blocks(page)
    headings = (tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", each.content.lower()).replace(" ", "-") for each in headings}


@every_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = {token.attrs.get("href") or token.attrs.get("src") for token in inlines(page)} - {None}
    local = [link.partition("#") for link in links if "://" not in link]
    wanted: dict[Path, set[str]] = {}
    for file, _, anchor in local:
        wanted.setdefault(page.parent / file if file else page, set()).add(anchor)

    assert [target for target in wanted if not target.exists()] == []
    for target, named in wanted.items():
        if named := named - {""}:
            assert named - anchors(target) == set(), target


@every_page
def test_every_source_file_and_test_that_is_named_exists(page):
    text = page.read_text("utf-8")
    paths = re.findall(r"(?<![\w/])(?:benchmarks|custom|tests)/[\w/.-]*[\w/]", text)
    tests = {
        name
        for file in REPOSITORY.glob("tests/**/test_*.py")
        for name in re.findall(r"^def (test_\w+)", file.read_text("utf-8"), re.MULTILINE)
    }

    assert [path for path in paths if not (REPOSITORY / path).exists()] == []
    assert set(re.findall(r"`(test_\w+)`", text)) - tests == set()


def test_the_readme_lists_every_page():
    linked = {token.attrs.get("href") for token in inlines(REPOSITORY / "README.md")}

    assert {f"docs/{page.name}" for page in REPOSITORY.glob("docs/*.md")} - linked == set()
