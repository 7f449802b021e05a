"""How mesh alone scales. Its workers are real gRPC servers whose engine does nothing."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from breadth import breadth
from compared import source, write_models
from dbt_loading import dbt_loading
from harness import Project, project

Results = Iterator[tuple[str, str]]

START = datetime(2000, 1, 1)


def after(intervals: int) -> list[str]:
    return ["--execution-time", str(START + timedelta(minutes=5 * intervals))]


@contextmanager
def idle_workers(own: Project, count: int, capacity: int, millis: int) -> Iterator[list[tuple[int, int]]]:
    """Afterwards the list holds each step's start and end, in microseconds."""
    command = [os.environ["MESH_IDLE_WORKERS"], str(count), str(capacity), str(millis)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin is not None and process.stdout is not None
        own.workers = [process.stdout.readline().strip()]
        steps: list[tuple[int, int]] = []
        try:
            yield steps
        finally:
            process.stdin.close()
        steps += [(int(line.split()[0]), int(line.split()[1])) for line in process.stdout]


def deploy(own: Project, models: int) -> None:
    """Empty models with one batch for every five minutes."""
    kind = (
        "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1), cron '*/5 * * * *', start '2000-01-01'"
    )
    for n in range(models):
        own.model(f"m{n}", kind, "SELECT d FROM raw.events WHERE d BETWEEN @start_dt AND @end_dt")
    with idle_workers(own, 1, 8, 0):
        own.plan(*after(0))


def median_millis(own: Project, *arguments: str) -> str:
    return f"{statistics.median(own.run(*arguments).seconds for _ in range(9)) * 1000:.0f} ms"


def throughput() -> Results:
    with project("mesh", "postgres", 256) as own:
        deploy(own, 10)
        loaded = 0
        for batches in (10_000, 100_000):
            loaded += batches // 10
            with idle_workers(own, 4, 64, 0) as steps:
                # With no convoys, each batch has its own claim, calls and completion.
                seconds = own.run("run", "--convoy-time", "0", *after(loaded)).seconds
            assert len(steps) == batches
            yield (
                f"{batches:,} batches through claim, gRPC and completion",
                f"{batches / seconds:,.0f} a second",
            )
            yield "`run` with nothing due, with that history", median_millis(own, "run", *after(loaded))
            yield "`status`, with that history", median_millis(own, "status", *after(loaded))


def slots() -> Results:
    workers, capacity, batches, millis = 200, 4, 100_000, 1_000
    with project("mesh", "postgres", workers * capacity) as own:
        deploy(own, 10)
        with idle_workers(own, workers, capacity, millis) as steps:
            command = own.command("run", *after(batches // 10))
            runs = [
                subprocess.Popen(
                    command, cwd=own.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                )
                for _ in range(5)
            ]
            assert [run.wait() for run in runs] == [0] * 5
        assert len(steps) == batches
        span = max(end for _, end in steps) - min(start for start, _ in steps)
        busy = sum(end - start for start, end in steps) / (span * workers * capacity)
        yield "Slots busy: 200 workers x 4 slots, 5 coordinators, 100,000 batches of 1 s", f"{busy:.1%}"


def restatement() -> Results:
    with project("mesh", "postgres", 16) as own:
        kind = "kind INCREMENTAL_BY_TIME_RANGE (time_column d{}), cron '*/5 * * * *', start '2000-01-01'"
        with idle_workers(own, 1, 16, 20):
            # Loaded in one batch, and then cut into small ones.
            for size in ("", ", batch_size 1"):
                for n in range(10):
                    parent = f"$S.m{n - 1}" if n else "raw.events"
                    own.model(
                        f"m{n}",
                        kind.format(size),
                        f"SELECT d FROM {parent} WHERE d BETWEEN @start_dt AND @end_dt",
                    )
                own.plan(*after(100_000))
            started = time.perf_counter()
            with subprocess.Popen(
                own.command("run", "--model", "$S.m0"), cwd=own.folder, stderr=subprocess.PIPE, text=True
            ) as job:
                assert job.stderr is not None and "done" in job.stderr.readline()
                yield (
                    "A restatement of 1,000,000 batches, until its first is done",
                    f"{(time.perf_counter() - started) * 1000:.0f} ms",
                )
                assert json.loads(own.run("jobs", "--json").output)["jobs"][0]["batches_total"] == 1_000_000
                yield "`status` while it runs", median_millis(own, "status")
                job.kill()


def loading() -> Results:
    for count in (1_000, 10_000):
        with project("mesh", "postgres", 4) as own:
            source(own, "2023-01-01", 2, 5)
            write_models(own, count)
            planned = own.run("plan", "--execution-time", "2023-01-03")
            yield (
                f"{count:,} models: load and plan, cold",
                f"{planned.seconds:.2f} s, {planned.megabytes:.0f} MB",
            )
            with idle_workers(own, 1, 4, 0):
                yield "Deploying them", f"{own.plan('--execution-time', '2023-01-03').seconds:.2f} s"
                yield "`run` with nothing due", median_millis(own, "run", "--execution-time", "2023-01-03")
                yield "`status`", median_millis(own, "status")


WORKLOADS: dict[str, Callable[[], Results]] = {
    "throughput": throughput,
    "slots": slots,
    "restatement": restatement,
    "loading": loading,
    "dbt": dbt_loading,
    "breadth": breadth,
}
