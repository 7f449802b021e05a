"""The names that SQLMesh projects import, as `mesh` provides them."""

from typing import Any

from sqlmesh.core.config import Config
from sqlmesh.core.context import EngineAdapter, ExecutionContext
from sqlmesh.core.macros import SQL, MacroEvaluator, RuntimeStage, macro
from sqlmesh.core.materialization import CustomMaterialization
from sqlmesh.core.model import CustomKind, Model, model
from sqlmesh.core.signal import signal
from sqlmesh.utils.date import DatetimeRanges

QueryOrDF = Any

__all__ = [
    "SQL",
    "Config",
    "CustomKind",
    "CustomMaterialization",
    "DatetimeRanges",
    "EngineAdapter",
    "ExecutionContext",
    "MacroEvaluator",
    "Model",
    "QueryOrDF",
    "RuntimeStage",
    "macro",
    "model",
    "signal",
]
