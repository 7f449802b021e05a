"""`@signal`: a function that says which intervals are ready to load."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from mesh_host.registry import Entry, register

Function = TypeVar("Function", bound=Callable[..., Any])


def signal(name: str = "") -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        register(Entry(f"signal:{(name or function.__name__).lower()}", function, True))
        return function

    return decorate
