"""Every command and every request of the page, on projects of several shapes, each in two sizes."""

from __future__ import annotations

import json
import re
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone

from harness import ENVIRONMENT, Project, project
from server import serve
from shapes import AFTER, BEFORE, SHAPES, Shape

Times = Iterator[tuple[str, float]]

START = datetime(2023, 1, 1, tzinfo=timezone.utc)


def at(hours: int) -> str:
    return f"--execution-time {START + timedelta(hours=hours):%Y-%m-%dT%H:%M}"


def timed(own: Project, line: str, title: str = "") -> tuple[str, float]:
    """A title starts with its command, which is also the default."""
    return title or f"`{line.split()[0]}`", own.run(*line.split()).seconds


def is_dbt(own: Project) -> bool:
    return (own.folder / "dbt_project.yml").exists()


def deploying(own: Project, now: str, later: str) -> Times:
    yield timed(own, f"plan {now}", "`plan`, only shown")
    yield timed(own, f"plan --explain {now}", "`plan --explain`")
    yield timed(own, "apply")
    yield timed(own, f"plan {now}", "`plan`, no change")
    yield timed(own, f"run {now}", "`run`, nothing due")
    yield timed(own, f"run {later}", "`run`, a day due")
    yield timed(
        own, f"run --model $S.m0 --start 2023-01-01 --end 2023-01-01 {later}", "`run`, restating a day"
    )


def developing(own: Project, last: str, later: str) -> Times:
    yield timed(own, f"render {last}")
    yield timed(own, f"evaluate {last} --start 2023-01-01 --end 2023-01-01")
    yield timed(own, f"audit {later}")
    yield timed(own, f"lineage {last}")
    yield timed(own, "lineage $S.m0 v --downstream", "`lineage --downstream`")
    yield timed(own, "dag graph.html")
    yield timed(own, "create_external_models")
    (own.folder / "external_models.yaml").unlink(missing_ok=True)
    file = own.folder / "models/m0.sql"
    if not is_dbt(own):
        root = file.read_text().split("FROM ")[1].split()[0]
        query = ["--query", root, f"SELECT * FROM {root} LIMIT 5"]
        yield "`create_test`", own.run("create_test", "$S.m0", *query).seconds
        yield timed(own, "test")
        yield timed(own, "format")
    file.write_text(file.read_text().replace(BEFORE, AFTER))
    yield timed(own, "diff", "`diff`, first model edited")
    yield timed(own, f"plan dev --auto-apply --skip-tests {later}", "`plan dev`, applied")
    yield timed(own, "table_diff prod:dev $S.m0 --on id")
    yield "`fetchdf`", own.run("fetchdf", "--csv", f"SELECT * FROM {last}").seconds
    yield timed(own, "init duckdb new")
    yield timed(own, "completions bash")


def watching(own: Project, batch: int, later: str) -> Times:
    for line in (f"status {later}", f"check_intervals {later}", "batches", f"logs {batch}", "jobs"):
        yield timed(own, line)
    for line in ("environments", "info", "migrate", "metrics"):
        yield timed(own, line)
    with serve(own, "metrics", "--listen", "127.0.0.1:0") as metrics:
        yield "`metrics --listen`, a scrape", metrics.seconds("metrics")
    started = time.perf_counter()
    with own.grpc_workers(1):
        yield "`worker`, until it listens", time.perf_counter() - started
        yield timed(own, "workers")


def page(own: Project, last: str, batch: int) -> Times:
    first, start = f"{own.schema}.m0", int(START.timestamp() * 1000)
    chosen = {"env": "prod", "model": first, "start": start, "end": start + 86_400_000}
    with serve(own, "ui", "--port", "0") as ui:
        yield "`ui`, until it listens", ui.started_in
        yield "Page: graph", ui.seconds("api/graph?env=prod")
        yield "Page: graph of the files", ui.seconds("api/graph")
        for request in (
            f"model?env=prod&model={last}",
            f"lineage?env=prod&model={first}&column=v",
            f"diff?env=dev&model={first}",
            "board?env=prod",
            f"batch?id={batch}",
            f"batches?model={first}",
            *("summary", "jobs", "workers", "environments"),
        ):
            yield f"Page: {request.split('?')[0]}", ui.seconds(f"api/{request}")
        yield "Page: index", ui.seconds("")
        yield "Page: healthz", ui.seconds("healthz")
        yield "Page: restatement preview", ui.seconds("api/restate/preview", chosen)

        def open_job() -> int:
            return int(json.loads(own.run("jobs", "--json").output)["jobs"][0]["id"])

        # With its model paused, a restatement stays open.
        yield timed(own, "pause $S.m0")
        yield "Page: restate", ui.seconds("api/restate", chosen)
        job = {"job": open_job()}
        for action in ("pause", "resume", "cancel"):
            yield f"Page: {action}", ui.seconds(f"api/{action}", job)
        ui.read("api/restate", chosen)
        yield timed(own, f"jobs {open_job()} --max-concurrency 2", "`jobs --max-concurrency`")
        yield timed(own, f"cancel {open_job()}")
    yield timed(own, "resume $S.m0")


def failed_batch(own: Project, hours: int) -> int:
    command = own.command("run", "--select-model", "$S.log", *at(hours).split())
    ended = subprocess.run(command, cwd=own.folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert ended.returncode == 1, ended.stderr
    (batch,) = json.loads(own.run("batches", "--failed", "--json").output)
    return int(batch["id"])


def recovering(own: Project, hours: int) -> Times:
    """Adds a model that appends a row a day. A bad value fails it, and a restored backup unsettles it."""
    query = "SELECT CAST(v AS INT) AS v FROM raw.fault"
    own.sql("CREATE TABLE raw.fault AS SELECT CAST('1' AS TEXT) AS v")
    if is_dbt(own):
        own.write("models/log.sql", f"{{{{ config(materialized='incremental') }}}}\n{query}\n")
    else:
        own.model("log", "kind INCREMENTAL_UNMANAGED, start '2023-01-01'", query)
    plan = f"plan --auto-apply --skip-tests {at(hours)}"
    yield timed(own, plan, "`plan`, adding a model")

    def fault(days: int) -> int:
        own.sql("UPDATE raw.fault SET v = 'n/a'")
        batch = failed_batch(own, hours + 24 * days)
        own.sql("UPDATE raw.fault SET v = '1'")
        return batch

    yield timed(own, f"retry {fault(1)}")
    batch = fault(2)
    with serve(own, "ui", "--port", "0") as ui:
        yield "Page: retry", ui.seconds("api/retry", {"batch": batch})
        while (summary := json.loads(ui.read("api/summary")))["jobs"]:
            assert not summary["notices"], summary
            time.sleep(0.01)

    yield timed(own, "state export -o state.json", "`state export`")
    yield timed(own, "state import -i state.json --no-confirm", "`state import`")
    yield timed(own, plan, "`plan`, after an import")
    yield timed(own, f"resolve {failed_batch(own, hours + 72)} --not-committed")
    assert own.sql("SELECT count(*) FROM $S.log") == ["4"]


def commands(own: Project, hours: int) -> Times:
    last = f"{own.schema}.m{len(list(own.folder.glob('models/m*.sql'))) - 1}"
    later = at(hours + 24)
    yield from deploying(own, at(hours), later)
    yield from developing(own, last, later)
    batch = json.loads(own.run("batches", "--json").output)[0]["id"]
    yield from watching(own, batch, later)
    yield from page(own, last, batch)
    yield timed(own, f"plan --auto-apply --skip-tests {later}", "`plan`, promoting dev")
    yield timed(own, "invalidate dev")
    yield timed(own, "janitor --ignore-ttl")
    yield from recovering(own, hours + 24)


def untimed(own: Project, titles: list[str]) -> set[str]:
    """The commands of `mesh --help` that no title names."""
    listed = own.run("--help").output.split("Commands:\n")[1].split("\n\n")[0]
    names = set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help"}
    return names - set(re.findall(r"^`(\w+)", "\n".join(titles), re.MULTILINE))


def times(engine: str, shape: Shape, size: int) -> dict[str, float]:
    hours = size if shape.counted == "hours" else 48
    with project("mesh", engine, 4) as own:
        own.sql("CREATE SCHEMA raw")
        own.sql(
            "CREATE TABLE raw.events AS SELECT n AS id, TIMESTAMP '2023-01-01' + n * INTERVAL '1 hour' AS d, "
            f"n % 97 AS v FROM generate_series(0, {hours + 23}) AS series (n)"
        )
        shape.write(own, size)
        found = dict(commands(own, hours))
        assert is_dbt(own) or not (missing := untimed(own, list(found))), f"not timed: {missing}"
        return found


def breadth() -> Iterator[tuple[str, str]]:
    """A table for each engine. A cell has the milliseconds for the small project, and for ten times that."""
    for engine in ("postgres", "duckdb"):
        found = [[times(engine, s, size) for size in (s.small, 10 * s.small)] for s in SHAPES.values()]
        headings = (f"{name}: {s.small:,} / {10 * s.small:,} {s.counted}" for name, s in SHAPES.items())
        yield f"Milliseconds on {engine}", " | ".join(headings)
        yield "---", " | ".join(["---"] * len(SHAPES))
        for title in found[0][0]:
            cells = (" / ".join(f"{of[title] * 1000:.0f}" for of in both if title in of) for both in found)
            yield title, " | ".join(cells)
