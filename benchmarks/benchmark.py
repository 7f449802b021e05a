"""Runs workloads one after another, and prints their figures as rows of a Markdown table."""

from __future__ import annotations

import argparse

import bare
import compared
import pages
import rows
import scale
from harness import Measured

Run = list[tuple[str, Measured, list[str]]]

ALONE = scale.WORKLOADS | {
    "spark": bare.spark,
    "inserts": bare.inserts,
    "rows": rows.rows,
    "pages": pages.pages,
}


def with_sqlmesh(name: str) -> Run:
    """SQLMesh gives up on an Iceberg commit conflict, so such a run is thrown away."""
    for _ in range(4):
        try:
            return list(compared.WORKLOADS[name]("sqlmesh"))
        except SystemExit as failure:
            if not any(
                cause in str(failure) for cause in ("CONCURRENT_MODIFICATION", "ICEBERG_COMMIT_ERROR")
            ):
                raise
            print("SQLMesh failed on a commit conflict, and starts again", flush=True)
    raise SystemExit("SQLMesh never finished")


def typical(runs: list[Run]) -> Run:
    """For each of a workload's results, the run with the median time."""
    return [
        sorted(results, key=lambda result: result[1].seconds)[len(runs) // 2]
        for results in zip(*runs, strict=True)
    ]


def compare(name: str, alone: bool) -> None:
    if name == "trino":
        # Its JVM is slow until it has compiled these paths, which would count against whichever goes first.
        list(compared.trino("mesh"))
    ours, theirs = [], []
    # Iceberg retries a commit after a random wait, so its times scatter.
    for _ in range(3 if name == "trino" else 1):
        ours.append(list(compared.WORKLOADS[name]("mesh")))
        theirs += [] if alone else [with_sqlmesh(name)]
    if alone:
        for title, measured, _ in typical(ours):
            print(f"| {title} | {measured.seconds:.3f} s, {measured.megabytes:.0f} MB |", flush=True)
        return
    for (title, mesh, left), (_, other, their_rows) in zip(typical(ours), typical(theirs), strict=True):
        if left != their_rows:
            raise SystemExit(f"{title}: mesh left {left}, and SQLMesh {their_rows}")
        times = (
            f"{other.seconds:.1f} s, {other.megabytes:.0f} MB | {mesh.seconds:.3g} s, {mesh.megabytes:.0f} MB"
        )
        print(f"| {title} | {times} | {other.seconds / mesh.seconds:.1f}x |", flush=True)


def main() -> None:
    names = [*compared.WORKLOADS, *ALONE]
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"some of: {', '.join(names)}")
    parser.add_argument("--mesh-only", action="store_true", help="leave SQLMesh out")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(unknown)}")
    for name in arguments.workloads or names:
        if name in compared.WORKLOADS:
            compare(name, arguments.mesh_only)
        else:
            for title, figure in ALONE[name]():
                print(f"| {title} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
