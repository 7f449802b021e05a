//! Python models, macros, signals, materializations and `config.py`.

use crate::harness::{Engine, Project};

const NOW: &str = "2025-03-04";

/// A daily model whose function has this body.
fn python_model(project: &Project, name: &str, columns: &str, body: &str) {
    let text = format!(
        r#"import os, time
import pandas as pd
from sqlmesh import model
from sqlmesh.core.model.kind import ModelKindName

@model(
    "$S.{name}",
    kind=dict(name=ModelKindName.INCREMENTAL_BY_TIME_RANGE, time_column="day", batch_size=1),
    start="2025-03-01",
    columns={{"day": "date", {columns}}},
    audits=[("number_of_rows", {{"threshold": 0}})],
)
def execute(context, start, end, **kwargs):
{body}
"#
    );
    project.write(&format!("models/{name}.py"), &text);
}

fn frames_are_read_and_written(engine: Engine) {
    let project = Project::new(engine);
    project.configure("", "variables: {factor: 10}");
    project.model(
        "source",
        "kind FULL",
        "SELECT 1 AS n, CAST('2025-03-01' AS DATE) AS d, CAST(1.5 AS DECIMAL(3, 1)) AS x",
    );
    project.write("lib/text.py", "NOTE = 'it\\'s \"so\" \\\\ é'");
    python_model(
        &project,
        "frames",
        r#""n": "bigint", "x": "double", "ok": "boolean", "note": "text", "at": "timestamp""#,
        r#"    from lib.text import NOTE
    print("a line for the log")
    row = context.fetchdf(f"SELECT * FROM {context.resolve_table('$S.source')}").iloc[0]
    yield pd.DataFrame()
    for day in (start, start + pd.Timedelta(days=9)):
        yield pd.DataFrame({
            "at": [pd.Timestamp("2025-03-01 05:30:00.25+05:30"), pd.NaT],
            "N": [row["n"] * context.var("factor") + row["d"].month, None],
            "x": [row["x"] * 2, float("nan")],
            "ok": [True, None],
            "note": [NOTE, None],
            "day": day,
        })"#,
    );
    project.plan("2025-03-02");
    // From here on, the code comes from state.
    for file in ["models/frames.py", "lib/text.py"] {
        project.remove(file);
    }
    project.run("2025-03-03");
    assert_eq!(project.sql("SELECT COUNT(*), COUNT(n), COUNT(DISTINCT day) FROM $S.frames"), ["4,2,2"]);
    let row = project.sql(r#"SELECT DISTINCT n, x, ok, note, "at" FROM $S.frames WHERE ok"#);
    assert_eq!(row, [r#"13,3.0,true,"it's ""so"" \ é",2025-03-01 00:00:00.250"#]);
}

#[test]
fn frames_are_read_and_written_on_duckdb() {
    frames_are_read_and_written(Engine::DuckDb);
}

#[test]
fn frames_are_read_and_written_on_postgres() {
    frames_are_read_and_written(Engine::Postgres);
}

#[test]
fn frames_are_read_and_written_on_trino() {
    frames_are_read_and_written(Engine::Iceberg);
}

#[test]
fn an_exception_a_crash_or_a_hang_fails_only_its_batch() {
    let project = Project::new(Engine::DuckDb);
    python_model(
        &project,
        "risky",
        r#""n": "int""#,
        r#"    yield pd.DataFrame({"day": [start], "n": [1]})
    if start.day == 2:
        raise ValueError("no data for " + start.strftime("%d %B"))
    if start.day == 3:
        os._exit(9)"#,
    );
    let output = project.try_mesh("plan --auto-apply --execution-time 2025-03-05").exited(1);
    let output = output.says("models/risky.py:16: ValueError: no data for 02 March").says("in execute");
    assert!(!output.says("Python ended before it answered (exit status: 9)").stderr.contains("<mesh>"));
    let table = project.sql("SELECT table_schema || '.' || table_name FROM information_schema.tables WHERE table_name LIKE 'shop__risky%'");
    assert_eq!(
        project.sql(&format!("SELECT day FROM {} ORDER BY 1", table[0])),
        ["2025-03-01", "2025-03-04"]
    );

    let project = Project::new(Engine::DuckDb);
    python_model(&project, "stuck", r#""n": "int""#, "    time.sleep(3600)");
    project
        .try_mesh("plan --auto-apply --execution-time 2025-03-02 --batch-timeout 1s")
        .exited(1)
        .says("shop.stuck");
}

const MACROS: &str = r#"from __future__ import annotations
import datetime, typing as t
from sqlglot import exp
from sqlmesh import SQL, macro
from .limits import LIMIT

@macro()
def capped(evaluator, value):
    """At most the limit."""
    return exp.func("LEAST", value, LIMIT * evaluator.var("scale", 1))

@macro("Typed")
def typed(evaluator, n: int, names: t.List[str], text: SQL, day: datetime.date, flag: bool = False):
    return [f"{n + day.day} AS {name}" for name in names] + [f"{text} AS t", f"{flag} AS flag"]

@macro()
def stage(evaluator):
    if evaluator.runtime_stage == "loading":
        return "''"
    rows = evaluator.engine_adapter.fetchone("SELECT 6 * 7")
    return exp.convert(f"{evaluator.runtime_stage} {rows[0]} {evaluator.locals['end_ds']}")
"#;

fn with_macros() -> Project {
    let project = Project::new(Engine::DuckDb);
    project.configure("", "variables: {scale: 2}");
    project.write("macros/all.py", MACROS);
    project.write("macros/limits.py", "LIMIT = 5\nOTHER = 1\n");
    project.model("capped", "kind FULL", "SELECT @capped(3 * 100) AS n");
    project.model(
        "typed",
        "kind FULL",
        "SELECT @typed(-1, ['a', b], 1 + 1, '2025-03-09', flag := TRUE), @stage() AS stage",
    );
    project
}

#[test]
fn macros_take_expressions_or_what_their_annotations_ask_for() {
    let project = with_macros();
    project.write(
        "models/built.py",
        r#"from sqlglot import exp
from sqlmesh import model

@model("shop.@{name}", is_sql=True, blueprints=[{"name": "one", "add": 1}, {"name": "two", "add": 2}])
def build(evaluator):
    columns = [f"{name} + {evaluator.blueprint_var('add')} AS {name}" for name in evaluator.columns_to_types("shop.capped")]
    return exp.select(*columns).from_("shop.capped")
"#,
    );
    project.plan(NOW);
    assert_eq!(
        project.sql("SELECT * FROM shop.capped, shop.one, shop.two, shop.typed"),
        ["10,11,12,8,8,2,true,evaluating 42 2025-03-03"]
    );
}

#[test]
fn a_fingerprint_covers_just_the_code_that_is_reached() {
    let project = with_macros();
    project.plan(NOW);
    let rebuilt = || {
        let plan = project.json(&format!("plan --execution-time {NOW}"));
        plan["work"]["backfills"]
            .as_array()
            .unwrap()
            .iter()
            .map(|work| work["model"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    project.edit("macros/all.py", "At most the limit.\"\"\"", "No more.\"\"\"  # A comment\n");
    project.edit("macros/limits.py", "OTHER = 1", "OTHER = 2");
    assert!(rebuilt().is_empty());
    project.edit("macros/limits.py", "LIMIT = 5", "LIMIT = 6");
    assert_eq!(rebuilt(), ["shop.capped"]);
}

#[test]
fn a_signal_holds_back_what_is_not_ready() {
    let project = Project::new(Engine::DuckDb);
    project.write(
        "signals/__init__.py",
        "from sqlmesh import signal\n\n@signal()\ndef arrived(batch, context, table: str):
    last = context.engine_adapter.fetchone(f'SELECT MAX(n) FROM {table}')[0]
    return [interval for interval in batch if interval[0].day <= last]\n",
    );
    project.sql("CREATE TABLE arrivals AS SELECT 2 AS n");
    let properties = "kind INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 1), start '2025-03-01', signals (arrived(table := 'arrivals'))";
    project.model("days", properties, "SELECT @start_date AS day");
    project.plan("2025-03-05");
    assert_eq!(project.sql("SELECT COUNT(*) FROM shop.days"), ["2"]);
    project.sql("INSERT INTO arrivals VALUES (9)");
    project.run("2025-03-05");
    assert_eq!(project.sql("SELECT COUNT(*) FROM shop.days"), ["4"]);
}

#[test]
fn a_custom_materialization_decides_how_to_write() {
    let project = Project::new(Engine::DuckDb);
    project.write(
        "materializations/recent.py",
        r#"from sqlmesh import CustomMaterialization

class Recent(CustomMaterialization):
    NAME = "recent"

    def insert(self, table_name, query_or_df, model, is_first_insert, render_kwargs, **kwargs):
        self.adapter.insert_append(table_name, query_or_df.select(f"{is_first_insert} AS first", append=False).select("n"))
        keep = model.custom_materialization_properties["keep"]
        self.adapter.execute(f"DELETE FROM {table_name} WHERE n <= {render_kwargs['start'].day - keep}")
"#,
    );
    let kind = "kind CUSTOM (materialization 'recent', materialization_properties (keep = 3), batch_size 1, batch_concurrency 1), start '2025-03-01'";
    project.model("days", kind, "SELECT NULL::BOOLEAN AS first, n FROM (SELECT DAY(@start_date) AS n)");
    project.plan(NOW);
    assert_eq!(project.sql("SELECT * FROM shop.days ORDER BY n"), ["true,1", "false,2", "false,3"]);
    project.run("2025-03-06");
    assert_eq!(project.sql("SELECT n FROM shop.days ORDER BY n"), ["3", "4", "5"]);
}

#[test]
fn config_py_is_read_and_unused_engines_do_not_matter() {
    let project = Project::empty();
    project.write(
        "config.py",
        r#"from sqlmesh.core.config import BigQueryConnectionConfig, Config, DuckDBConnectionConfig, GatewayConfig, ModelDefaultsConfig
from sqlmesh.core.config.common import TableNamingConvention
from sqlmesh.core.user import User, UserRole

base = Config(
    gateways={
        "local": GatewayConfig(connection=DuckDBConnectionConfig(database="local.db")),
        "cloud": GatewayConfig(connection=BigQueryConnectionConfig()),
    },
    model_defaults=ModelDefaultsConfig(dialect="duckdb"),
    users=[User(username="ops", roles=[UserRole.REQUIRED_APPROVER])],
)
config = base.copy(update={"physical_table_naming_convention": TableNamingConvention.TABLE_ONLY, "variables": {"n": 3}})
"#,
    );
    project.model("m", "kind FULL", "SELECT @n AS n");
    project.plan(NOW);
    assert_eq!(project.sql("SELECT n FROM shop.m"), ["3"]);
    project.mesh("info").says("users");
    project.try_mesh("--gateway cloud info").exited(2).says("`bigquery` is not supported");
}

#[test]
fn a_python_model_has_unit_tests() {
    let project = Project::new(Engine::DuckDb);
    let body = r#"    return context.fetchdf(f"SELECT n FROM {context.resolve_table('raw.t')}").assign(day=end, n=lambda df: df.n / 2)"#;
    python_model(&project, "half", r#""n": "int""#, body);
    project.write("tests/test_half.yaml", "t:\n  model: shop.half\n  inputs: {raw.t: [{n: 8}]}\n  outputs: {query: [{day: 2025-03-02, n: 4}]}\n  vars: {end: 2025-03-02}");
    project.mesh("test").says("Passed 1 test");
}

#[test]
fn what_is_missing_is_named() {
    let mut project = Project::new(Engine::DuckDb);
    project.model("m", "kind FULL", "SELECT @slow() AS n");
    for (text, expected) in [
        ("import no_such_package.part", "macros/m.py:1: ModuleNotFoundError"),
        ("import no_such_package.part", "install `no_such_package`"),
        ("\nfrom sqlmesh import Context", "macros/m.py:2: ImportError: cannot import name 'Context'"),
        ("import sqlmesh.dbt.loader", "does not support this name"),
        ("\n\ndef f(:", "macros/m.py:3: "),
        (
            "from sqlmesh import macro\n@macro()\ndef slow(e):\n  return 1 / 0",
            "macros/m.py:4: ZeroDivisionError",
        ),
    ] {
        project.write("macros/m.py", text);
        project.try_mesh("plan").exited(2).says(expected);
    }
    project.write("macros/m.py", "while True: pass");
    project.set("MESH_PYTHON_TIMEOUT", "1");
    project.try_mesh("plan").exited(2).says("no answer in 1 seconds");

    project.set("MESH_PYTHON", "/no/python");
    project.try_mesh("plan").exited(2).says("set MESH_PYTHON");
    project.write("macros/__init__.py", "");
    project.remove("macros/m.py");
    project.model("m", "kind FULL", "SELECT 1 AS n");
    project.plan(NOW);
}

#[test]
fn a_model_can_give_arrow_tables_and_sql() {
    let project = Project::new(Engine::DuckDb);
    let body = r#"    import pyarrow
    yield pyarrow.table({"day": [start.date()], "tags": [["a", "b\t\\n\"c"]], "blob": [b"\x00'"]})
    yield f"SELECT DATE '{start:%Y-%m-%d}' AS day, NULL AS tags, NULL AS blob""#;
    python_model(&project, "mixed", r#""tags": "text[]", "blob": "blob""#, body);
    project.plan("2025-03-02");
    assert_eq!(
        project.sql("SELECT HEX(tags[2]), HEX(blob) FROM shop.mixed ORDER BY 1"),
        ["62095C6E2263,0027", ","]
    );
}

fn values_keep_every_digit_and_byte(engine: Engine, blob: &str) {
    let project = Project::new(engine);
    let body = r#"    exact = "CAST('12345678901234567.89' AS DECIMAL(38, 2))"
    rest = "TIMESTAMP '9999-12-31 00:00:00' AS far, CAST('abc' AS BLOB) AS b"
    assert str(context.engine_adapter.fetchone(f"SELECT {exact}")[0]) == "12345678901234567.89"
    yield f"SELECT DATE '2025-03-01' AS day, {exact} AS d, {rest}, 'sql' AS note FROM generate_series(1, 20000)"
    zoned = pd.Timestamp("2025-03-01 00:00+09:00")
    frame = context.fetchdf(f"SELECT 1.5 AS d, {rest}, CAST(NULL AS TIMESTAMPTZ) AS z, CAST(NULL AS DATE) AS e")
    assert frame.z.isna().all() and frame.e.isna().all()
    yield frame.assign(day=zoned, note=zoned)
    try:
        context.fetchdf("SELECT ARRAY[1] AS listed")
    except Exception as error:
        assert "`listed` is an array" in str(error)
    else:
        raise AssertionError("an array was fetched as text")"#;
    let columns = format!(r#""d": "decimal(38, 2)", "far": "timestamp", "b": "{blob}", "note": "text""#);
    python_model(&project, "exact", &columns, &body.replace("BLOB", blob));
    project.plan("2025-03-02");
    assert_eq!(
        project.sql("SELECT note, CAST(d AS TEXT) AS d, far, COUNT(*) FROM $S.exact WHERE b = 'abc' GROUP BY 1, 2, 3 ORDER BY 1"),
        ["2025-03-01 00:00:00+09:00,1.50,9999-12-31 00:00:00,1", "sql,12345678901234567.89,9999-12-31 00:00:00,20000"]
    );
}

#[test]
fn values_keep_every_digit_and_byte_on_duckdb() {
    values_keep_every_digit_and_byte(Engine::DuckDb, "blob");
}

#[test]
fn values_keep_every_digit_and_byte_on_postgres() {
    values_keep_every_digit_and_byte(Engine::Postgres, "bytea");
}

#[test]
fn a_model_is_rebuilt_when_code_that_runs_on_import_changes() {
    let project = Project::new(Engine::DuckDb);
    project.write("lib/registry.py", "ALL = {}\ndef register(f):\n    ALL[f.__name__] = f\n");
    project.write(
        "lib/plugin.py",
        "from lib.registry import ALL, register\n_ = ALL.update(x=10)\n@register\ndef f(): return 1\n",
    );
    let body = r#"    from lib.registry import ALL
    return f"SELECT DATE '2025-03-01' AS day, CAST('1234567890123456789{ALL['f']()}' AS HUGEINT) + {ALL['x']} AS n""#;
    python_model(&project, "m", r#""n": "hugeint""#, body);
    project.edit("models/m.py", "import os, time", "import lib.plugin");
    project.plan("2025-03-02");
    for (old, new, expected) in
        [("return 1", "return 2", "12345678901234567902"), ("x=10", "x=20", "12345678901234567912")]
    {
        project.edit("lib/plugin.py", old, new);
        project.plan("2025-03-02");
        assert_eq!(project.sql("SELECT CAST(n AS TEXT) FROM shop.m"), [expected]);
    }
}

#[test]
fn a_macro_reaches_what_is_registered_and_the_values_of_its_globals() {
    let mut project = Project::new(Engine::DuckDb);
    project
        .write("lib/registry.py", "ALL = {}\ndef register(f):\n    ALL[f.__name__] = f\nclass Rule: pass\n");
    project.write(
        "lib/plugin.py",
        "from lib.registry import Rule, register\n@register\ndef f(): return 1\nclass Own(Rule): n = 10\n",
    );
    project.write("rate.json", "100");
    project.write(
        "macros/all.py",
        r#"import json, os, re
import lib.plugin
from lib.registry import ALL, Rule
from sqlmesh import macro

UNUSED = re.compile("a")
STEP = int(os.environ["STEP"])
with open("rate.json") as file:
    RATE = json.load(file)

@macro()
def total(evaluator):
    return ALL["f"]() + Rule.__subclasses__()[0].n + RATE + STEP
"#,
    );
    project.model("m", "kind FULL", "SELECT @total() AS n");
    project.set("STEP", "1000");
    project.plan(NOW);
    let is = |project: &Project, expected: &str| {
        project.plan(NOW);
        assert_eq!(project.sql("SELECT n FROM shop.m"), [expected]);
    };
    project.edit("lib/plugin.py", "return 1", "return 2");
    is(&project, "1112");
    project.edit("lib/plugin.py", "n = 10", "n = 20");
    is(&project, "1122");
    project.write("rate.json", "200");
    is(&project, "1222");
    project.set("STEP", "2000");
    is(&project, "2222");
    project.edit("macros/all.py", r#"compile("a")"#, r#"compile("b")"#);
    assert_eq!(project.json(&format!("plan --execution-time {NOW}"))["work"]["batches"], 0);
}

fn a_macro_gets_every_digit_of_a_decimal(engine: Engine) {
    let project = Project::new(engine);
    project.write(
        "macros/exact.py",
        r#"from sqlmesh import macro

@macro()
def exact(evaluator):
    if evaluator.runtime_stage == "loading":
        return "''"
    row = evaluator.engine_adapter.fetchone("SELECT CAST('12345678901234567.89' AS DECIMAL(38, 2)), TRUE, 2")
    return f"'{row[0] + 1} {row[1]} {row[2] * 2}'"
"#,
    );
    project.model("m", "kind FULL", "SELECT @exact() AS said");
    project.plan(NOW);
    assert_eq!(project.sql("SELECT said FROM $S.m"), ["12345678901234568.89 True 4"]);
}

#[test]
fn a_macro_gets_every_digit_of_a_decimal_on_duckdb() {
    a_macro_gets_every_digit_of_a_decimal(Engine::DuckDb);
}

#[test]
fn a_macro_gets_every_digit_of_a_decimal_on_postgres() {
    a_macro_gets_every_digit_of_a_decimal(Engine::Postgres);
}

#[test]
fn a_frame_keeps_its_gaps_its_infinities_and_its_times_before_1970() {
    let project = Project::new(Engine::DuckDb);
    let body = r#"    times = pd.to_datetime(["1969-12-31 23:59:59.5", None, "2025-03-01 01:02:03.0"])
    numbers = pd.array([None, 2**62 + 1, 3], dtype="Int64")
    return pd.DataFrame({"day": start, "t": times, "d": times, "x": [float("-inf"), 0.1, None], "n": numbers})"#;
    python_model(&project, "m", r#""t": "timestamp", "d": "date", "x": "double", "n": "bigint""#, body);
    project.plan("2025-03-02");
    assert_eq!(
        project.sql("SELECT t, d, x, n FROM shop.m ORDER BY t"),
        [
            "1969-12-31 23:59:59.500,1969-12-31,-inf,",
            "2025-03-01 01:02:03,2025-03-01,,3",
            ",,0.1,4611686018427387905"
        ]
    );
}

#[test]
fn batches_share_a_process_and_none_of_their_globals() {
    let project = Project::new(Engine::DuckDb);
    project.write("lib/seen.py", "DAYS = []");
    let body = r#"    from lib.seen import DAYS
    DAYS.append(start)
    return pd.DataFrame({"day": [start], "pid": [os.getpid()], "seen": [len(DAYS)]})"#;
    python_model(&project, "m", r#""pid": "int", "seen": "int""#, body);
    project.plan("2025-03-21");
    assert_eq!(
        project.sql("SELECT COUNT(*), MAX(seen), COUNT(DISTINCT pid) < 20 FROM shop.m"),
        ["20,1,true"]
    );
}
