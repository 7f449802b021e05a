"""Every command and every view of the page, on projects of several shapes, each in two sizes.

`resolve` and the page's retry are left out, since they need a fault.
"""

from __future__ import annotations

import json
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from harness import ENVIRONMENT, Project, postgres, project

Times = Iterator[tuple[str, float]]

START = datetime(2023, 1, 1, tzinfo=timezone.utc)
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


def dbt(own: Project, count: int) -> None:
    (own.folder / "config.yaml").unlink()
    target = postgres(own.schema) | {"schema": own.schema, "threads": 4}
    target["dbname"] = target.pop("database")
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
    "dbt": Shape(dbt, "models", 50),
    "Python macros": Shape(macros, "models", 50),
    "Python": Shape(python_rows, "rows", 50_000),
    "Python, hourly": Shape(python_hourly, "hours", 24),
    "seed": Shape(seed, "rows", 50_000),
}


@contextmanager
def page(own: Project) -> Iterator[Callable[..., float]]:
    """Gives a function that times one request to `mesh ui`."""
    command = own.command("ui", "--port", "0")
    quiet = ENVIRONMENT | {"MESH_LOG": "error"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, cwd=own.folder, env=quiet, stdout=subprocess.PIPE, text=True) as ui:
        assert ui.stdout is not None
        address = ui.stdout.readline().split()[-1]

        def request(path: str, body: object = None) -> float:
            data = json.dumps(body).encode() if body else None
            url = f"{address}/{path.replace('$S', own.schema)}"
            started = time.perf_counter()
            with direct.open(
                urllib.request.Request(url, data, {"content-type": "application/json"})
            ) as answer:
                answer.read()
            return time.perf_counter() - started

        try:
            yield request
        finally:
            ui.kill()


def views(own: Project, last: str, batch: str) -> Times:
    start = int(START.timestamp() * 1000)
    chosen = {"env": "prod", "model": f"{own.schema}.m0", "start": start, "end": start + 86_400_000}
    with page(own) as request:
        yield "Page: graph", request("api/graph?env=prod")
        yield "Page: graph of the files", request("api/graph")
        yield "Page: model", request(f"api/model?env=prod&model={last}")
        yield "Page: lineage", request("api/lineage?env=prod&model=$S.m0&column=v")
        yield "Page: diff", request("api/diff?env=dev&model=$S.m0")
        yield "Page: board", request("api/board?env=prod")
        yield "Page: batch, batches", request(f"api/batch?id={batch}") + request("api/batches?model=$S.m0")
        yield "Page: restatement preview", request("api/restate/preview", chosen)
        rest = ["", "api/summary", "api/jobs", "api/workers", "api/environments"]
        yield "Page: the other five, together", sum(map(request, rest))

        def open_job() -> dict[str, int]:
            return {"job": json.loads(own.run("jobs", "--json").output)["jobs"][0]["id"]}

        # With its model paused, a restatement stays open.
        own.run("pause", "$S.m0")
        yield "Page: restate", request("api/restate", chosen)
        job = open_job()
        yield (
            "Page: pause, resume, cancel",
            sum(request(f"api/{act}", job) for act in ("pause", "resume", "cancel")),
        )
        request("api/restate", chosen)
        yield "`cancel`", own.run("cancel", str(open_job()["job"])).seconds


def commands(own: Project, hours: int) -> Times:
    def at(hours: int) -> str:
        return f"--execution-time {START + timedelta(hours=hours):%Y-%m-%dT%H:%M}"

    def timed(title: str, *lines: str) -> tuple[str, float]:
        return title, sum(own.run(*line.split()).seconds for line in lines)

    last = f"$S.m{len(list(own.folder.glob('models/m*.sql'))) - 1}"
    now, later = at(hours), at(hours + 24)
    yield timed("`plan`, only shown", f"plan {now}")
    yield timed("`plan --explain`", f"plan --explain {now}")
    yield timed("`apply`", "apply")
    yield timed("`plan`, no change", f"plan {now}")
    yield timed("`run`, nothing due", f"run {now}")
    yield timed("`run`, a day due", f"run {later}")
    yield timed("`status`", f"status {later}")
    yield timed("`check_intervals`", f"check_intervals {later}")
    yield timed("`render`", f"render {last}")
    yield timed("`evaluate`", f"evaluate {last} --start 2023-01-01 --end 2023-01-01")
    yield timed("`audit`", f"audit {later}")
    yield timed("`lineage`, up and down", f"lineage {last}", "lineage $S.m0 v --downstream")
    yield timed("`dag`", "dag graph.html")
    yield timed("`create_external_models`", "create_external_models")
    (own.folder / "external_models.yaml").unlink(missing_ok=True)
    yield timed("Restating a day", f"run --model $S.m0 --start 2023-01-01 --end 2023-01-01 {later}")

    if not (own.folder / "dbt_project.yml").exists():
        root = (own.folder / "models/m0.sql").read_text().split("FROM ")[1].split()[0]
        query = ["--query", root, f"SELECT * FROM {root} LIMIT 5"]
        yield "`create_test`", own.run("create_test", "$S.m0", *query).seconds
        yield timed("`test`", "test")
        yield timed("`format`", "format")
    file = own.folder / "models/m0.sql"
    file.write_text(file.read_text().replace(BEFORE, AFTER))
    yield timed("`diff`, first model edited", "diff")
    yield timed("`plan dev`, applied", f"plan dev --auto-apply --skip-tests {later}")
    yield timed("`table_diff`", "table_diff prod:dev $S.m0 --on id")

    batch = str(json.loads(own.run("batches", "--json").output)[0]["id"])
    yield from views(own, last, batch)
    yield timed("`batches`, `logs`, `jobs`", "batches", f"logs {batch}", "jobs")
    yield timed("`pause`, `resume`, `retry`", "pause $S.m0", "resume $S.m0", "retry")
    yield "`fetchdf`", own.run("fetchdf", "--csv", f"SELECT * FROM {last}").seconds
    yield timed("`init`, `completions`", "init duckdb new", "completions bash")
    started = time.perf_counter()
    with own.grpc_workers(1):
        yield "`worker`, until it listens", time.perf_counter() - started
    yield timed("`environments`, `metrics`", "environments", "metrics")
    yield timed("`info`, `migrate`, `workers`", "info", "migrate", "workers")
    yield timed("`state export`", "state export -o state.json")
    yield timed("`state import`", "state import -i state.json --no-confirm")
    yield timed("`plan`, promoting dev", f"plan --auto-apply --skip-tests {later}")
    yield timed("`invalidate`, `janitor`", "invalidate dev", "janitor --ignore-ttl")


def times(shape: Shape, size: int) -> dict[str, float]:
    hours = size if shape.counted == "hours" else 48
    with project("mesh", "postgres", 4) as own:
        own.sql("CREATE SCHEMA raw")
        own.sql(
            "CREATE TABLE raw.events AS SELECT n AS id, TIMESTAMP '2023-01-01' + n * INTERVAL '1 hour' AS d, "
            f"n % 97 AS v FROM generate_series(0, {hours + 23}) AS n"
        )
        shape.write(own, size)
        return dict(commands(own, hours))


def breadth() -> Iterator[tuple[str, str]]:
    """Each cell has the milliseconds for the small project, and for one ten times its size."""
    found = [[times(shape, size) for size in (shape.small, 10 * shape.small)] for shape in SHAPES.values()]
    headings = (f"{name}: {s.small:,} / {10 * s.small:,} {s.counted}" for name, s in SHAPES.items())
    yield "Milliseconds", " | ".join(headings)
    yield "---", " | ".join(["---"] * len(SHAPES))
    for title in found[0][0]:
        cells = (" / ".join(f"{of[title] * 1000:.0f}" for of in both if title in of) for both in found)
        yield title, " | ".join(cells)
