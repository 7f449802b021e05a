"""Workloads that both tools run. Each yields its measurements, with the rows that they left."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator

from harness import Measured, Project, project

Results = Iterator[tuple[str, Measured, list[str]]]

IN_RANGE = "WHERE d BETWEEN @start_date AND @end_date"
AUDITS = "not_null(columns := (id)), unique_values(columns := (id))"


def by_day(start: str, more: str = "") -> str:
    return f"kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1{more}), start '{start}'"


def checksum(own: Project, *models: str) -> list[str]:
    return [
        row
        for model in models
        for row in own.sql(f"SELECT count(*), count(DISTINCT d), sum(id), sum(v) FROM $S.{model}")
    ]


def source(own: Project, start: str, days: int, rows_a_day: int) -> None:
    own.sql("CREATE SCHEMA raw")
    own.sql(
        "CREATE TABLE raw.events AS "
        f"SELECT n::INT AS id, DATE '{start}' + (n % {days})::INT AS d, (n % 97)::INT AS v "
        f"FROM generate_series(0, {days * rows_a_day - 1}) AS numbers(n) ORDER BY d"
    )
    if own.engine == "postgres":
        own.sql("CREATE INDEX ON raw.events (d)")
        own.sql("ANALYZE raw.events")


def chained_orders(own: Project) -> list[str]:
    """Gives the arguments that make 48 batches due."""
    properties = f"{by_day('1995-01-01')}, audits ({AUDITS})"
    orders = "SELECT orderkey AS id, orderdate AS d, custkey + @execution_hour AS v FROM tpch.tiny.orders"
    own.model("orders", properties, f"{orders} WHERE orderdate BETWEEN @start_date AND @end_date")
    own.model("doubled", properties, f"SELECT id, d, v * 2 AS v FROM $S.orders {IN_RANGE}")
    return ["--execution-time", "1995-01-25"]


def trino(tool: str) -> Results:
    with project(tool, "trino", 4) as own, own.grpc_workers(2):
        now = chained_orders(own)
        planned, first = own.plan(*now), checksum(own, "orders", "doubled")
        yield "Trino Iceberg: first backfill, 48 batches", planned, first
        later = ["--execution-time", "1995-01-25 05:00"]
        restated = own.plan(
            "--restate-model", "$S.orders", "--start", "1995-01-01", "--end", "1995-01-24", *later
        )
        second = checksum(own, "orders", "doubled")
        assert not set(first) & set(second), "the restatement changed nothing"
        yield "Trino Iceberg: the same, restated", restated, second


def postgres(tool: str) -> Results:
    with project(tool, "postgres", 4) as own, own.grpc_workers(2):
        source(own, "2023-01-01", 365, 20)
        models = [f"m{n}" for n in range(8)]
        for n, name in enumerate(models):
            own.model(name, by_day("2023-01-01"), f"SELECT id, d, v + {n} AS v FROM raw.events {IN_RANGE}")
        yield (
            "Postgres: 8 models x 365 batches",
            own.plan("--execution-time", "2024-01-01"),
            checksum(own, *models),
        )


def keyed(tool: str) -> Results:
    """Batches that build on each other, and so never share a convoy. Half of a day's keys are new."""
    with project(tool, "postgres", 4) as own, own.grpc_workers(2):
        source(own, "2023-01-01", 100, 20)
        models = [f"m{n}" for n in range(8)]
        kind = "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id, batch_size 1), start '2023-01-01'"
        key = "id / 100 + id % 100 * 10"
        for n, name in enumerate(models):
            own.model(name, kind, f"SELECT {key} AS id, d, v + {n} AS v FROM raw.events {IN_RANGE}")
        planned = own.plan("--execution-time", "2023-04-11")
        latest = f"SELECT DISTINCT ON (1) {key} AS id, d, v FROM raw.events ORDER BY 1, d DESC"
        for n, name in enumerate(models):
            found = own.sql(f"SELECT id, d, v - {n} FROM $S.{name} ORDER BY id")
            assert found == own.sql(latest), f"{name} does not hold each key's latest row"
        yield "Postgres: 8 unique-key models x 100 batches", planned, checksum(own, *models)


def duckdb(tool: str) -> Results:
    with project(tool, "duckdb", 1) as own:
        source(own, "2015-01-01", 3287, 20)
        audits = f"audits ({AUDITS}, accepted_range(column := v, min_v := 0))"
        own.model("m", f"{by_day('2015-01-01')}, {audits}", f"SELECT id, d, v FROM raw.events {IN_RANGE}")
        yield (
            "DuckDB: 3,287 batches, 3 audits each",
            own.plan("--execution-time", "2024-01-01"),
            checksum(own, "m"),
        )


def chain(tool: str) -> Results:
    with project(tool, "postgres", 16) as own, own.grpc_workers(2):
        source(own, "2023-01-01", 31, 20)
        for n in range(5):
            seconds = (
                f"CASE WHEN (EXTRACT(DAY FROM @start_date)::INT + {3 * n}) % 8 = 0 THEN 1.2 ELSE 0.2 END"
            )
            parent = f"$S.m{n - 1}" if n else "raw.events"
            sleep = f"(SELECT pg_sleep({seconds})::TEXT) = ''"
            query = f"SELECT id, d, v + 1 AS v FROM {parent} {IN_RANGE} AND {sleep}"
            own.model(f"m{n}", by_day("2023-01-01", ", batch_concurrency 3"), query)
        yield (
            "A chain of 5 models x 31 slow batches",
            own.plan("--execution-time", "2023-02-01"),
            checksum(own, "m4"),
        )


def write_models(own: Project, count: int) -> None:
    """Layers of fifty models. Each joins two of the layer before, and computes twelve columns."""
    computed = ", ".join(f"(l.v * {n + 1} + r.v) % 1000 AS c{n}" for n in range(11))
    for n in range(count):
        left, right = (
            (f"$S.m{n - 50}", f"$S.m{n // 50 * 50 - 50 + (n + 7) % 50}") if n >= 50 else ("raw.events",) * 2
        )
        joined = f"{left} AS l JOIN {right} AS r ON l.id = r.id AND l.d = r.d"
        query = f"SELECT l.id, l.d, (l.v + r.v) % 1000 AS v, {computed}\nFROM {joined}"
        properties = "kind INCREMENTAL_BY_TIME_RANGE (time_column d), start '2023-01-01'"
        own.model(f"m{n}", properties, f"{query}\nWHERE l.d BETWEEN @start_date AND @end_date")


def models(tool: str) -> Results:
    with project(tool, "postgres", 4) as own:
        source(own, "2023-01-01", 2, 5)
        write_models(own, 1000)
        now = ["--execution-time", "2023-01-03"]
        yield "1,000 models: first deploy", own.plan(*now), checksum(own, "m0", "m500", "m999")
        file = "models/m900.sql"
        own.write(file, (own.folder / file).read_text().replace("(l.v + r.v)", "(l.v + r.v + 1)"))
        shutil.rmtree(own.folder / ".cache", ignore_errors=True)
        edited = own.plan("dev", *now)
        yield (
            "1,000 models: cold `plan dev` after one edit",
            edited,
            own.sql("SELECT count(*), sum(v) FROM $S__dev.m950"),
        )
        ticks = sorted(
            (own.run("run", "--end", "2023-01-02") for _ in range(3)), key=lambda tick: tick.seconds
        )
        yield "1,000 models: `run` with nothing due", ticks[1], checksum(own, "m999")


WORKLOADS: dict[str, Callable[[str], Results]] = {
    "trino": trino,
    "postgres": postgres,
    "keyed": keyed,
    "duckdb": duckdb,
    "chain": chain,
    "models": models,
}
