"""Backfills on Spark and Trino, beside their own statements sent by the engine's own client."""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from compared import by_day, chained_orders
from harness import SPARK_PORT, TRINO_PORT, Project, measure, project

AT_ONCE, DAYS = 4, 48


def statements(own: Project, batch: int) -> list[tuple[str, str]]:
    """What a batch sent, each with its step's label, for a schema of its own."""
    steps = json.loads(own.run("logs", str(batch), "--json").output)[-1]["steps"]
    return [
        (step["label"], sql.split("\n-- or else\n")[-1].replace(own.schema, f"{own.schema}_bare"))
        for step in steps
        for sql in step["sql"].split(";\n")
    ]


def replay(batches: list[list[str]]) -> float:
    """The first batch creates the table, and the last moves the view. One warm session sends all."""
    session: Any = (
        import_module("pyspark.sql").SparkSession.builder.remote(f"sc://127.0.0.1:{SPARK_PORT}").create()
    )
    session.sql("SHOW SCHEMAS").collect()

    def send(statements: list[str]) -> None:
        for statement in statements:
            session.sql(statement).collect()

    started = time.perf_counter()
    send(batches[0])
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(send, batches[1:-1]))
    send(batches[-1])
    return time.perf_counter() - started


def beside_bare() -> str:
    with project("mesh", "spark", AT_ONCE) as own:
        rows = "SELECT id, date_add(DATE '2023-01-01', CAST(id % 365 AS INT)) AS d FROM range(365000)"
        own.model(
            "m", by_day("2023-01-01"), f"SELECT * FROM ({rows}) WHERE d BETWEEN @start_date AND @end_date"
        )
        seconds = own.plan("--execution-time", "2023-02-18").seconds
        assert own.sql("SELECT count(*) FROM $S.m") == [str(DAYS * 1000)]
        batches = []
        for batch in range(1, DAYS + 3):
            batches.append([sql for _, sql in statements(own, batch)])
        own.write("batches.json", json.dumps(batches))
        replayed = measure([os.environ["MESH_SPARK_PYTHON"], __file__, "batches.json"], own.folder)
        bare = float(replayed.output.split()[-1])
        return f"{seconds:.1f} s, and the bare statements {bare:.1f} s"


def spark() -> Iterator[tuple[str, str]]:
    # The first round only warms the JVM up, which would count against whichever goes first.
    beside_bare()
    yield f"Spark Parquet, {DAYS} batches", beside_bare()


def insert_all(creates: list[str], tables: list[list[str]]) -> float:
    """The time of the INSERTs alone, a table after its parent."""
    client: Any = import_module("trino.dbapi")

    def send(sql: str) -> None:
        while True:
            try:
                client.connect("127.0.0.1", TRINO_PORT, "mesh", catalog="iceberg").cursor().execute(
                    sql
                ).fetchall()
                return
            except client.Error as error:
                if "CONCURRENT_MODIFICATION" not in str(error) and "COMMIT_ERROR" not in str(error):
                    raise

    for sql in creates:
        send(sql)
    started = time.perf_counter()
    for table in tables:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(send, table))
    return time.perf_counter() - started


def inserts() -> Iterator[tuple[str, str]]:
    ours: list[float] = []
    bare: list[float] = []
    while len(bare) < 5:
        assert len(ours) < 20, "no run sent its 48 INSERTs"
        with project("mesh", "trino", AT_ONCE) as own:
            ours.append(own.plan(*chained_orders(own)).seconds)
            sent = [one for batch in range(1, DAYS + 3) for one in statements(own, batch)]
            writes = [sql for _, sql in sent if sql.startswith("INSERT")]
            tables = [
                [sql for sql in writes if model in sql.splitlines()[0]] for model in ("__orders", "__doubled")
            ]
            # A batch that is tried again after a commit conflict is staged instead.
            if sum(map(len, tables)) == DAYS:
                bare.append(insert_all([sql for label, sql in sent if label == "create"], tables))
    yield (
        f"Trino Iceberg: first backfill, {DAYS} batches",
        f"{statistics.median(ours):.1f} s, and its INSERTs alone {statistics.median(bare):.1f} s",
    )


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        print(replay(json.load(file)))
