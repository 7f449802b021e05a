"""Imports modules from memory: our own packages, and a project's code as state holds it."""

from __future__ import annotations

import importlib.abc
import linecache
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

OWN_PREFIX = "<mesh>/"

# SQLMesh spreads its names over many modules. Here each of those is another name for one of a few.
ALIASES = {
    "sqlmesh.core.config.categorizer": "sqlmesh.core.config",
    "sqlmesh.core.config.common": "sqlmesh.core.config",
    "sqlmesh.core.config.connection": "sqlmesh.core.config",
    "sqlmesh.core.config.format": "sqlmesh.core.config",
    "sqlmesh.core.config.linter": "sqlmesh.core.config",
    "sqlmesh.core.model.kind": "sqlmesh.core.model",
    "sqlmesh.core.notification_target": "sqlmesh.core.config",
    "sqlmesh.core.snapshot.evaluator": "sqlmesh.core.materialization",
    "sqlmesh.core.user": "sqlmesh.core.config",
    "sqlmesh.integrations.github.cicd.config": "sqlmesh.core.config",
}


class Memory(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        # By module name: the path to show in tracebacks, and the source.
        self.sources: dict[str, tuple[str, str]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        has_children = any(known.startswith(f"{name}.") for known in self.sources)
        if name not in self.sources and not has_children:
            return None
        file = self.sources.get(name, ("", ""))[0]
        return ModuleSpec(name, self, is_package=has_children or file.endswith("__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        file, source = self.sources.get(module.__name__, ("", ""))
        module.__file__ = file
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))

    def provide(self, modules: Mapping[str, Mapping[str, str]]) -> None:
        """Makes these importable, and forgets all others if one of them has changed."""
        wanted = {name: (module["path"], module["source"]) for name, module in modules.items()}
        packages = {name for name, (file, _) in wanted.items() if file.endswith("__init__.py")}
        if (packages - set(self.sources)) & set(sys.modules) or any(
            self.sources.get(name, source) != source for name, source in wanted.items()
        ):
            self.forget()
        self.sources.update(wanted)

    def forget(self) -> None:
        for name, module in list(sys.modules.items()):
            if getattr(module, "__loader__", None) is self:
                del sys.modules[name]
        self.sources.clear()


PROJECT = Memory()


def install(files: Mapping[str, str]) -> None:
    own = Memory()
    for file, source in files.items():
        name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        own.sources[name] = (OWN_PREFIX + file, source)
    for alias, real in ALIASES.items():
        own.sources[alias] = (OWN_PREFIX + alias, f"from {real} import *")
    sys.meta_path[:0] = [own, PROJECT]
