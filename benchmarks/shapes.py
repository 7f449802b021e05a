"""Projects of several shapes, each of which can be written in any size. They read `raw.events`."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import Project, postgres

KEYED = "grain id, audits (not_null(columns := (id)))"
BY_TIME = f"kind INCREMENTAL_BY_TIME_RANGE (time_column d{{}}), start '2023-01-01', {KEYED}"
IN_RANGE = "WHERE d BETWEEN @start_dt AND @end_dt"
# The one place in each project that the edit changes.
BEFORE, AFTER = "v + 1000", "v + 1001"

ROWS = """import numpy as np
import pandas as pd
from sqlmesh import model


@model("$S.rows", kind="FULL", columns={"id": "bigint", "d": "timestamp", "v": "double", "name": "text"})
def execute(context, **kwargs):
    ids = np.arange($COUNT)
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(ids % 86400, unit="s")
    return pd.DataFrame({"id": ids, "d": times, "v": ids / 7, "name": ids.astype(str)})
"""
HOURS = """import pandas as pd
from sqlmesh import model
from sqlmesh.core.model.kind import IncrementalByTimeRangeKind

KIND = IncrementalByTimeRangeKind(time_column="d", batch_size=1)
COLUMNS = {"id": "int", "d": "timestamp", "v": "int"}


@model("$S.rows", kind=KIND, cron="@hourly", start="2023-01-01", columns=COLUMNS)
def execute(context, start, **kwargs):
    return pd.DataFrame({"id": [start.timestamp() // 3600 % 100_000], "d": [start], "v": [1]})
"""
MACRO = """from sqlmesh import macro


@macro()
def plus(evaluator, column: str, amount: int):
    return f"{column} + {amount}"
"""


def child(own: Project, n: int, parent: str, value: str = "v + 1", properties: str = "") -> None:
    query = f"SELECT id, d, {value} AS v FROM {parent} {IN_RANGE}"
    own.model(f"m{n}", properties or BY_TIME.format(""), query)


def sample(own: Project) -> None:
    own.model("m0", f"kind FULL, {KEYED}", f"SELECT id, d, {BEFORE} AS v FROM $S.rows WHERE id % 1000 < 10")


def hourly(own: Project, hours: int) -> None:
    properties = BY_TIME.format(", batch_size 1") + ", cron '@hourly'"
    child(own, 0, "raw.events", BEFORE, properties)
    child(own, 1, "$S.m0", properties=properties)


def columns(own: Project, count: int) -> None:
    for n in range(5):
        parent = f"$S.m{n - 1}" if n else "raw.events"
        more = ", ".join(f"{f'c{c}' if n else 'v'} + {c} AS c{c}" for c in range(count))
        value = "v" if n else BEFORE
        own.model(f"m{n}", BY_TIME.format(""), f"SELECT id, d, {value} AS v, {more} FROM {parent} {IN_RANGE}")


def children(own: Project, count: int) -> None:
    child(own, 0, "raw.events", BEFORE)
    for n in range(1, count):
        child(own, n, "$S.m0")


def deep(own: Project, count: int) -> None:
    child(own, 0, "raw.events", BEFORE)
    for n in range(1, count):
        child(own, n, f"$S.m{n - 1}")


def keyed(own: Project, count: int) -> None:
    kinds = (
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key id)",
        "INCREMENTAL_BY_PARTITION, partitioned_by d",
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns (v))",
    )
    for n in range(count):
        parent, value = (f"$S.m{(n - 1) // 3}", "v + 1") if n else ("raw.events", BEFORE)
        child(own, n, parent, value, f"kind {kinds[n % 3]}, start '2023-01-01', {KEYED}")


def dbt(own: Project, count: int) -> None:
    (own.folder / "config.yaml").unlink()
    target: dict[str, Any] = {"type": "duckdb", "path": "warehouse.db"}
    if own.engine == "postgres":
        target = postgres(own.schema)
        target["dbname"] = target.pop("database")
    target |= {"schema": own.schema, "threads": 4}
    own.write("dbt_project.yml", "name: big\nprofile: big\n")
    own.write("profiles.yml", json.dumps({"big": {"target": "main", "outputs": {"main": target}}}))
    own.write("sqlmesh.yaml", "model_defaults: {start: '2023-01-01'}\n")
    own.write("macros/plus.sql", "{% macro plus(column) %}{{ column }} + 1{% endmacro %}\n")
    tests = [{"name": "id", "data_tests": ["unique", "not_null"]}]
    schema = {"models": [{"name": f"m{n}", "columns": tests} for n in range(count)]}
    own.write(
        "models/schema.yml",
        json.dumps(schema | {"sources": [{"name": "raw", "tables": [{"name": "events"}]}]}),
    )
    for n in range(count):
        config = f"config(materialized='{['table', 'view', 'incremental'][n % 3]}', unique_key='id')"
        parent, value = (
            (f"ref('m{(n - 1) // 3}')", "{{ plus('v') }}") if n else ("source('raw', 'events')", BEFORE)
        )
        own.write(
            f"models/m{n}.sql", f"{{{{ {config} }}}}\nselect id, d, {value} as v from {{{{ {parent} }}}}\n"
        )


def macros(own: Project, count: int) -> None:
    own.write("macros/plus.py", MACRO)
    child(own, 0, "raw.events", BEFORE)
    for n in range(1, count):
        child(own, n, f"$S.m{(n - 1) // 3}", f"@plus(v, {n})")


def python_rows(own: Project, rows: int) -> None:
    own.write("models/rows.py", ROWS.replace("$COUNT", str(rows)))
    sample(own)


def python_hourly(own: Project, _hours: int) -> None:
    own.write("models/rows.py", HOURS)
    sample(own)


def seed(own: Project, rows: int) -> None:
    lines = (f"{n},2023-01-01 00:00:00,{n % 97},name {n}\n" for n in range(rows))
    own.write("seeds/rows.csv", "id,d,v,name\n" + "".join(lines))
    own.write("models/rows.sql", "MODEL (name $S.rows, kind SEED (path '../seeds/rows.csv'));\n")
    sample(own)


@dataclass(frozen=True)
class Shape:
    """Its models are `m0` and those that read it, which all have the columns `id`, `d` and `v`."""

    write: Callable[[Project, int], None]
    counted: str
    small: int


SHAPES = {
    "hourly": Shape(hourly, "hours", 100),
    "columns": Shape(columns, "columns", 50),
    "children": Shape(children, "models", 50),
    "deep": Shape(deep, "models", 50),
    "keyed": Shape(keyed, "models", 3),
    "dbt": Shape(dbt, "models", 50),
    "Python macros": Shape(macros, "models", 50),
    "Python": Shape(python_rows, "rows", 50_000),
    "Python, hourly": Shape(python_hourly, "hours", 24),
    "seed": Shape(seed, "rows", 50_000),
}
