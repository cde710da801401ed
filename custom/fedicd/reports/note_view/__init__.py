"""A note with its evidence, as the page of suggestions and the coders' service both show it."""

from importlib.resources import files

SCRIPT = "".join(
    (files(__name__) / name).read_text("utf-8") for name in ("wording.js", "note-view.js")
)
STYLE = (files(__name__) / "note-view.css").read_text("utf-8")
