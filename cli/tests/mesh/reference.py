"""Runs SQLMesh for reference.rs, all in one process since it is slow to start."""

import json
import sys
from pathlib import Path
from typing import Any

from sqlglot import exp
from sqlmesh.core.console import configure_console

from sqlmesh import Context


def apply(folder: str, time: str) -> Context:
    context = Context(paths=folder)
    context.plan(auto_apply=True, no_prompts=True, skip_tests=True, execution_time=time)
    return context


def rebuilt(folder: str, time: str, edits: list[tuple[str, str, str]]) -> list[list[str]]:
    """For each edit, the models that would get a new physical table."""
    context = apply(folder, time)
    deployed = {snapshot.table_name() for snapshot in context.snapshots.values()}
    answers = []
    for file, old, new in edits:
        path = Path(folder, file)
        original = path.read_text()
        path.write_text(original.replace(old, new))
        edited = Context(paths=folder)
        plan = edited.plan_builder(skip_tests=True, execution_time=time).build()
        tables = [s for s in plan.snapshots.values() if s.is_materialized and s.table_name() not in deployed]
        answers.append(sorted(snapshot.model.name for snapshot in tables))
        edited.close()
        path.write_text(original)
    return answers


def audited(folder: str) -> dict[str, list[int | None]]:
    """How many rows each audit finds in the tables that are there. None where its query does not run."""
    context = Context(paths=folder)

    def count(model: Any, audit: Any, arguments: dict[str, Any]) -> int | None:
        try:
            query = model.render_audit_query(audit, this_model=exp.to_table(model.name), **arguments)
            return len(context.engine_adapter.fetchall(query))
        except Exception:
            return None

    return {m.name: [count(m, *call) for call in m.audits_with_args] for m in context.models.values()}


if __name__ == "__main__":
    configure_console()
    task, folder, time = sys.argv[1:]
    if task == "init":
        from sqlmesh.cli.project_init import init_example_project

        init_example_project(folder, "duckdb")
    elif task == "apply":
        apply(folder, time).close()
    elif task == "audited":
        Path(folder, "audited.json").write_text(json.dumps(audited(folder)))
    else:
        edits = json.loads(Path(folder, "edits.json").read_text())
        Path(folder, "rebuilt.json").write_text(json.dumps(rebuilt(folder, time, edits)))
