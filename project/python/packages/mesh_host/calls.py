"""Runs one macro, signal, materialization or model, from the source in the request."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from mesh_host import coerce, frames, registry
from mesh_host.channel import Unusable
from mesh_host.importer import PROJECT
from sqlmesh.core.context import ExecutionContext
from sqlmesh.core.macros import MacroEvaluator
from sqlmesh.core.materialization import RecordingAdapter
from sqlmesh.core.model import Model
from sqlmesh.utils.date import to_datetime, to_timestamp

Request = dict[str, Any]


def _code(request: Request) -> Any:
    PROJECT.provide(request["modules"])
    return registry.find(request["module"], request["entry"]).code


def _sql(value: Any, dialect: str) -> str:
    if isinstance(value, (str, int, float)):
        return str(value)
    from sqlglot import exp

    expression = exp.convert(value)
    faults = (fault for node in expression.walk() for fault in node.error_messages())
    try:
        return expression.sql(dialect=dialect)
    except Exception as error:
        cause = "; ".join(list(faults)[:3]) or repr(error)
        raise Unusable(
            f"the macro returned an expression that sqlglot cannot write: {cause}",
            "check the arguments that it gives to sqlglot's classes, or return the SQL as text",
        ) from None


def _call_with(function: Any, *given: Any, **offered: Any) -> Any:
    """Passes all that is offered to a function with `**kwargs`, and to another what it names."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        offered = {name: value for name, value in offered.items() if name in parameters}
    return function(*given, **offered)


def macro(request: Request) -> list[str]:
    dialect, named = request["dialect"], dict(request["named"])
    evaluator = MacroEvaluator(request)
    result = coerce.call(_code(request), [evaluator], request["arguments"], named, dialect, {})
    items = result if isinstance(result, (list, tuple)) else [result]
    return [_sql(item, dialect) for item in items if item is not None]


def query(request: Request) -> str:
    result = _call_with(_code(request), MacroEvaluator(request))
    if result is None:
        raise Unusable("the model returned nothing", "with is_sql=True it must return a query")
    return _sql(result, request["dialect"])


def signal(request: Request) -> list[list[int]]:
    batch = [(to_datetime(start), to_datetime(end)) for start, end in request["batch"]]
    optional = {"context": ExecutionContext(request)}
    named = dict(request["named"])
    ready = coerce.call(_code(request), [batch], [], named, request["dialect"], optional)
    if not isinstance(ready, (list, tuple)):
        if ready not in (True, False):
            cause = f"the {request['entry'].replace(':', ' ')} returned {ready!r}"
            raise Unusable(cause, "return True, False, or the intervals that are ready")
        ready = batch if ready else []
    return [[to_timestamp(start), to_timestamp(end)] for start, end in ready]


def materialize(request: Request) -> list[dict[str, Any]]:
    materialization = _code(request)
    adapter = RecordingAdapter(request)
    properties = {k: coerce.to_python(sql, request["dialect"]) for k, sql in request["properties"]}
    kind = materialization.kind_class()(materialization_properties=properties)
    _call_with(
        materialization(adapter).insert,
        request["table"],
        adapter.rows,
        model=Model(request, kind),
        is_first_insert=request["is_first_insert"],
        render_kwargs=ExecutionContext(request).times,
        **ExecutionContext(request).times,
    )
    return adapter.actions


def model(request: Request) -> None:
    # A batch's rows must not depend on the globals that an earlier one left in this process.
    PROJECT.forget()
    context = ExecutionContext(request)
    times = {**context.times, "latest": context.times["execution_time"]}
    result = _call_with(_code(request), **{**request["variables"], **times, "context": context})
    for frame in result if isinstance(result, Iterator) else [result]:
        frames.send(frame, request["columns"], request["engine"])
