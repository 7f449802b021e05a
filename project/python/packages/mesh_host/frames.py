"""Data frames to rows of text that a plain CAST reads, and query results to data frames."""

from __future__ import annotations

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
FRACTION = re.compile(r"(double|float|real|decimal|numeric)[^\[]*$")


def _reader(data_type: str) -> Callable[[Any], Any]:
    from sqlmesh.utils.date import to_date, to_datetime

    if INTEGER.match(data_type):
        return int
    if FRACTION.match(data_type):
        return float
    if data_type in ("bool", "boolean"):
        return lambda value: str(value).lower() in ("true", "t")
    if data_type == "date":
        return to_date
    if data_type.startswith("timestamp") and not data_type.endswith("]"):
        zoned = data_type.endswith(("with time zone", "stamptz"))
        return to_datetime if zoned else lambda value: to_datetime(value).replace(tzinfo=None)
    return lambda value: value


def fetch(sql: str) -> tuple[list[tuple[str, str]], list[tuple[Any, ...]]]:
    """The names and lower-case types of a query's columns, and its rows."""
    result = channel.ask("query", sql)
    columns = [(column["name"], column["data_type"].lower()) for column in result["columns"]]
    readers = [_reader(data_type) for _, data_type in columns]
    rows = [
        tuple(None if cell is None else read(cell) for read, cell in zip(readers, row))
        for row in result["rows"]
    ]
    return columns, rows


def fetch_frame(sql: str) -> Any:
    import pandas

    columns, rows = fetch(sql)
    frame = pandas.DataFrame.from_records(rows, columns=[name for name, _ in columns])
    for name, data_type in columns:
        if data_type == "date" or data_type.startswith("timestamp"):
            frame[name] = pandas.to_datetime(frame[name], errors="coerce")
        elif not rows and (INTEGER.match(data_type) or FRACTION.match(data_type)):
            frame[name] = frame[name].astype("int64" if INTEGER.match(data_type) else "float64")
    return frame


def send(result: Any, columns: list[dict[str, str]], engine: str) -> None:
    """Sends a model's rows, and waits until each chunk has been taken."""
    for chunk in _chunks(result, engine):
        given = {str(name).lower(): values for name, values in chunk.items()}
        missing = [column["name"] for column in columns if column["name"].lower() not in given]
        if missing:
            cause = f"the model's rows have no column `{missing[0]}`, only: {', '.join(given)}"
            raise channel.Unusable(cause, "return every column that `columns` declares")
        texts = [_texts(given[c["name"].lower()], c["data_type"].lower(), engine) for c in columns]
        channel.ask("rows", texts)


def _chunks(result: Any, engine: str) -> Iterator[dict[Any, list[Any]]]:
    library = type(result).__module__.split(".")[0]
    if isinstance(result, str) or library == "sqlglot":
        columns, rows = fetch(result if isinstance(result, str) else result.sql(dialect=engine))
        for start in range(0, len(rows), CHUNK_ROWS):
            part = zip(*rows[start : start + CHUNK_ROWS])
            yield {name: list(values) for (name, _), values in zip(columns, part)}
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
        utc = value.astimezone(datetime.timezone.utc).replace(tzinfo=None) if value.tzinfo else value
        return utc.date().isoformat() if data_type == "date" else utc.isoformat(" ")
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f} seconds"
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        if engine == "duckdb":
            return "".join(f"\\x{byte:02x}" for byte in value)
        return f"\\x{value.hex()}" if engine == "postgres" else value.decode()
    if hasattr(value, "tolist"):
        return _text(value.tolist(), data_type, is_integer, engine)
    if isinstance(value, (list, tuple)) and engine == "postgres" and data_type.endswith("]"):
        return _postgres_array(value)
    if isinstance(value, (list, tuple, dict)):
        return json.dumps(value, ensure_ascii=False, default=_nested)
    return str(value)


def _nested(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _postgres_array(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return "{" + ",".join(map(_postgres_array, value)) + "}"
    return "NULL" if value is None else '"' + re.sub(r'(["\\])', r"\\\1", str(value)) + '"'
