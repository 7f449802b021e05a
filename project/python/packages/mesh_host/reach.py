"""Which of a project's code one function can reach, read from its syntax.

The digest of that code is what fingerprints hash, so an edit to another function in the same file,
or to a comment, rebuilds nothing.
"""

from __future__ import annotations

import ast
import hashlib
import importlib.util
from collections.abc import Iterator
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

    def get(self, name: str) -> Module | None:
        if name not in self.read:
            stem = self.root.joinpath(*name.split("."))
            files = [p for p in (stem / "__init__.py", Path(f"{stem}.py")) if p.is_file()]
            self.read[name] = Module(name, files[0]) if name and files else None
        return self.read[name]

    def needed_by(self, name: str) -> list[str]:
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


class Reach:
    """The top-level statements that the one at `line` of a module depends on."""

    def __init__(self, sources: Sources, module: Module, line: int) -> None:
        self.sources = sources
        self.statements: dict[ast.stmt, Module] = {}
        self.foreign: set[str] = set()
        self.names: set[tuple[str, str | None]] = set()
        self.statement(module, next(s for s in module.tree.body if (s.end_lineno or 0) >= line))

    def add_import_effects(self, name: str) -> None:
        """Adds whatever importing a module runs, since it may fill a registry that is read later."""
        for module in filter(None, map(self.sources.get, self.sources.needed_by(name))):
            for statement in module.tree.body:
                if statement in module.loose or _calls_on_import(statement):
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

    def digest(self) -> str:
        parts = [_shape(statement) for statement in self.statements] + sorted(self.foreign)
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
