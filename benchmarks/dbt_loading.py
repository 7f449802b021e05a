"""How long a large dbt project takes to read, cold, for dbt and for mesh."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import MESH, measure

MODELS = 2000
LAYER = 100

MODEL = """{{ config(materialized='$KIND', unique_key='id') }}
with a as (select * from {{ $LEFT }}), b as (select * from {{ $RIGHT }})
select a.id, a.day, a.kind, {{ euros('a.amount + b.amount') }} as amount
{% for kind in ['x', 'y', 'z'] %}, a.kind = '{{ kind }}' as is_{{ kind }}{% endfor %}
from a join b on a.id = b.id
where a.amount > {{ var('floor') }}
{% if is_incremental() %} and a.day > (select max(day) from {{ this }}) {% endif %}
"""


def files(with_tests: bool) -> Iterator[tuple[str, str]]:
    yield "dbt_project.yml", "name: big\nprofile: big\nvars: {floor: 0}\n"
    yield "profiles.yml", "big: {target: dev, outputs: {dev: {type: duckdb, path: big.duckdb}}}\n"
    yield "macros/euros.sql", "{% macro euros(cents) %}round(({{ cents }}) / 100.0, 2){% endmacro %}\n"
    yield "models/sources.yml", "sources: [{name: raw, tables: [{name: events}]}]\n"
    for n in range(MODELS):
        parents = [f"ref('m{n - LAYER}')", f"ref('m{n // LAYER * LAYER - LAYER + (n + 7) % LAYER}')"]
        left, right = parents if n >= LAYER else ["source('raw', 'events')"] * 2
        kind = ["view", "table", "view", "incremental"][n % 4]
        text = MODEL.replace("$KIND", kind).replace("$LEFT", left).replace("$RIGHT", right)
        yield f"models/l{n // LAYER}/m{n}.sql", text
        if with_tests:
            entry = {"name": f"m{n}", "columns": [{"name": "id", "data_tests": ["unique", "not_null"]}]}
            yield f"models/l{n // LAYER}/m{n}.yml", json.dumps({"models": [entry]})


def dbt_loading() -> Iterator[tuple[str, str]]:
    for with_tests in (False, True):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for path, text in files(with_tests):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text)
            ours = measure([MESH, "dag", "graph.gv"], folder)
            theirs = measure(["dbt", "parse", "--no-partial-parse"], folder)
        tests = f" and {2 * MODELS:,} tests" if with_tests else ""
        yield (
            f"Reading {MODELS:,} dbt models{tests}",
            f"dbt {theirs.seconds:.1f} s, mesh {ours.seconds:.2f} s: {theirs.seconds / ours.seconds:.0f}x",
        )
