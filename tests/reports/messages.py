"""The messages that the package's sources give to a reader, and those that its catalogues have."""

import ast
import json
import re
from pathlib import Path

from babel.messages.extract import DEFAULT_KEYWORDS, extract_from_file
from babel.messages.pofile import read_po

import fedicd
from fedicd.filing.sheet import REASONS
from fedicd.reports.translation import CATALOGUES

PACKAGE = Path(fedicd.__file__).parent

_KEYWORDS = DEFAULT_KEYWORDS | {"translatable": None}
# Babel's reader of JavaScript is misled by regular expressions and template strings.
_IN_SCRIPT = re.compile(r'(?<![\w.])_\(\s*("(?:[^"\\]|\\.)*")')
_MAY_HAVE_MESSAGES = re.compile(r"\b_\(|gettext\(|translatable\(")
_QUESTION = re.compile(r"[A-Z][\w ']+\?( .*\.)?")


def _in_file(path):
    source = path.read_text("utf-8")
    if path.suffix == ".js":
        return [json.loads(literal) for literal in _IN_SCRIPT.findall(source)]
    if path.parent == PACKAGE / "filing":
        # They are English in the sheet itself, so nothing marks them.
        texts = (getattr(node, "value", None) for node in ast.walk(ast.parse(source)))
        asked = [text for text in texts if isinstance(text, str) and _QUESTION.fullmatch(text)]
        return asked + (list(REASONS.values()) if path.name == "sheet.py" else [])
    if not _MAY_HAVE_MESSAGES.search(source):
        return []
    method = "python" if path.suffix == ".py" else "jinja2.ext:babel_extract"
    found = extract_from_file(method, path, _KEYWORDS, options={"silent": "false"})
    return [message for _, message, *_ in found if message]


def used(folder=PACKAGE):
    """Each message, or pair of a singular and a plural, with its file."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".html", ".js"))
    return [(path, message) for path in paths for message in dict.fromkeys(_in_file(path))]


def catalogues(language):
    found = {}
    for path in sorted((CATALOGUES / language).glob("*.po")):
        with path.open("rb") as file:
            found[path.stem] = [message for message in read_po(file) if message.id]
    return found


def forms(words):
    return (words,) if isinstance(words, str) else tuple(words)


def untranslated(sources, catalogues):
    """A template has every catalogue. A script has only `notes`, and that of its own package."""
    done = {
        domain: {own.id for own in messages if all(forms(own.string)) and not own.fuzzy}
        for domain, messages in catalogues.items()
    }

    def domains(path):
        package = path.relative_to(PACKAGE).parts[0]
        if path.suffix != ".js" and package != "filing":
            return done
        return ("notes", "review") if package == "review" else ("notes",)

    return [
        (str(path.relative_to(PACKAGE)), message)
        for path, message in sources
        if not any(message in done[domain] for domain in domains(path))
    ]
