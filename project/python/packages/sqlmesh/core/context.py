"""What a Python model or a signal is given."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from mesh_host import channel, fetch
from sqlmesh.utils.date import to_datetime

if TYPE_CHECKING:
    import pandas


class EngineAdapter:
    """Runs SQL on the engine. Text is sent as it is, and an expression in the engine's dialect."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.dialect: str = request["engine"]
        self.default_catalog: str | None = request["default_catalog"]

    def _sql(self, query: Any, quote_identifiers: bool = False) -> str:
        if isinstance(query, str):
            return query
        return str(query.sql(dialect=self.dialect, identify=quote_identifiers))

    def fetchdf(self, query: Any, quote_identifiers: bool = False) -> pandas.DataFrame:
        frame: pandas.DataFrame = fetch.frame_of(self._sql(query, quote_identifiers))
        return frame

    def fetchall(self, query: Any, quote_identifiers: bool = False) -> list[tuple[Any, ...]]:
        return fetch.rows_of(self._sql(query, quote_identifiers))

    def fetchone(self, query: Any, quote_identifiers: bool = False) -> tuple[Any, ...] | None:
        return next(iter(self.fetchall(query, quote_identifiers)), None)

    def execute(self, statements: Any, quote_identifiers: bool = True) -> None:
        for statement in statements if isinstance(statements, list) else [statements]:
            channel.ask("query", self._sql(statement, quote_identifiers))


class Scope:
    """What models and macros can both see."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self.default_catalog: str | None = request["default_catalog"]
        self.variables: dict[str, Any] = request["variables"]

    @property
    def engine_adapter(self) -> EngineAdapter:
        if self._request["stage"] == "loading":
            raise channel.Unusable(
                "the engine cannot be asked while the project loads",
                "check that evaluator.runtime_stage != 'loading' first",
            )
        return EngineAdapter(self._request)

    @property
    def gateway(self) -> str | None:
        return self.variables.get("gateway")

    @property
    def times(self) -> dict[str, datetime]:
        """The end is inclusive: one microsecond before the bound."""
        times = {name: to_datetime(self._request[name]) for name in ("start", "execution_time")}
        return {**times, "end": to_datetime(self._request["end"]) - timedelta(microseconds=1)}

    def var(self, var_name: str, default: Any = None) -> Any:
        return self.variables.get(var_name.lower(), default)

    def blueprint_var(self, var_name: str, default: Any = None) -> Any:
        """A Python model's are plain values, and a SQL model's are expressions."""
        from mesh_host import coerce

        sql = self._request["blueprint"].get(var_name.lower())
        read = coerce.to_python if self._request["entry"].startswith("model:") else coerce.parse
        return default if sql is None else read(sql, self._request["dialect"])

    def resolve_table(self, model_name: Any) -> str:
        """The physical table that holds a model's rows in this environment."""
        name = model_name if isinstance(model_name, str) else model_name.sql(self._request["dialect"])
        tables: dict[str, str] | None = self._request.get("tables")
        if tables is None:
            return str(channel.ask("resolve", name))
        key = name.replace('"', "").replace("`", "")
        if key.count(".") == 2:
            key = key.removeprefix(f"{self.default_catalog}.")
        if key not in tables and key.lower() not in tables:
            cause = f"{self._request['model']} is not known to read {name}"
            raise channel.Unusable(cause, "list it in the model's `depends_on`")
        return tables.get(key) or tables[key.lower()]


class ExecutionContext(Scope):
    def table(self, model_name: str) -> str:
        return self.resolve_table(model_name)

    def fetchdf(self, query: Any, quote_identifiers: bool = False) -> pandas.DataFrame:
        return self.engine_adapter.fetchdf(query, quote_identifiers)

    @property
    def spark(self) -> Any:
        raise channel.Unusable("`context.spark` is not supported", "use context.fetchdf")
