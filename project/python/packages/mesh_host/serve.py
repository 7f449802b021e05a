"""The request loop, and exceptions as errors that show only the user's own frames."""

from __future__ import annotations

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from mesh_host import calls, channel, discover
from mesh_host.importer import OWN_PREFIX, PROJECT

TASKS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "config": discover.config,
    "load": discover.load,
    "macro": calls.macro,
    "query": calls.query,
    "signal": calls.signal,
    "materialize": calls.materialize,
    "model": calls.model,
}


def serve() -> None:
    # Ctrl-C reaches the whole process group, and it is for `mesh` to decide what stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    while True:
        request = channel.receive()
        try:
            channel.send({"value": TASKS[request["task"]](request)})
        except BaseException as error:
            channel.send({"error": _describe(error, request.get("root"))})


def _follow_parent(parent: int) -> None:
    """Code that hangs never reads the end of its input, so it would outlive a killed `mesh`."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _describe(error: BaseException, root: str | None) -> dict[str, Any]:
    frames = traceback.extract_tb(error.__traceback__)
    shown = [f for f in frames if not f.filename.startswith((OWN_PREFIX, "<frozen"))]
    stored = {path for path, _ in PROJECT.sources.values()}
    places = [
        (frame.filename, frame.lineno)
        for frame in shown
        if frame.filename in stored or (root and discover.is_project_file(frame.filename, root))
    ]
    if isinstance(error, SyntaxError) and error.filename and error.filename.endswith(".py"):
        places.append((error.filename, error.lineno))
    file, line = places[-1] if places else (None, None)

    cause, hint = "".join(traceback.format_exception_only(type(error), error)).strip(), None
    missing = getattr(error, "name", None) if isinstance(error, ImportError) else None
    if isinstance(error, (channel.Unusable, channel.Refused)):
        cause, hint = str(error), next(iter(error.args[1:]), None)
    elif missing and missing.split(".")[0] == "sqlmesh":
        cause = cause.split(" (")[0]
        hint = "mesh has its own `sqlmesh` module, which does not support this name"
    elif missing and isinstance(error, ModuleNotFoundError):
        hint = f"install `{missing.split('.')[0]}` for this Python, or name another in MESH_PYTHON"
    if shown:
        cause += "\nTraceback (most recent call last):\n" + "".join(traceback.format_list(shown))
    if file and root and file.startswith(os.getcwd() + os.sep):
        file = os.path.relpath(file)
    return {"cause": cause.rstrip(), "hint": hint, "file": file, "line": line}
