"""`@macro`: a function from sqlglot expressions to SQL."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from mesh_host import channel
from mesh_host.registry import Entry, register
from sqlmesh.core.context import Scope
from sqlmesh.utils import date

Function = TypeVar("Function", bound=Callable[..., Any])


class SQL(str):
    """As an annotation, it asks for an argument's SQL text."""


class RuntimeStage(str, enum.Enum):
    LOADING = "loading"
    CREATING = "creating"
    EVALUATING = "evaluating"
    PROMOTING = "promoting"
    DEMOTING = "demoting"
    AUDITING = "auditing"
    TESTING = "testing"
    BEFORE_ALL = "before_all"
    AFTER_ALL = "after_all"


def macro(name: str = "", metadata_only: bool = False) -> Callable[[Function], Function]:
    if callable(name):
        raise channel.Unusable("the decorator has no brackets", "write @macro()")

    def decorate(function: Function) -> Function:
        register(Entry(f"@{(name or function.__name__).lower()}", function, metadata_only))
        return function

    return decorate


@dataclass
class Snapshot:
    name: str
    parents: list[Snapshot]


class MacroEvaluator(Scope):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.dialect: str = request["dialect"]
        self.runtime_stage: str = request["stage"]
        self.this_model: str = request["this"]
        self.this_model_fqn = self._full_name(request["model"])
        self.this_env: str = request["environment"]

    def _full_name(self, key: str) -> str:
        parts = key.split(".")
        catalog = [self.default_catalog] if self.default_catalog and len(parts) == 2 else []
        return ".".join(f'"{part}"' for part in catalog + parts)

    @cached_property
    def locals(self) -> dict[str, Any]:
        from sqlglot import exp

        values: dict[str, Any] = {
            "runtime_stage": self.runtime_stage,
            "default_catalog": self.default_catalog,
            "this_env": self.this_env,
            "this_model": exp.to_table(self.this_model, dialect=self.dialect),
        }
        times = self.times
        times["execution"] = times["latest"] = times.pop("execution_time")
        for moment, time in times.items():
            forms = {
                "dt": time,
                "dtntz": time.replace(tzinfo=None),
                "date": time.date(),
                "ds": date.to_ds(time),
                "ts": date.to_ts(time),
                "tstz": date.to_tstz(time),
                "epoch": date.to_timestamp(time) / 1000,
                "millis": date.to_timestamp(time),
                "hour": time.hour,
            }
            values.update({f"{moment}_{form}": value for form, value in forms.items()})
        values.update({name: self.parse_one(sql) for name, sql in self._request["locals"].items()})
        return values

    @property
    def schemas(self) -> list[str]:
        return self._environment_names("schemas")

    @property
    def views(self) -> list[str]:
        return self._environment_names("views")

    def _environment_names(self, name: str) -> list[str]:
        from mesh_host import coerce

        if name not in self._request["locals"]:
            raise channel.Unusable(f"`{name}` is known only in before_all and after_all")
        return list(coerce.to_python(self._request["locals"][name], self.dialect))

    def parse_one(self, sql: Any, into: Any = None) -> Any:
        from sqlglot import exp

        return exp.maybe_parse(sql, dialect=self.dialect, into=into)

    def columns_to_types(self, model_name: Any) -> dict[str, Any]:
        """While the project loads they may not be known yet, and there is one stand-in."""
        from sqlglot import exp

        name = model_name if isinstance(model_name, str) else model_name.sql(self.dialect)
        columns = channel.ask("columns", name)
        if columns is None and self.runtime_stage != "loading":
            raise channel.Unusable(f"the columns of {name} are not known", "declare its `columns`")
        if columns is None:
            return {"__schema_unavailable_at_load__": exp.DataType.build("unknown")}
        engine = self._request["engine"]
        return {c["name"]: exp.DataType.build(c["data_type"], engine, udt=True) for c in columns}

    def get_snapshot(self, model_name: Any) -> Snapshot | None:
        """Only the names of this model and its parents are known."""
        parents = [Snapshot(self._full_name(key), []) for key in self._request["parents"]]
        wanted = self._full_name(str(model_name).replace('"', ""))
        known = [Snapshot(self.this_model_fqn, parents), *parents]
        return next((snapshot for snapshot in known if snapshot.name == wanted), None)
