"""A backfill on Spark, beside the same statements sent by Spark's own client."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from compared import by_day
from harness import SPARK_PORT, measure, project

AT_ONCE, DAYS = 4, 48


def replay(batches: list[list[str]]) -> float:
    """The first batch creates the table, and the last moves the view. One warm session sends all."""
    spark: Any = (
        import_module("pyspark.sql").SparkSession.builder.remote(f"sc://127.0.0.1:{SPARK_PORT}").create()
    )
    spark.sql("SHOW SCHEMAS").collect()

    def send(statements: list[str]) -> None:
        for statement in statements:
            spark.sql(statement).collect()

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
            steps = json.loads(own.run("logs", str(batch), "--json").output)[-1]["steps"]
            text = ";\n".join(step["sql"] for step in steps).replace(own.schema, f"{own.schema}_bare")
            batches.append([statement.split("\n-- or else\n")[-1] for statement in text.split(";\n")])
        own.write("batches.json", json.dumps(batches))
        replayed = measure([os.environ["MESH_SPARK_PYTHON"], __file__, "batches.json"], own.folder)
        bare = float(replayed.output.split()[-1])
        return f"{seconds:.1f} s, and the bare statements {bare:.1f} s"


def backfill() -> Iterator[tuple[str, str]]:
    # The first round only warms the JVM up, which would count against whichever goes first.
    beside_bare()
    yield f"Spark Parquet, {DAYS} batches", beside_bare()


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        print(replay(json.load(file)))
