"""`@model`, and the kinds that it can be given. `mesh` itself checks every property."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from mesh_host.registry import Entry, register

Function = TypeVar("Function", bound=Callable[..., Any])


def model(name: str | None = None, **properties: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        key = f"model:{name or f'{function.__module__}.{function.__name__}'}"
        register(Entry(key, function, properties={"name": name, **properties}))
        return function

    return decorate


class ModelKindName(str, enum.Enum):
    FULL = "FULL"
    VIEW = "VIEW"
    SEED = "SEED"
    EMBEDDED = "EMBEDDED"
    EXTERNAL = "EXTERNAL"
    CUSTOM = "CUSTOM"
    INCREMENTAL_BY_TIME_RANGE = "INCREMENTAL_BY_TIME_RANGE"
    INCREMENTAL_BY_UNIQUE_KEY = "INCREMENTAL_BY_UNIQUE_KEY"
    INCREMENTAL_BY_PARTITION = "INCREMENTAL_BY_PARTITION"
    INCREMENTAL_UNMANAGED = "INCREMENTAL_UNMANAGED"
    SCD_TYPE_2 = "SCD_TYPE_2"
    SCD_TYPE_2_BY_TIME = "SCD_TYPE_2_BY_TIME"
    SCD_TYPE_2_BY_COLUMN = "SCD_TYPE_2_BY_COLUMN"


class OnDestructiveChange(str, enum.Enum):
    ERROR = "ERROR"
    WARN = "WARN"
    ALLOW = "ALLOW"
    IGNORE = "IGNORE"


OnAdditiveChange = OnDestructiveChange


class TimeColumn:
    def __init__(self, column: Any, format: str | None = None) -> None:
        self.settings = {"column": column, "format": format}


class _Kind:
    name: ClassVar[ModelKindName]

    def __init__(self, **settings: Any) -> None:
        self.settings = {"name": self.name, **settings}


class FullKind(_Kind):
    name = ModelKindName.FULL


class ViewKind(_Kind):
    name = ModelKindName.VIEW


class EmbeddedKind(_Kind):
    name = ModelKindName.EMBEDDED


class IncrementalByTimeRangeKind(_Kind):
    name = ModelKindName.INCREMENTAL_BY_TIME_RANGE


class IncrementalByUniqueKeyKind(_Kind):
    name = ModelKindName.INCREMENTAL_BY_UNIQUE_KEY


class IncrementalByPartitionKind(_Kind):
    name = ModelKindName.INCREMENTAL_BY_PARTITION


class IncrementalUnmanagedKind(_Kind):
    name = ModelKindName.INCREMENTAL_UNMANAGED


class SCDType2ByTimeKind(_Kind):
    name = ModelKindName.SCD_TYPE_2_BY_TIME


class SCDType2ByColumnKind(_Kind):
    name = ModelKindName.SCD_TYPE_2_BY_COLUMN


class CustomKind(_Kind):
    name = ModelKindName.CUSTOM

    @property
    def materialization_properties(self) -> dict[str, Any]:
        return dict(self.settings.get("materialization_properties") or {})


class Model:
    """What a custom materialization is told about the model that it writes."""

    def __init__(self, request: dict[str, Any], kind: CustomKind) -> None:
        self._request = request
        self.name: str = request["model"]
        self.dialect: str = request["dialect"]
        self.kind = kind
        self.custom_materialization_properties = kind.materialization_properties

    @property
    def grains(self) -> list[Any]:
        from sqlglot import exp

        grains = [[exp.column(name) for name in grain] for grain in self._request["grains"]]
        return [grain[0] if len(grain) == 1 else exp.tuple_(*grain) for grain in grains]

    @property
    def columns_to_types(self) -> dict[str, Any]:
        from sqlmesh.core.macros import MacroEvaluator

        return MacroEvaluator(self._request).columns_to_types(self.name)

    columns_to_types_or_raise = columns_to_types
