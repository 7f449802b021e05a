"""The pipe to `mesh`: a JSON document a line, in each direction."""

from __future__ import annotations

import json
import os
import sys
import threading
from functools import cache
from typing import Any, BinaryIO

_one_question = threading.Lock()


class Refused(Exception):
    """`mesh` could not answer a question, as when the engine rejects a query."""


class Unusable(Exception):
    """The user's code asked for something that cannot be done. The arguments are a cause and a hint."""

    def __str__(self) -> str:
        return str(self.args[0])


@cache
def _pipes() -> tuple[BinaryIO, BinaryIO]:
    """Takes the pipes for itself, so that `print` goes to the log and `input` finds nothing."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


def send(message: dict[str, Any]) -> None:
    output = _pipes()[1]
    output.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")
    output.flush()


def receive() -> dict[str, Any]:
    line = _pipes()[0].readline()
    if not line:
        os._exit(0)
    message: dict[str, Any] = json.loads(line)
    return message


def ask(question: str, about: Any) -> Any:
    with _one_question:
        send({"ask": question, "about": about})
        answer = receive()
    if "error" in answer:
        raise Refused(answer["error"])
    return answer["value"]
