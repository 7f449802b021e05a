"""SQL arguments as the Python values that a function's annotations ask for."""

from __future__ import annotations

import collections.abc
import datetime
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlmesh.core.macros import SQL
from sqlmesh.utils.date import to_date, to_datetime

UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))


def parse(sql: str, dialect: str) -> Any:
    import sqlglot

    return sqlglot.parse_one(sql, read=dialect)


def to_python(sql: str, dialect: str) -> Any:
    """Literals and lists of them as Python values. Anything else stays an expression."""
    if sql.lstrip("-").isdigit():
        return int(sql)
    if sql[:1] == sql[-1:] == "'" and not set(sql[1:-1]) & set("'\\"):
        return sql[1:-1]
    return _value(parse(sql, dialect))


def _value(node: Any) -> Any:
    if node.key in ("tuple", "array", "paren"):
        return [_value(item) for item in _members(node)]
    if node.key == "map":
        return dict(zip(_value(node.args["keys"]), _value(node.args["values"])))
    if node.is_number:
        return node.to_py() if node.is_int else float(node.to_py())
    return node.to_py() if node.key in ("literal", "boolean", "null") else node


def _members(node: Any) -> list[Any]:
    if node.key not in ("tuple", "array", "paren"):
        raise TypeError("not a list")
    return [node.this] if node.key == "paren" else list(node.expressions)


def call(
    function: Callable[..., Any],
    given: Sequence[Any],
    arguments: Sequence[str],
    named: Mapping[str, str],
    dialect: str,
    optional: Mapping[str, Any],
) -> Any:
    """`given` comes first as it is, and each of `optional` only if the function names it."""
    signature = inspect.signature(function)
    extra = {name: value for name, value in optional.items() if name in signature.parameters}
    positional = [parse(sql, dialect) for sql in arguments]
    keywords = {name: parse(sql, dialect) for name, sql in named.items()}
    bound = signature.bind(*given, *positional, **keywords, **extra)
    for name, value in list(bound.arguments.items())[len(given) :]:
        parameter = signature.parameters[name]
        wanted = None if name in extra else _annotation(function, parameter)
        if parameter.kind is parameter.VAR_POSITIONAL:
            bound.arguments[name] = tuple(_coerce(item, wanted, dialect) for item in value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            bound.arguments[name] = {k: _coerce(item, wanted, dialect) for k, item in value.items()}
        else:
            bound.arguments[name] = _coerce(value, wanted, dialect)
    return function(*bound.args, **bound.kwargs)


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """A name that is imported only for type checkers asks for nothing."""
    if not isinstance(parameter.annotation, str):
        return None if parameter.annotation is parameter.empty else parameter.annotation
    try:
        return eval(parameter.annotation, inspect.unwrap(function).__globals__)
    except (NameError, TypeError):
        return None


def _coerce(node: Any, wanted: Any, dialect: str) -> Any:
    """What cannot be converted is passed as the expression that it is, as SQLMesh does."""
    if wanted is None or wanted is Any:
        return node
    from sqlglot.errors import SqlglotError

    try:
        return _convert(node, wanted, dialect)
    except (TypeError, ValueError, StopIteration, SqlglotError):
        return node


def _convert(node: Any, wanted: Any, dialect: str) -> Any:
    base, inner = typing.get_origin(wanted) or wanted, typing.get_args(wanted)
    is_scalar = node.key == "literal" or node.is_number
    text = str(node.to_py()) if is_scalar else node.name
    if base in UNIONS:
        for option in inner:
            converted = _coerce(node, option, dialect)
            if converted is not node or (inspect.isclass(option) and isinstance(node, option)):
                return converted
        return node
    if base is typing.Literal:
        return next(option for option in inner if str(option) == str(node.this))
    if base is SQL:
        return SQL(node.sql(dialect=dialect))
    if base in (list, collections.abc.Sequence, collections.abc.Iterable):
        return [_coerce(item, inner[0] if inner else None, dialect) for item in _members(node)]
    if base is tuple:
        items = _members(node)
        fixed = len(inner) == len(items) and ... not in inner
        each = inner if fixed else [inner[0] if inner else None] * len(items)
        return tuple(_coerce(item, kind, dialect) for item, kind in zip(items, each))
    if isinstance(node, base):
        return node
    if (base is bool and node.key == "boolean") or (base is type(None) and node.key == "null"):
        return node.to_py()
    if base is str and node.key == "column" and not node.table:
        return text
    if base in (int, float, str) and is_scalar:
        return base(text)
    if base in (datetime.datetime, datetime.date):
        return to_date(text) if base is datetime.date else to_datetime(text)
    if base.__module__.startswith("sqlglot"):
        import sqlglot

        sql = text if node.is_string else node.sql(dialect=dialect)
        parsed = parse(sql, dialect)
        return parsed if isinstance(parsed, base) else sqlglot.parse_one(sql, dialect, into=base)
    raise TypeError(f"cannot convert to {base}")
