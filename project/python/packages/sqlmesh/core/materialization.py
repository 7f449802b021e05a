"""Custom materializations.

`insert` runs while a batch is rendered, against an adapter that records its writes. `mesh` then
makes them under the batch's lease, with the same audits and fences as for any other kind.
"""

from __future__ import annotations

import typing
from typing import Any, ClassVar, Generic, TypeVar

from mesh_host.channel import Unusable
from mesh_host.registry import Entry, register
from sqlmesh.core.context import EngineAdapter
from sqlmesh.core.model import CustomKind, Model

Kind = TypeVar("Kind", bound=CustomKind)


class RecordingAdapter(EngineAdapter):
    def __init__(self, request: dict[str, Any]) -> None:
        from mesh_host import coerce

        super().__init__(request)
        self.actions: list[dict[str, Any]] = []
        self._table: str = request["table"]
        # A Python model's rows exist only on the worker, so all that can be done is to pass them on.
        self.rows = coerce.parse(request["query"], self.dialect) if request["query"] else object()
        self._as_given = self._sql(self.rows) if request["query"] else None

    def _write(self, action: str, table: Any, rows: Any, **details: Any) -> None:
        if self._sql(table, quote_identifiers=True) != self._table:
            raise Unusable(f"{action} can write only the model's table", "use adapter.execute")
        if rows is not self.rows and not (isinstance(rows, str) or hasattr(rows, "sql")):
            raise Unusable(f"{action} takes a query, or the model's rows as they were given")
        query = None if rows is self.rows and not self._as_given else self._sql(rows)
        changed = query if query != self._as_given else None
        self.actions.append({"action": action, "query": changed, **details})

    def execute(self, statements: Any, quote_identifiers: bool = True) -> None:
        for statement in statements if isinstance(statements, list) else [statements]:
            self.actions.append({"action": "execute", "sql": self._sql(statement, quote_identifiers)})

    def delete_from(self, table_name: Any, where: Any) -> None:
        self.execute(f"DELETE FROM {self._sql(table_name, True)} WHERE {self._sql(where)}")

    def replace_query(self, table_name: Any, query_or_df: Any, *_: Any, **__: Any) -> None:
        self._write("replace", table_name, query_or_df)

    def insert_append(self, table_name: Any, query_or_df: Any, *_: Any, **__: Any) -> None:
        self._write("append", table_name, query_or_df)

    def merge(
        self,
        target_table: Any,
        source_table: Any,
        target_columns_to_types: Any = None,
        unique_key: Any = (),
        when_matched: Any = None,
        merge_filter: Any = None,
        **_: Any,
    ) -> None:
        if not unique_key or when_matched or merge_filter:
            raise Unusable("merge takes a unique_key, and neither when_matched nor merge_filter")
        self._write("merge", target_table, source_table, unique_key=list(map(self._sql, unique_key)))


class CustomMaterialization(Generic[Kind]):
    NAME: ClassVar[str] = ""

    def __init__(self, adapter: RecordingAdapter) -> None:
        self.adapter = adapter

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for method in ("create", "migrate", "delete", "promote", "demote"):
            if method in vars(cls):
                cause = f"{cls.__name__} defines `{method}`, which mesh would not call"
                raise Unusable(cause, "mesh creates, alters and drops tables itself; define `insert`")
        register(Entry(f"materialization:{(vars(cls).get('NAME') or cls.__name__).lower()}", cls))

    @classmethod
    def kind_class(cls) -> type[CustomKind]:
        given = [kind for base in getattr(cls, "__orig_bases__", ()) for kind in typing.get_args(base)]
        return next((kind for kind in given if isinstance(kind, type)), CustomKind)

    def insert(
        self, table_name: str, query_or_df: Any, model: Model, is_first_insert: bool, **kwargs: Any
    ) -> None:
        raise Unusable(f"{type(self).__name__} defines no `insert`")

    def _replace_query_for_model(self, model: Model, name: str, query_or_df: Any, *_: Any, **__: Any) -> None:
        self.adapter.replace_query(name, query_or_df)
