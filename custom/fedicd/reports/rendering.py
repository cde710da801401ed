"""Templates, in which whatever a user named stays text."""

import base64
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape


def new_environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("fedicd.reports")]),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["grouped"] = "{:,}".format
    return environment


_environment = functools.cache(new_environment)


def render_pieces(package: str, template: str, **values: Any) -> Iterator[str]:
    """For a page that may not fit in memory."""
    return _environment(package).get_template(template).generate(**values)


def render(package: str, template: str, **values: Any) -> str:
    return "".join(render_pieces(package, template, **values))


def source_hash(source: str) -> str:
    """By which a content security policy allows a page's own script or style."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
