"""Headless Chromium, driven over its DevTools pipe."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

OPTIONS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--remote-debugging-pipe",
    "--window-size=1440,900",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# The page's clock starts with the navigation. A timer that is set in a frame fires once that is drawn.
UNTIL_DRAWN = """(selector) => new Promise((resolve, reject) => {
  const look = () => {
    if (document.querySelector(selector)) setTimeout(() => resolve(performance.now() / 1000));
    else if (performance.now() > 60000) reject(new Error(`no ${selector} in: ${document.body.innerText}`));
    else requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
})"""


class Browser:
    def __init__(self, calls: IO[bytes], replies: IO[bytes]) -> None:
        self.calls, self.replies, self.unread, self.last_id = calls, replies, b"", 0
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def receive(self) -> Any:
        while b"\0" not in self.unread:
            more = self.replies.read(1 << 16)
            if not more:
                raise SystemExit("Chromium has ended; install it, or name it with MESH_TEST_CHROMIUM")
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method: str, **parameters: object) -> Any:
        self.last_id += 1
        message = {"id": self.last_id, "method": method, "params": parameters, **self.session}
        self.calls.write(json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.last_id:
            pass
        if "error" in reply or "exceptionDetails" in reply["result"]:
            raise SystemExit(f"{method} failed in Chromium: {reply}")
        return reply["result"]

    def load(self, address: str, selector: str) -> float:
        """The seconds from navigation, with an empty cache, until an element like this is drawn."""
        # An address that differs only after its `#` would not load the page again.
        self.call("Page.navigate", url="about:blank")
        self.call("Network.clearBrowserCache")
        self.call("Page.navigate", url=address)
        script = f"({UNTIL_DRAWN})({json.dumps(selector)})"
        return float(self.call("Runtime.evaluate", expression=script, awaitPromise=True)["result"]["value"])


@contextmanager
def chromium() -> Iterator[Browser]:
    # The pipe is descriptors 3 and 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    program = os.environ.get("MESH_TEST_CHROMIUM", "chromium")
    with tempfile.TemporaryDirectory() as profile:
        command = [*shell, program, *OPTIONS, f"--user-data-dir={profile}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
            assert process.stdin is not None and process.stdout is not None
            try:
                yield Browser(process.stdin, process.stdout)
            finally:
                # Asked this way, it takes its helper processes with it.
                process.communicate(b'{"id": 0, "method": "Browser.close"}\0')
