"""Headless Chromium under a real mouse and keyboard, through its DevTools pipe."""

import base64
import contextlib
import json
import os
import select
import shutil
import subprocess
import tempfile

import pytest

needs_chromium = pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("FEDICD_REQUIRE_MONITORING"),
    reason="sudo apt-get install --no-install-recommends chromium",
)

_KEY_CODES = {
    "Tab": 9,
    "Enter": 13,
    "ArrowLeft": 37,
    "ArrowUp": 38,
    "ArrowRight": 39,
    "ArrowDown": 40,
}


class Browser:
    def __init__(self, process):
        self._process, self._unread, self._serial, self._session = process, b"", 0, {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.resize(1100, 620)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 120)[0], "Chromium is silent"
            received = self._process.stdout.read(1 << 20)
            assert received, "Chromium ended"
            self._unread += received
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self._serial += 1
        request = {"id": self._serial, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._serial:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.heard("Page.loadEventFired"):
            self._receive()

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)")

    def box(self, selector):
        return self.value(f"document.querySelector({selector!r}).getClientRects()[0].toJSON()")

    def click(self, selector):
        box = self.box(selector)
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, key):
        named = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key]}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **named)
        self.call("Input.dispatchKeyEvent", type="keyUp", **named)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def open_browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    plain = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"]
    # It does not start as root with its sandbox.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    # It listens on descriptor 3 and answers on 4.
    shell = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        own = [f"--user-data-dir={profile}", "--remote-debugging-pipe"]
        command = [*shell, *quiet, *plain, *as_root, *own]
        with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()
