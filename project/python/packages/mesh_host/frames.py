"""The rows that a model gives, sent to the worker a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mesh_host import channel, text
from mesh_host.fetch import family_of, values

# Bounds what is held as text at one time.
CHUNK_ROWS = 8192


def send(result: Any, columns: list[dict[str, str]], engine: str) -> None:
    """Sends a model's rows, and waits until each chunk has been taken."""
    for chunk in _chunks(result, columns, engine):
        given = {str(name).lower(): cells for name, cells in chunk.items()}
        missing = [column["name"] for column in columns if column["name"].lower() not in given]
        if missing:
            cause = f"the model's rows have no column `{missing[0]}`, only: {', '.join(given)}"
            raise channel.Unusable(cause, "return every column that `columns` declares")
        texts = [text.column(given[c["name"].lower()], c["data_type"].lower(), engine) for c in columns]
        channel.ask("rows", texts)


def _selected(sql: str, columns: list[dict[str, str]], engine: str) -> Iterator[dict[Any, list[Any]]]:
    """A query's rows, a part at a time. The engine's text is kept wherever its column can read it."""
    targets = {column["name"].lower(): family_of(column["data_type"]) for column in columns}
    verbatim = {"integer", "decimal", "float", "date", "timestamp"}
    if engine in ("postgres", "trino"):
        verbatim.add("nested")
    part = channel.ask("stream", sql)
    while True:
        chunk = {}
        for column, cells in zip(part["columns"], zip(*part["rows"])):
            name, family = column["name"].lower(), family_of(column["data_type"])
            is_kept = name not in targets or (family == targets[name] and family in verbatim)
            chunk[name] = list(cells) if is_kept else values(name, family, cells)
        if chunk:
            yield chunk
        if not part.get("more"):
            return
        part = channel.ask("more", None)


def _chunks(result: Any, columns: list[dict[str, str]], engine: str) -> Iterator[dict[Any, Any]]:
    library = type(result).__module__.split(".")[0]
    if isinstance(result, str) or library == "sqlglot":
        sql = result if isinstance(result, str) else result.sql(dialect=engine)
        yield from _selected(sql, columns, engine)
    elif hasattr(result, "iloc") and hasattr(result, "columns"):
        for start in range(0, len(result), CHUNK_ROWS):
            yield dict(result.iloc[start : start + CHUNK_ROWS].items())
    elif library in ("pyarrow", "polars") and hasattr(result, "slice"):
        for start in range(0, len(result), CHUNK_ROWS):
            piece = result.slice(start, CHUNK_ROWS)
            yield piece.to_pydict() if library == "pyarrow" else piece.to_dict(as_series=False)
    else:
        raise channel.Unusable(
            f"the model gave a {type(result).__name__}, not rows",
            "return or yield pandas, Polars or Arrow frames, or SQL; for no rows, `yield from ()`",
        )
