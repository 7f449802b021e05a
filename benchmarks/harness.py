"""Projects in temporary folders, and the two tools that run them, timed from outside."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MESH = os.environ.get("MESH_BINARY", "mesh")
ENVIRONMENT = os.environ | {"SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true", "DO_NOT_TRACK": "1"}
TRINO_PORT = int(os.environ.get("MESH_TEST_TRINO_PORT", "18080"))
SPARK_PORT = int(os.environ.get("MESH_TEST_SPARK_PORT", "15102"))
POSTGRES_PORT = int(os.environ.get("MESH_TEST_POSTGRES_PORT", "15432"))


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    output: str


def measure(command: list[str], folder: Path) -> Measured:
    """The wall time and peak memory of a command, which must succeed."""
    with tempfile.TemporaryFile("w+") as log, tempfile.NamedTemporaryFile("r") as peak:
        # On Linux a child's peak starts at its parent's, so the parent must be small: GNU time.
        # The shell holds the command back, so that the clock leaves out how long those two take to start.
        held = ["sh", "-c", 'echo; read go; exec "$@" </dev/null >&2', "sh", *command]
        with subprocess.Popen(
            ["time", "--format=%M", "--append", f"--output={peak.name}", *held],
            cwd=folder,
            env=ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process:
            assert process.stdin is not None and process.stdout is not None
            process.stdout.readline()
            started = time.perf_counter()
            process.stdin.close()
            code = process.wait()
            seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
        if code != 0:
            raise SystemExit(f"{' '.join(command)} exited with {code}:\n{output[-3000:]}")
        return Measured(seconds, int(peak.read()) / 1024, output)


def postgres(database: str) -> dict[str, Any]:
    return {
        "type": "postgres",
        "host": "127.0.0.1",
        "port": POSTGRES_PORT,
        "user": "mesh",
        "password": "mesh",
        "database": database,
    }


class Project:
    """One tool's copy of a workload. `$S` in its SQL stands for its own schema."""

    def __init__(self, tool: str, folder: Path, engine: str, at_once: int) -> None:
        self.tool, self.folder, self.engine = tool, folder, engine
        self.schema = f"b{uuid.uuid4().hex[:10]}"
        self.workers: list[str] = []
        connections: dict[str, dict[str, Any]] = {
            "duckdb": {"type": "duckdb", "database": "warehouse.db"},
            "postgres": postgres(self.schema),
            "trino": {
                "type": "trino",
                "host": "127.0.0.1",
                "port": TRINO_PORT,
                "user": "mesh",
                "http_scheme": "http",
                "catalog": "iceberg",
            },
            "spark": {"type": "spark", "remote": f"sc://127.0.0.1:{SPARK_PORT}"},
        }
        gateway: dict[str, Any] = {"connection": connections[engine] | {"concurrent_tasks": at_once}}
        if engine != "duckdb":
            gateway["state_connection"] = postgres(self.schema)
        self.configure(gateway, engine)

    def configure(self, gateway: dict[str, Any], dialect: str) -> None:
        self.write(
            "config.yaml",
            json.dumps(
                {
                    "gateways": {"main": gateway},
                    "default_gateway": "main",
                    "model_defaults": {"dialect": dialect},
                }
            ),
        )

    def write(self, file: str, text: str) -> None:
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("$S", self.schema))

    def model(self, name: str, properties: str, query: str) -> None:
        self.write(f"models/{name}.sql", f"MODEL (name $S.{name}, {properties});\n\n{query}\n")

    def command(self, *arguments: str) -> list[str]:
        workers = ["--workers", ",".join(self.workers)] if self.workers else []
        return [
            MESH if self.tool == "mesh" else "sqlmesh",
            *workers,
            *(a.replace("$S", self.schema) for a in arguments),
        ]

    def run(self, *arguments: str) -> Measured:
        return measure(self.command(*arguments), self.folder)

    def plan(self, *arguments: str) -> Measured:
        return self.run("plan", "--auto-apply", "--no-prompts", *arguments)

    def sql(self, statement: str) -> list[str]:
        """Rows as lines of CSV. Both tools' tables are read by the same client."""
        return measure(
            [MESH, "fetchdf", "--csv", statement.replace("$S", self.schema)], self.folder
        ).output.splitlines()[1:]

    @contextmanager
    def grpc_workers(self, count: int) -> Iterator[None]:
        """Gives mesh worker processes. SQLMesh has none."""
        command = [MESH, "worker", "--listen", "127.0.0.1:0"]
        processes = [
            subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True)
            for _ in range(count if self.tool == "mesh" else 0)
        ]
        try:
            for process in processes:
                assert process.stderr is not None
                self.workers += re.findall(r"listening on (\S+)", process.stderr.readline())
            assert len(self.workers) == len(processes), "a worker did not start"
            yield
        finally:
            self.workers = []
            for process in processes:
                process.kill()
                process.wait()


@contextmanager
def project(tool: str, engine: str, at_once: int) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        own, server = (
            Project(tool, Path(folder), engine, at_once),
            Project("mesh", Path(other), "postgres", 1),
        )
        server.configure({"connection": postgres("mesh")}, "postgres")
        server.sql(f"CREATE DATABASE {own.schema}")
        try:
            yield own
        finally:
            server.sql(f"DROP DATABASE {own.schema} WITH (FORCE)")
