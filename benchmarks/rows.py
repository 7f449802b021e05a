"""Rows that pass through mesh itself: large seeds, and a Python model's frames."""

from __future__ import annotations

from collections.abc import Iterator

from harness import Project, project

FRAMES = """
import numpy
import pandas
from sqlmesh import model


@model("$S.rows", kind="FULL", columns={"id": "bigint", "v": "int", "share": "double", "name": "text"})
def execute(context, **kwargs):
    for first in range(0, $COUNT, 100_000):
        ids = numpy.arange(first, first + 100_000)
        yield pandas.DataFrame({"id": ids, "v": ids % 97, "share": ids / 7, "name": ids.astype(str)})
"""


def load(own: Project, count: int) -> str:
    planned = own.plan()
    assert own.sql("SELECT count(*), max(id) + 1 FROM $S.rows") == [f"{count},{count}"]
    return f"{planned.seconds:.1f} s, {planned.megabytes:.0f} MB"


def rows() -> Iterator[tuple[str, str]]:
    for engine in ("duckdb", "postgres"):
        for count in (1_000_000, 4_000_000):
            with project("mesh", engine, 1) as own:
                own.write("models/rows.sql", "MODEL (name $S.rows, kind SEED (path '../rows.csv'));\n")
                path = own.folder / "rows.csv"
                with path.open("w") as file:
                    file.write("id,at,amount,name\n")
                    file.writelines(
                        f"{n},2023-01-{n % 28 + 1:02} 10:00:00,{n % 9973}.25,customer no {n}\n"
                        for n in range(count)
                    )
                yield (
                    f"A seed of {count:,} rows, {path.stat().st_size / 1e6:.0f} MB, on {engine}",
                    load(own, count),
                )
    with project("mesh", "postgres", 1) as own:
        count = 10_000_000
        own.write("models/rows.py", FRAMES.replace("$COUNT", str(count)))
        yield f"A Python model of {count:,} rows, on postgres", load(own, count)
