"""A file that is opened with no server carries every language, and follows the browser's."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from fedicd.reports.rendering import render, source_hash
from fedicd.reports.translation import LANGUAGES, template_in

SCRIPT = (files("fedicd.reports") / "templates/language.js").read_text("utf-8")
"""Chooses among what `versions.html` puts in a page."""


@dataclass(frozen=True)
class Version:
    language: str
    title: str
    body: Markup


def versions_of(package: str, template: str, **values: Any) -> list[Version]:
    """The template is a page's body, and sets `page_title`. English comes first."""
    modules: dict[str, Any] = {
        language: template_in(language, package, template).make_module(values)
        for language in LANGUAGES
    }
    return [Version(language, own.page_title, Markup(own)) for language, own in modules.items()]


def render_report(package: str, template: str, **values: Any) -> str:
    return render(
        "fedicd.reports",
        "any-language.html",
        versions=versions_of(package, template, **values),
        script=SCRIPT,
        hash=source_hash,
    )
