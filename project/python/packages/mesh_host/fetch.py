"""Query results, from the text that they arrive as to values and data frames."""

from __future__ import annotations

import base64
import decimal
import re
from collections.abc import Callable
from typing import Any

from mesh_host import channel

# The first that matches a type's name is its family. Any other type is text.
FAMILIES = {
    "nested": r"nested|array|map|row|struct|.*\]$",
    "integer": r"u?(tiny|small|big|huge)?int(eger|\d*)$|long$",
    "decimal": "decimal|numeric",
    "float": "double|float|real",
    "boolean": "bool(ean)?$",
    "date": "date$",
    "zoned": "timestamp(tz|.*with time zone)$",
    "timestamp": "timestamp",
    "hex": "(blob|binary|bytea)$",
    "base64": "varbinary$",
}


def family_of(data_type: str) -> str:
    return next((name for name, pattern in FAMILIES.items() if re.match(pattern, data_type.lower())), "text")


def reader(name: str, family: str) -> Callable[[Any], Any]:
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


def rows_of(sql: str) -> tuple[list[tuple[str, str]], list[tuple[Any, ...]]]:
    """The names and families of a query's columns, and its rows."""
    result = channel.ask("query", sql)
    columns = [(column["name"], family_of(column["data_type"])) for column in result["columns"]]
    readers = [reader(name, family) for name, family in columns]
    rows = [
        tuple(None if cell is None else read(cell) for read, cell in zip(readers, row))
        for row in result["rows"]
    ]
    return columns, rows


def frame_of(sql: str) -> Any:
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

    columns, rows = rows_of(sql)
    frame = pandas.DataFrame(
        {at: series([row[at] for row in rows], family) for at, (_, family) in enumerate(columns)}
    )
    return frame.set_axis([name for name, _ in columns], axis="columns")
