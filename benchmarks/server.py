"""The commands that serve HTTP, `mesh ui` and `mesh metrics`, and timed requests to them."""

from __future__ import annotations

import json
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import ENVIRONMENT, Project

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    address: str
    started_in: float

    def read(self, path: str, body: object = None) -> bytes:
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"{self.address}/{path}", data, {"content-type": "application/json"})
        with DIRECT.open(request) as answer:
            return bytes(answer.read())

    def seconds(self, path: str, body: object = None) -> float:
        started = time.perf_counter()
        self.read(path, body)
        return time.perf_counter() - started


@contextmanager
def serve(own: Project, *arguments: str) -> Iterator[Server]:
    started = time.perf_counter()
    with subprocess.Popen(
        own.command(*arguments),
        cwd=own.folder,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            assert process.stdout is not None
            addresses = (found for line in process.stdout for found in re.findall(r"127\.0\.0\.1:\d+", line))
            yield Server(f"http://{next(addresses)}", time.perf_counter() - started)
        finally:
            process.terminate()
            process.communicate()
