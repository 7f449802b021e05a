"""What the decorators have seen."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any

from mesh_host.channel import Unusable


@dataclass
class Entry:
    """A function or class, under a key like `@name` or `signal:name`."""

    key: str
    code: Any
    metadata_only: bool = False
    # A model's properties.
    properties: dict[str, Any] = field(default_factory=dict)

    @property
    def module(self) -> str:
        return str(self.code.__module__)


ENTRIES: dict[tuple[str, str], Entry] = {}


def register(entry: Entry) -> None:
    ENTRIES[entry.module, entry.key] = entry


def find(module: str, key: str) -> Entry:
    importlib.import_module(module)
    if (module, key) not in ENTRIES:
        raise Unusable(f"importing {module} no longer defines `{key}`", "plan again")
    return ENTRIES[module, key]
