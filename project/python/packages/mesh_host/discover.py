"""Imports a project from its folder, and says what it defines."""

from __future__ import annotations

import ast
import datetime
import enum
import importlib
import importlib.metadata
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

from mesh_host.channel import Unusable
from mesh_host.reach import Reach, Sources
from mesh_host.registry import ENTRIES, Entry

PLUGINS = "sqlmesh.materializations"


def is_project_file(file: str, root: str) -> bool:
    return file.startswith(root + os.sep) and "site-packages" not in file


def config(request: dict[str, Any]) -> Any:
    os.environ.update(request["environment"])
    sys.path.insert(0, request["root"])
    name = os.environ.get("MESH_CONFIG", "config")
    found = getattr(importlib.import_module("config"), name, None)
    if not hasattr(found, "settings"):
        raise Unusable(f"it defines no `{name}`", f"write: {name} = Config(...)")
    return plain(found, "")


def load(request: dict[str, Any]) -> Any:
    root = Path(request["root"])
    sys.path.insert(0, str(root))
    for path in request["paths"]:
        name = ".".join(Path(path).relative_to(root).with_suffix("").parts)
        importlib.import_module(name.removesuffix(".__init__"))
    if request["plugins"]:
        _load_plugins()

    sources = Sources(root)
    entries: dict[str, dict[str, Any]] = {}
    models = []
    for entry in list(ENTRIES.values()):
        if entry.key in entries:
            both = f"{entries[entry.key]['module']} and {entry.module}"
            raise Unusable(f"`{entry.key}` is defined in both {both}", "rename one of them")
        module, line = sources.get(entry.module), _first_line(entry.code)
        reach = Reach(sources, module, module.statement_at(line)) if module else None
        if entry.key.startswith("model:") and reach:
            # Parents come first: what merely runs on import may name another model's.
            models.append(_model(entry, reach, line, request["dialect"]))
            reach.add_import_effects(entry.module)
        if reach:
            reach.add_registered(entry.module)
        entries[entry.key] = {
            "module": entry.module,
            "digest": reach.digest() if reach else "",
            "modules": sources.needed_by(entry.module),
            "variables": _variables(entry, reach) if reach else None,
            "metadata_only": entry.metadata_only,
        }
    modules = {
        name: {"path": str(module.path.relative_to(root)), "source": module.source}
        for name, module in sources.read.items()
        if module
    }
    return {"entries": entries, "modules": modules, "models": models}


def _first_line(code: Any) -> int:
    code = inspect.unwrap(code)
    return inspect.getsourcelines(code)[1] if inspect.isclass(code) else code.__code__.co_firstlineno


def _load_plugins() -> None:
    """Those of installed packages, and of source trees that are merely on the path."""
    for distribution in importlib.metadata.distributions():
        for point in distribution.entry_points:
            if point.group == PLUGINS:
                point.load()
    for manifest in (Path(folder, "pyproject.toml") for folder in sys.path):
        text = manifest.read_text() if manifest.is_file() else ""
        section = text.partition(f'"{PLUGINS}"]')[2].partition("\n[")[0]
        for module in re.findall(r"=\s*[\"']([\w.]+):", section):
            importlib.import_module(module)


def _model(entry: Entry, reach: Reach, line: int, dialect: str) -> dict[str, Any]:
    properties = dict(entry.properties)
    is_sql = properties.pop("is_sql", False)
    if properties.get("depends_on") is None:
        tables = _first_arguments(entry, reach, {"resolve_table", "table"})
        properties["depends_on"] = sorted({table for table in tables if table}) or None
    properties = plain(properties, properties.get("dialect") or dialect)
    return {"entry": entry.key, "line": line, "is_sql": is_sql, "properties": properties}


def _variables(entry: Entry, reach: Reach) -> list[str] | None:
    names = _first_arguments(entry, reach, {"var"})
    for _, node in reach.nodes():
        if isinstance(node, ast.Attribute) and node.attr in ("gateway", "variables"):
            names.append("gateway" if node.attr == "gateway" else None)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.extend(re.findall(r"@\{?(\w+)", node.value))
    if entry.key.startswith("model:"):
        names.extend(inspect.signature(entry.code).parameters)
    return None if None in names else sorted({name.lower() for name in names if name})


def _first_arguments(entry: Entry, reach: Reach, methods: set[str]) -> list[str | None]:
    """What calls like `context.var(...)` are given. `None` for what is known only when they run."""
    cells = getattr(entry.code, "__closure__", None) or ()
    enclosed = inspect.getclosurevars(entry.code).nonlocals if cells else {}
    found: list[str | None] = []
    for module, node in reach.nodes():
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            continue
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        receiver = ast.unparse(node.func.value)
        # Data frames have a `var` too, and other libraries a `table`.
        is_ours = node.func.attr == "resolve_table" or re.search("context|ctx|eval", receiver)
        if node.func.attr in methods and arguments and is_ours:
            scope = vars(sys.modules[module.name]) if module.name in sys.modules else {}
            try:
                found.append(str(eval(ast.unparse(arguments[0]), {**scope, **enclosed})))
            except Exception:
                found.append(None)
    return found


def plain(value: Any, dialect: str) -> Any:
    """A value as JSON. SQL expressions become `{"$sql": text}`."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (str, bool, int, float)) or value is None:
        return value
    if isinstance(value, dict):
        return {getattr(k, "pattern", k): plain(item, dialect) for k, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        items = sorted(value, key=str) if isinstance(value, (set, frozenset)) else value
        return [plain(item, dialect) for item in items]
    if isinstance(value, datetime.date):
        return value.isoformat()
    if type(value).__module__.startswith("sqlglot"):
        return {"$sql": value.sql(dialect=dialect)}
    if hasattr(value, "settings"):
        return plain(value.settings, dialect)
    return str(value)
