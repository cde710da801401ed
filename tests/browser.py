"""The system's Chromium, driven by Playwright."""

import contextlib
import os
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
]


@contextlib.contextmanager
def chromium():
    """One at a time: Playwright keeps an event loop running in this thread until the block ends."""
    if not (path := shutil.which("chromium")):
        end = pytest.fail if os.environ.get("FEDICD_REQUIRE_MONITORING") else pytest.skip
        end("sudo apt-get install --no-install-recommends chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as browser,
    ):
        yield browser


def serious_findings(page):
    """Each of axe-core's serious and critical findings, as its rule and the element at fault."""
    # To preload, it would fetch the style sheets, which a strict content security policy refuses.
    options = {"resultTypes": ["violations"], "preload": False}
    return [
        (violation["id"], node["html"])
        for violation in Axe().run(page, options=options).response["violations"]
        for node in violation["nodes"]
        if node["impact"] in ("serious", "critical")
    ]
