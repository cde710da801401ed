"""Pages in their reader's language. English is the source, and gettext catalogues have the rest."""

import functools
import gettext
import io
import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from babel import Locale, default_locale
from babel.dates import format_datetime
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from babel.numbers import format_decimal, format_percent, get_decimal_symbol
from babel.units import format_unit
from jinja2 import Environment, Template

from fedicd.errors import InputError
from fedicd.reports.charts import Charts
from fedicd.reports.rendering import new_environment

CATALOGUES = Path(__file__).with_name("translations")
SOURCE = "en"
LANGUAGES = (SOURCE, "es")
_UNWANTED = re.compile(r";\s*q=0(\.0*)?\s*$")


def choose_language(asked: str | None) -> str:
    """By default the account's own, if there is a catalogue for it."""
    if asked is None:
        own = (default_locale("LC_MESSAGES") or SOURCE).partition("_")[0]
        return own if own in LANGUAGES else SOURCE
    if asked.lower() not in LANGUAGES:
        raise InputError(f"--language {asked}: give one of {', '.join(LANGUAGES)}.")
    return asked.lower()


def preferred_language(accepted: str) -> str:
    """By a browser's Accept-Language header, which lists the most wanted first."""
    wanted = (part.strip().lower() for part in accepted.split(",") if not _UNWANTED.search(part))
    languages = (re.split("[-;_]", part)[0] for part in wanted)
    return next((language for language in languages if language in LANGUAGES), SOURCE)


def render_in(language: str, package: str, template: str, **values: Any) -> str:
    return template_in(language, package, template).render(**values)


def template_in(language: str, package: str, template: str) -> Template:
    return _environment(package, language).get_template(template)


def translatable(message: str) -> str:
    """Marks a message for the catalogues. It is translated once its reader is known."""
    return message


@functools.cache
def script_messages(language: str, *domains: str) -> dict[str, str]:
    """For `_` in a page's script, which has no plurals."""
    messages = (m for domain in domains for m in _catalogue(language, domain))
    return {m.id: m.string for m in messages if m.id and not m.pluralizable}


def _catalogue(language: str, domain: str) -> Any:
    if language == SOURCE:
        return []
    with (CATALOGUES / language / f"{domain}.po").open("rb") as file:
        return read_po(file, abort_invalid=True)


@functools.cache
def translations(language: str) -> gettext.NullTranslations:
    """Compiled here, so that no binary copy can fall behind its catalogue."""
    merged = gettext.NullTranslations()
    for path in sorted(CATALOGUES.glob(f"{language}/*.po")):
        write_mo(compiled := io.BytesIO(), _catalogue(language, path.stem))
        merged.add_fallback(gettext.GNUTranslations(io.BytesIO(compiled.getvalue())))
    return merged


@functools.cache
def _environment(package: str, language: str) -> Environment:
    mark = get_decimal_symbol(language)

    def number(value: float) -> str:
        return format_decimal(value, locale=language, decimal_quantization=False)

    def decimal(value: object) -> str:
        """A number as Python wrote it, with the language's decimal mark."""
        return str(value).replace(".", mark)

    def percent(value: float, places: int = 0) -> str:
        pattern = Locale.parse(language).percent_formats[None].pattern
        # Rounded as the terminal's figures are.
        share = Decimal(f"{100 * value:.{places}f}") / 100
        return format_percent(share, pattern.replace("0", f"{0:.{places}f}"), language)

    def moment(value: datetime) -> str:
        return format_datetime(value, "d MMM y, HH:mm", locale=language)

    def size(count: int) -> str:
        power = min((len(str(count)) - 1) // 3, 3)
        unit = ("byte", "kilobyte", "megabyte", "gigabyte")[power]
        length: Literal["short", "long"] = "short" if power else "long"
        return format_unit(count / 1000**power, f"digital-{unit}", length, "#,##0.#", language)

    environment = new_environment(package)
    environment.add_extension("jinja2.ext.i18n")
    environment.install_gettext_translations(  # type: ignore[attr-defined]
        translations(language), newstyle=True
    )
    environment.globals["language"] = language
    environment.globals["charts"] = Charts(translations(language).gettext, decimal)
    environment.filters |= {
        "number": number,
        "decimal": decimal,
        "percent": percent,
        "score": lambda value: decimal(f"{value:.3f}"),
        "signed": lambda value: decimal(f"{value:+.3f}"),
        "moment": moment,
        "size": size,
    }
    return environment
