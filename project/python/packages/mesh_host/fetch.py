"""Query results, from the text that they arrive as to values and data frames."""

from __future__ import annotations

import base64
import decimal
import re
from collections.abc import Callable, Iterable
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


def _columns(sql: str) -> list[tuple[str, str, list[Any]]]:
    """Each column's name, its family, and its cells as they arrive."""
    result = channel.ask("query", sql)
    return [
        (column["name"], family_of(column["data_type"]), [row[at] for row in result["rows"]])
        for at, column in enumerate(result["columns"])
    ]


def values(name: str, family: str, cells: Iterable[Any]) -> list[Any]:
    read = _reader(name, family)
    return [None if cell is None else read(cell) for cell in cells]


def rows_of(sql: str) -> list[tuple[Any, ...]]:
    return list(zip(*(values(*column) for column in _columns(sql))))


def frame_of(sql: str) -> Any:
    import numpy
    import pandas

    def series(name: str, family: str, cells: list[Any]) -> Any:
        if family == "zoned":
            naive = [time and time.replace(tzinfo=None) for time in values(name, family, cells)]
            return series(name, "timestamp", naive).dt.tz_localize("UTC")
        if family in ("date", "timestamp"):
            # Nanoseconds, the default of pandas, end in the year 2262.
            return pandas.Series(numpy.array(cells, dtype="datetime64[us]"))
        if family in ("decimal", "float"):
            return pandas.Series(values(name, "float", cells), dtype="float64")
        dtype = None if cells else "int64" if family == "integer" else object
        return pandas.Series(values(name, family, cells), dtype=dtype)

    columns = _columns(sql)
    frame = pandas.DataFrame({at: series(*column) for at, column in enumerate(columns)})
    return frame.set_axis([name for name, _, _ in columns], axis="columns")
