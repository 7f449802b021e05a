"""Data frames to rows of text that a plain CAST reads, and query results to data frames."""

from __future__ import annotations

import base64
import datetime
import decimal
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from mesh_host import channel

# Bounds what is held as text at one time.
CHUNK_ROWS = 8192

INTEGER = re.compile(r"u?(tiny|small|big|huge)?int(eger|\d*)$|long$")
# The first that matches a type's name is its family. Any other type is text.
FAMILIES = {
    "nested": r"nested|array|map|row|struct|.*\]$",
    "integer": INTEGER.pattern,
    "decimal": "decimal|numeric",
    "float": "double|float|real",
    "boolean": "bool(ean)?$",
    "date": "date$",
    "zoned": "timestamp(tz|.*with time zone)$",
    "timestamp": "timestamp",
    "hex": "(blob|binary|bytea)$",
    "base64": "varbinary$",
}


def _family(data_type: str) -> str:
    return next((name for name, pattern in FAMILIES.items() if re.match(pattern, data_type.lower())), "text")


def _reader(name: str, family: str) -> Callable[[Any], Any]:
    from sqlmesh.utils.date import to_date, to_datetime

    if family == "nested":
        raise channel.Unusable(
            f"the column `{name}` is an array, a map or a struct, which Python cannot fetch",
            "leave it out, unnest it, or select it as JSON text",
        )
    readers: dict[str, Callable[[Any], Any]] = {
        "integer": int,
        "decimal": lambda value: decimal.Decimal(str(value)),
        "float": float,
        "boolean": lambda value: str(value).lower() in ("true", "t"),
        "date": to_date,
        "zoned": to_datetime,
        "timestamp": lambda value: to_datetime(value).replace(tzinfo=None),
        "hex": lambda value: bytes.fromhex(value.removeprefix("\\x")),
        "base64": base64.b64decode,
    }
    return readers.get(family, lambda value: value)


def fetch(sql: str) -> tuple[list[tuple[str, str]], list[tuple[Any, ...]]]:
    """The names and families of a query's columns, and its rows."""
    result = channel.ask("query", sql)
    columns = [(column["name"], _family(column["data_type"])) for column in result["columns"]]
    readers = [_reader(name, family) for name, family in columns]
    rows = [
        tuple(None if cell is None else read(cell) for read, cell in zip(readers, row))
        for row in result["rows"]
    ]
    return columns, rows


def fetch_frame(sql: str) -> Any:
    import numpy
    import pandas

    def series(values: list[Any], family: str) -> Any:
        if family in ("date", "timestamp", "zoned"):
            naive = [v and v.replace(tzinfo=None) for v in values] if family == "zoned" else values
            # Nanoseconds, the default of pandas, end in the year 2262.
            times = pandas.Series(numpy.array(naive, dtype="datetime64[us]"))
            return times.dt.tz_localize("UTC") if family == "zoned" else times
        if family in ("decimal", "float"):
            return pandas.Series([None if v is None else float(v) for v in values], dtype="float64")
        return pandas.Series(values, dtype=None if values else "int64" if family == "integer" else object)

    columns, rows = fetch(sql)
    frame = pandas.DataFrame(
        {at: series([row[at] for row in rows], family) for at, (_, family) in enumerate(columns)}
    )
    return frame.set_axis([name for name, _ in columns], axis="columns")


def send(result: Any, columns: list[dict[str, str]], engine: str) -> None:
    """Sends a model's rows, and waits until each chunk has been taken."""
    for chunk in _chunks(result, columns, engine):
        given = {str(name).lower(): values for name, values in chunk.items()}
        missing = [column["name"] for column in columns if column["name"].lower() not in given]
        if missing:
            cause = f"the model's rows have no column `{missing[0]}`, only: {', '.join(given)}"
            raise channel.Unusable(cause, "return every column that `columns` declares")
        texts = [_texts(given[c["name"].lower()], c["data_type"].lower(), engine) for c in columns]
        channel.ask("rows", texts)


def _selected(sql: str, columns: list[dict[str, str]], engine: str) -> Iterator[dict[Any, list[Any]]]:
    """A query's rows, a part at a time. The engine's text is kept wherever its column can read it."""
    targets = {column["name"].lower(): _family(column["data_type"]) for column in columns}
    verbatim = {"integer", "decimal", "float", "date", "timestamp"}
    if engine in ("postgres", "trino"):
        verbatim.add("nested")
    part = channel.ask("stream", sql)
    while True:
        chunk = {}
        for column, cells in zip(part["columns"], zip(*part["rows"])):
            name, family = column["name"].lower(), _family(column["data_type"])
            if name in targets:
                read = str if family == targets[name] and family in verbatim else _reader(name, family)
                cells = tuple(None if cell is None else read(cell) for cell in cells)
            chunk[name] = list(cells)
        if chunk:
            yield chunk
        if not part.get("more"):
            return
        part = channel.ask("more", None)


def _chunks(result: Any, columns: list[dict[str, str]], engine: str) -> Iterator[dict[Any, list[Any]]]:
    library = type(result).__module__.split(".")[0]
    if isinstance(result, str) or library == "sqlglot":
        sql = result if isinstance(result, str) else result.sql(dialect=engine)
        yield from _selected(sql, columns, engine)
    elif hasattr(result, "iloc") and hasattr(result, "columns"):
        for start in range(0, len(result), CHUNK_ROWS):
            yield {n: _values(s) for n, s in result.iloc[start : start + CHUNK_ROWS].items()}
    elif library in ("pyarrow", "polars") and hasattr(result, "slice"):
        for start in range(0, len(result), CHUNK_ROWS):
            piece = result.slice(start, CHUNK_ROWS)
            yield piece.to_pydict() if library == "pyarrow" else piece.to_dict(as_series=False)
    else:
        raise channel.Unusable(
            f"the model gave a {type(result).__name__}, not rows",
            "return or yield pandas, Polars or Arrow frames, or SQL; for no rows, `yield from ()`",
        )


def _values(series: Any) -> list[Any]:
    values: list[Any] = series.tolist()
    if series.hasnans:
        return [None if missing else value for value, missing in zip(values, series.isna())]
    return values


def _texts(values: list[Any], data_type: str, engine: str) -> list[str | None]:
    if set(map(type, values)) in ({int}, {str}):
        return list(map(str, values))
    is_integer = bool(INTEGER.match(data_type))
    return [None if v is None else _text(v, data_type, is_integer, engine) for v in values]


def _text(value: Any, data_type: str, is_integer: bool, engine: str) -> str:
    if isinstance(value, bool):
        return str(int(value)) if is_integer else str(value).lower()
    if isinstance(value, float):
        # One missing value makes pandas hold a column of whole numbers as floats.
        if is_integer and value.is_integer():
            return str(int(value))
        return repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN")
    if isinstance(value, datetime.datetime):
        if value.tzinfo and data_type.startswith(("time", "datetime")):
            value = value.astimezone(datetime.timezone.utc).replace(tzinfo=None)
        return str(value.date().isoformat() if data_type == "date" else value.isoformat(" "))
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f} seconds"
    if isinstance(value, decimal.Decimal):
        return str(int(value)) if is_integer and value == value.to_integral_value() else f"{value:f}"
    if isinstance(value, bytes):
        if engine == "duckdb":
            return "".join(f"\\x{byte:02x}" for byte in value)
        return f"\\x{value.hex()}" if engine == "postgres" else value.decode()
    if hasattr(value, "tolist"):
        return _text(value.tolist(), data_type, is_integer, engine)
    if isinstance(value, (list, tuple)) and engine == "postgres" and data_type.endswith("]"):
        return _postgres_array(value)
    if isinstance(value, (list, tuple, dict)):
        text = json.dumps(value, ensure_ascii=False, default=_nested)
        if engine == "duckdb" and _family(data_type) == "nested" and "json" not in data_type:
            return re.sub(r"\\(u....|.)", _duckdb_escape, text)
        return text
    return str(value)


def _duckdb_escape(escape: re.Match[str]) -> str:
    """Within a list, DuckDB takes what follows a backslash as it is."""
    return escape[0] if escape[1] in '"\\' else str(json.loads(f'"{escape[0]}"'))


def _nested(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _postgres_array(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return "{" + ",".join(map(_postgres_array, value)) + "}"
    return "NULL" if value is None else '"' + re.sub(r'(["\\])', r"\\\1", str(value)) + '"'
