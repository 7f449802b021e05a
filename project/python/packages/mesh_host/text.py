"""A column's values as text that a plain CAST reads."""

from __future__ import annotations

import datetime
import decimal
import json
import math
import re
from typing import Any

from mesh_host.fetch import family_of


def column(values: Any, data_type: str, engine: str) -> list[str | None]:
    """`values` is a list or a pandas series. The common types are written a column at a time."""
    if isinstance(values, list):
        return _texts(values, data_type, engine)
    missing = values.isna().to_numpy()
    present = values[~missing] if missing.any() else values
    family = family_of(data_type)
    if str(present.dtype).startswith("datetime64") and family in ("date", "timestamp", "zoned"):
        texts = _times(present, family)
    else:
        texts = _texts(present.tolist(), data_type, engine)
    if present is values:
        return texts
    rest = iter(texts)
    return [None if is_missing else next(rest) for is_missing in missing.tolist()]


def _times(series: Any, family: str) -> list[Any]:
    import numpy

    if getattr(series.dtype, "tz", None):
        series = series.dt.tz_localize(None) if family == "date" else series.dt.tz_convert(None)
    times = numpy.datetime_as_string(
        series.to_numpy().astype("datetime64[D]" if family == "date" else "datetime64[us]")
    )
    return [time.replace("T", " ") for time in times.tolist()]


def _texts(values: list[Any], data_type: str, engine: str) -> list[str | None]:
    types, is_integer = set(map(type, values)), family_of(data_type) == "integer"
    if types <= {int, str} or (types == {float} and not is_integer and math.isfinite(sum(values))):
        return list(map(str, values))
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
        if engine == "duckdb" and family_of(data_type) == "nested" and "json" not in data_type:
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
