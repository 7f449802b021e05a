"""Which of a project's code one function can reach, read from its syntax.

The digest of that code is what fingerprints hash, so an edit to another function in the same file,
or to a comment, rebuilds nothing.
"""

from __future__ import annotations

import ast
import decimal
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
OWN_DECORATORS = {"model", "macro", "signal"}
# They differ between versions of Python, or say nothing about behaviour.
UNHASHED_FIELDS = {"ctx", "kind", "type_comment"}


class Module:
    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self.source = importlib.util.decode_source(path.read_bytes())
        self.tree = ast.parse(self.source, str(path))
        self.bound: dict[str, list[ast.stmt]] = {}
        # Statements that run on import and may change anything.
        self.loose: list[ast.stmt] = []
        for statement in self.tree.body:
            names = _bound_names(statement)
            for bound in names:
                self.bound.setdefault(bound, []).append(statement)
            if not names and not _is_docstring(statement):
                self.loose.append(statement)

    def statement_at(self, line: int) -> ast.stmt:
        return next(statement for statement in self.tree.body if (statement.end_lineno or 0) >= line)

    def imports(self, node: ast.AST) -> Iterator[tuple[str, str, str | None]]:
        """Each name that an import binds, with its module and the name within that."""
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.split(".")[0], alias.name, None
        elif isinstance(node, ast.ImportFrom):
            package = self.name if self.path.stem == "__init__" else self.name.rpartition(".")[0]
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [base, node.module]))
            for alias in node.names:
                yield alias.asname or alias.name, module, alias.name


class Sources:
    """The project's modules, each read once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.read: dict[str, Module | None] = {}
        self.needed_by = cache(self._needed_by)
        self.import_effects = cache(self._import_effects)
        self.value = cache(self._value)

    def get(self, name: str) -> Module | None:
        if name not in self.read:
            stem = self.root.joinpath(*name.split("."))
            files = [p for p in (stem / "__init__.py", Path(f"{stem}.py")) if p.is_file()]
            self.read[name] = Module(name, files[0]) if name and files else None
        return self.read[name]

    def _needed_by(self, name: str) -> list[str]:
        """The modules that importing this one can import, itself included."""
        found: set[str] = set()
        pending = [name]
        while pending:
            name = pending.pop()
            module = self.get(name)
            pending.extend(filter(None, [name.rpartition(".")[0]]))
            if module and name not in found:
                found.add(name)
                for node in ast.walk(module.tree):
                    for _, other, member in module.imports(node):
                        pending.append(f"{other}.{member}" if member else other)
        return sorted(found)

    def _value(self, module: str, name: str) -> str | None:
        """A digest of a global that is plain data. It is the same wherever the project is checked out."""
        try:
            text = _data(getattr(sys.modules.get(module), name))
        except (AttributeError, TypeError, RecursionError):
            return None
        return hashlib.sha256(text.replace(ascii(str(self.root))[1:-1], "").encode()).hexdigest()

    def _import_effects(self, name: str) -> list[tuple[Module, ast.stmt, set[ast.stmt]]]:
        """The statements that run code when a module is imported, each with the state that it reaches."""
        return [
            (module, statement, set(filter(_holds_state, Reach(self, module, statement).statements)))
            for module in filter(None, map(self.get, self.needed_by(name)))
            for statement in module.tree.body
            if _has_effect(module, statement) or (isinstance(statement, ast.ClassDef) and statement.bases)
        ]


class Reach:
    """The top-level statements that one of them depends on."""

    def __init__(self, sources: Sources, module: Module, start: ast.stmt) -> None:
        self.sources = sources
        self.statements: dict[ast.stmt, Module] = {}
        self.foreign: set[str] = set()
        self.names: set[tuple[str, str | None]] = set()
        self.statement(module, start)

    def add_import_effects(self, name: str) -> None:
        """Adds whatever importing a module runs, since it may fill a registry that is read later."""
        for module, statement, _ in self.sources.import_effects(name):
            if _has_effect(module, statement):
                self.statement(module, statement)

    def add_registered(self, name: str) -> None:
        """Adds only the part of that, subclasses included, which touches state that is reached."""
        count = 0
        while count < (count := len(self.statements)):
            for module, statement, state in self.sources.import_effects(name):
                if any(holder in self.statements for holder in state):
                    self.statement(module, statement)

    def statement(self, module: Module, statement: ast.stmt) -> None:
        if statement in self.statements:
            return
        self.statements[statement] = module
        for loose in module.loose:
            self.statement(module, loose)
        for node in _walk(statement):
            if isinstance(node, ast.Name):
                self.name(module, node.id)
            for _, other, member in module.imports(node):
                self.imported(other, member)

    def name(self, module: Module, name: str) -> None:
        for statement in module.bound.get(name, []):
            imports = [found for found in module.imports(statement) if found[0] == name]
            for _, other, member in imports:
                self.imported(other, member)
            if not imports:
                self.statement(module, statement)

    def imported(self, name: str, member: str | None) -> None:
        if (name, member) in self.names:
            return
        self.names.add((name, member))
        module = self.sources.get(name)
        if member and self.sources.get(f"{name}.{member}"):
            self.imported(f"{name}.{member}", None)
        elif not module:
            self.foreign.add(f"{name}.{member}")
        else:
            for bound in [member] if member and member in module.bound else module.bound:
                self.name(module, bound)
            for loose in module.loose:
                self.statement(module, loose)

    def nodes(self) -> Iterator[tuple[Module, ast.AST]]:
        for statement, module in self.statements.items():
            for node in _walk(statement):
                yield module, node

    def values(self) -> list[str]:
        """What the reached globals hold after the import, which may come from a file or the environment."""
        names = {(module.name, node.id) for module, node in self.nodes() if isinstance(node, ast.Name)}
        found = []
        for module, name in sorted(names):
            if not name.startswith("__") and (value := self.sources.value(module, name)):
                found.append(f"{module}.{name}={value}")
        return found

    def digest(self) -> str:
        parts = [_shape(statement) for statement in self.statements] + sorted(self.foreign) + self.values()
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def _bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [a.asname or a.name.split(".")[0] for a in statement.names if a.name != "*"]
    if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
        return [statement.target.id]
    if isinstance(statement, ast.Assign) and all(isinstance(t, ast.Name) for t in statement.targets):
        return [target.id for target in statement.targets if isinstance(target, ast.Name)]
    return []


def _data(value: object) -> str:
    if value is None or type(value) in (str, bytes, bool, int, float, decimal.Decimal):
        return ascii(value)
    if isinstance(value, dict):
        return "{" + _data(list(value.items())) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_data, value)) + "]"
    if isinstance(value, (set, frozenset)):
        return "{" + ",".join(sorted(map(_data, value))) + "}"
    raise TypeError("not plain data")


def _holds_state(statement: ast.stmt) -> bool:
    """Whether it makes something that other code could register with."""
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return not isinstance(statement.value, ast.Constant)
    return isinstance(statement, ast.ClassDef) or (
        isinstance(statement, DEFINITIONS) and _calls_on_import(statement)
    )


def _has_effect(module: Module, statement: ast.stmt) -> bool:
    return statement in module.loose or _calls_on_import(statement)


def _calls_on_import(statement: ast.stmt) -> bool:
    if isinstance(statement, DEFINITIONS):
        callees = (d.func if isinstance(d, ast.Call) else d for d in statement.decorator_list)
        return any(ast.unparse(c).removeprefix("sqlmesh.") not in OWN_DECORATORS for c in callees)
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _fields(node: ast.AST) -> Iterator[tuple[str, list[object]]]:
    """Without docstrings and the `@model(...)` decorator, whose properties are hashed apart."""
    for name, value in ast.iter_fields(node):
        items = value if isinstance(value, list) else [value]
        if name == "decorator_list":
            items = [d for d in items if not ast.unparse(d).startswith(("model(", "sqlmesh.model("))]
        items = [item for item in items if not _is_docstring(item)]
        if name not in UNHASHED_FIELDS and items and value is not None:
            yield name, items


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for _, items in _fields(node):
        for item in items:
            if isinstance(item, ast.AST):
                yield from _walk(item)


def _shape(node: object) -> str:
    """Like `ast.dump`, but the same under every version of Python."""
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}=[{','.join(map(_shape, items))}]" for name, items in _fields(node))
    return f"{type(node).__name__}({','.join(fields)})"
