"""How long each view of the page takes to load in Chromium, on a small and a large project."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator
from datetime import timedelta

from breadth import START, at
from chromium import Browser, chromium
from harness import Project, project
from scale import idle_workers
from server import Server, serve
from shapes import AFTER, BEFORE, BY_TIME, child

SIZES = (20, 2_000)
HOURS = 500
FIRST_BATCH_SIZE = 10


def milliseconds(hours: int) -> int:
    return int((START + timedelta(hours=hours)).timestamp() * 1000)


def deploy(own: Project, models: int) -> None:
    """A tree of hourly models with a history of attempts, and a dev environment that changes the last."""
    # Loaded in large batches, and then cut into small ones.
    for size in (FIRST_BATCH_SIZE, 1):
        properties = BY_TIME.format(f", batch_size {size}") + ", cron '@hourly'"
        for n in range(models):
            child(own, n, f"$S.m{(n - 1) // 3}" if n else "raw.events", BEFORE, properties)
        own.plan(*at(HOURS).split())
    file = own.folder / f"models/m{models - 1}.sql"
    file.write_text(file.read_text().replace(BEFORE, AFTER))
    own.plan("dev", *at(HOURS).split())


def leave_job_open(own: Project, ui: Server, models: int) -> None:
    own.run("pause", "$S.m0")
    everything = {"start": milliseconds(0), "end": milliseconds(HOURS)}
    ui.read("api/restate", {"env": "prod", "model": f"{own.schema}.m0", **everything})
    assert json.loads(own.run("jobs", "--json").output)["jobs"][0]["batches_total"] == models * HOURS


def views(own: Project, models: int) -> Iterator[tuple[str, str, str]]:
    """Each view's title, its address after the `#`, and an element that shows that it has its data."""
    first, last = f"{own.schema}.m0", f"{own.schema}.m{models - 1}"
    batch = json.loads(own.run("batches", "--json").output)[0]["id"]
    day = f"{milliseconds(0)}_{milliseconds(24)}"
    yield "Models", "models", ".node"
    yield "Models, with one open", f"models?model={first}", ".columns a"
    yield "Models, with a column traced through all", f"models?model={first}&column=v", "path.trace"
    yield "Backfills", "board", ".name[data-model]"
    yield "Backfills, with a batch open", f"board?batch={batch}", ".attempt"
    yield "Backfills, with a restatement of all previewed", f"board?model={first}&range={day}", ".preview td"
    yield "Jobs", "jobs", ".job"
    yield "Workers", "workers", "td"
    yield "Environments, with a diff open", f"environments?of=dev&model={last}", ".diff .added"


def times(browser: Browser, models: int) -> dict[str, float]:
    def median(address: str, selector: str) -> float:
        return statistics.median(browser.load(address, selector) for _ in range(3))

    with project("mesh", "postgres", 64) as own, idle_workers(own, 4, 16, 0):
        deploy(own, models)
        with serve(own, "ui", "--port", "0") as ui:
            leave_job_open(own, ui, models)
            found = {
                title: median(f"{ui.address}/#{view}", f"[data-ready] {selector}")
                for title, view, selector in views(own, models)
            }
        own.run("dag", "graph.html")
        return found | {"The file that `dag` writes": median((own.folder / "graph.html").as_uri(), ".node")}


def pages() -> Iterator[tuple[str, str]]:
    """Each figure is the median of three loads."""
    with chromium() as browser:
        found = [times(browser, models) for models in SIZES]
    headings = (
        f"{n:,} models, {n * HOURS // FIRST_BATCH_SIZE:,} batches done, {n * HOURS:,} owed" for n in SIZES
    )
    yield "Seconds in Chromium", " | ".join(headings)
    yield "---", " | ".join(["---"] * len(SIZES))
    for title in found[0]:
        yield title, " | ".join(f"{of[title]:.2f}" for of in found)
