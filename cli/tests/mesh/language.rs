//! The model language through the real binary: `init`, macros, audits, seeds, unit tests and `format`.

use crate::harness::{Engine, Project};

const NOW: &str = "2025-03-05";

#[test]
fn a_new_project_is_formatted_tested_and_loaded() {
    let project = Project::empty();
    project.mesh("init -t duckdb my_project").says("run `mesh plan` in my_project");
    project.mesh("-p my_project format --check");
    project.mesh("-p my_project test shop.customer_totals").says("Passed 1 test on duckdb");
    project.mesh(&format!("-p my_project plan --auto-apply --execution-time {NOW}"));
    let totals = project.mesh("-p my_project fetchdf --csv 'SELECT * FROM shop.customer_totals ORDER BY 1'");
    assert_eq!(totals.stdout, "customer,orders,spent\nada,3,36.00\nbo,2,22.00\ncy,2,15.25\n");

    project.try_mesh("init duckdb my_project").exited(2).says("exists already");
    project.try_mesh("init snowflake").exited(2).says("duckdb, postgres, trino and spark");
    project.try_mesh("init -t dbt .").exited(2).says("no dbt_project.yml");
    project.write("dbt_project.yml", "name: shop");
    project.mesh("init -t dbt .").says("sqlmesh.yaml");
}

/// Each built-in audit with arguments that the rows of `ROWS` pass, and a change to them that fails.
pub const AUDITS: [(&str, &str, &str); 29] = [
    ("not_null(columns := (n, word))", "word", "gap"),
    ("forall(criteria := (n > 0, LENGTH(word) = 2))", "n > 0", "n > 1"),
    ("accepted_values(column := word, is_in := ('aa', 'ab', 'b_'))", "'aa', ", ""),
    ("not_accepted_values(column := n, is_in := (7, 8))", "7", "1"),
    ("not_empty_string(column := word)", "word", "gap"),
    ("string_length_equal(column := word, v := 2)", "2", "3"),
    ("accepted_range(column := n, min_v := 1, max_v := 4)", "4", "4, inclusive := false"),
    ("string_length_between(column := word, max_v := 2)", "2", "1"),
    ("valid_uuid(column := code)", "code", "word"),
    ("valid_url(column := link)", "link", "word"),
    ("valid_email(column := mail)", ":= mail", ":= link"),
    ("valid_http_method(column := verb)", "verb", "word"),
    ("match_regex_pattern_list(column := word, patterns := ('^a', '_$'))", "_$", "x"),
    ("not_match_regex_pattern_list(column := word, patterns := ('x', '^_'))", "^_", "_"),
    ("match_like_pattern_list(column := word, patterns := ('a%', 'b_'))", "b_", "b"),
    ("not_match_like_pattern_list(column := word, patterns := ('x%', 'b'))", "x%", "a%"),
    ("number_of_rows(threshold := 3)", "3", "4"),
    ("at_least_one(column := gap)", "gap", "gap, condition := n > 1"),
    ("not_constant(column := n)", ":= n", ":= verb"),
    ("not_null_proportion(column := gap, threshold := 0.2)", "0.2", "0.25"),
    ("mean_in_range(column := n, min_v := 2, max_v := 3)", "3", "2.4"),
    ("stddev_in_range(column := n, min_v := 1.2, max_v := 1.3)", "1.2", "1.295"),
    ("unique_values(columns := (n, word), condition := n < 4)", "n < 4", "n < 5"),
    ("unique_combination_of_columns(columns := (n, word))", "(n,", "(verb,"),
    ("sequential_values(column := n)", ":= n", ":= n, interval := 2"),
    ("mutually_exclusive_ranges(lower_bound_column := n, upper_bound_column := n + 1)", "+ 1", "+ 2"),
    ("z_score(column := n, threshold := 1.2)", "1.2", "1.1"),
    ("kl_divergence(source_column := n, target_column := half, threshold := 0.4)", "0.4", "0.3"),
    ("chi_square(column_a := word, column_b := half, critical_value := 1)", "1)", "9)"),
];
pub const ROWS: &str = "SELECT n, half, word, gap, 'GET' AS verb, 'a@b.example' AS mail, 'https://b.example/a' AS link,
    '123e4567-e89b-42d3-a456-426614174000' AS code
    FROM (VALUES (1, 1, 'aa', ''), (2, 1, 'ab', NULL), (3, 2, 'b_', NULL), (4, 2, 'b_', NULL)) AS t(n, half, word, gap)";

/// What each engine is given is written in its own dialect, so each must agree on every verdict.
fn every_built_in_audit_passes_and_fails(engine: Engine) {
    let project = Project::new(engine);
    let passing = AUDITS.map(|(audit, ..)| audit).join(",\n");
    let failing = AUDITS
        .map(|(audit, from, to)| audit.replacen('(', "_non_blocking(", 1).replacen(from, to, 1))
        .join(",\n");
    project.model("checked", &format!("kind FULL, audits ({passing}, {failing})"), ROWS);
    let output = project.plan(NOW);
    let said = format!("{}{}", output.stdout, output.stderr);
    for (audit, ..) in AUDITS {
        let name = audit.split('(').next().unwrap();
        assert!(said.contains(&format!(" {name}_non_blocking ")), "{name} found nothing:\n{said}");
    }
}

/// The macros that write other SQL for each engine.
fn generating_macros_give_the_same_rows(engine: Engine) {
    let project = Project::new(engine);
    project.model(
        "visits",
        "kind FULL",
        "SELECT * FROM (VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 1, NULL)) AS t(id, n, tag)",
    );
    project.model("latest", "kind VIEW", "@DEDUPLICATE($S.visits, [id], ['n DESC'])");
    project.model("weeks", "kind VIEW", "@DATE_SPINE('week', '2025-03-01', '2025-03-09')");
    project.model(
        "keyed",
        "kind VIEW",
        "SELECT @STAR($S.latest, exclude := [n]), @GENERATE_SURROGATE_KEY(id, tag) AS k,
         CAST(ROUND(@HAVERSINE_DISTANCE(0.0, 0.0, 0.0, id * 1.0, 'km')) AS INT) AS km FROM $S.latest",
    );
    project.plan(NOW);
    assert_eq!(project.sql("SELECT * FROM $S.weeks ORDER BY 1"), ["2025-03-01", "2025-03-08"]);
    assert_eq!(
        project.sql("SELECT * FROM $S.keyed ORDER BY 1"),
        ["1,b,009ae3b98ab607a29104c753b001c8e6,111", "2,,932bd979c82634f95b2258ac5cc25144,223"]
    );
}

fn seed_values_arrive_as_written(engine: Engine) {
    let project = Project::new(engine);
    project.write(
        "seeds/s.csv",
        "\u{feff}Code,Flag,Big,Exact\r\n00420,,9007199254740993,12345678901234567.89\r\nNA,true,,\r\n\r\nit's \\n,false,1,0.5\r\n",
    );
    let columns = "columns (code TEXT, flag BOOLEAN, big BIGINT, exact DECIMAL(19, 2))";
    project.model("s", &format!("kind SEED (path '../seeds/s.csv'), {columns}"), "");
    project.plan(NOW);
    assert_eq!(
        project.sql("SELECT * FROM $S.s ORDER BY code"),
        ["00420,,9007199254740993,12345678901234567.89", "NA,true,,", "it's \\n,false,1,0.50"]
    );
}

macro_rules! on_engines {
    ($($module:ident: $engine:ident),*) => {$(
        mod $module {
            use crate::harness::Engine;

            #[test]
            fn every_built_in_audit_passes_and_fails() {
                super::every_built_in_audit_passes_and_fails(Engine::$engine);
            }

            #[test]
            fn generating_macros_give_the_same_rows() {
                super::generating_macros_give_the_same_rows(Engine::$engine);
            }

            #[test]
            fn seed_values_arrive_as_written() {
                super::seed_values_arrive_as_written(Engine::$engine);
            }
        }
    )*};
}

on_engines!(duckdb: DuckDb, postgres: Postgres, trino: Iceberg, spark: Spark);

/// A project that is written for Spark, with a local gateway, and every extra spelling that we accept.
#[test]
fn a_spark_project_runs_locally_in_the_extra_spellings() {
    let project = Project::empty();
    project.write(
        "config.yaml",
        r#"
gateways:
  laptop:
    connection: {type: duckdb, database: laptop.db}
  cluster:
    connection:
      type: spark
      config: {spark.master: "k8s://https://cluster.example"}
    state_connection: {type: postgres, host: db.example, user: u, database: d, password: "{{ env_var('NOT_SET') }}"}
default_gateway: laptop
model_defaults: {dialect: spark, cron: "@daily", storage_format: parquet, partitioned_by_: [ds]}
variables: {window_days: 3}
"#,
    );
    project.sql("CREATE SCHEMA farm; CREATE TABLE farm.picks AS FROM (VALUES (1, 'Fig', 5, TIMESTAMP '2025-03-01 08:00'), (2, 'Yam', 7, TIMESTAMP '2025-03-02 09:00')) t(id, crop, kilos, picked_at)");
    project.write("audits/weights.sql", "AUDIT (name weighs_something, dialect spark);\nSELECT id FROM @this WHERE kilos <= 0\n-- Rows fail it\n");
    project.model(
        "picks",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column ds, lookback 1 -- late rows\n), start '2025-03-01', batch_size 2, batch_concurrency 2,
         clustered_by id, tags [farm, raw], stamp 'v2', description 'Picks',
         audits (NOT_NULL(columns = [id, ds]), ACCEPTED_VALUES(column = crop, is_in = ('fig', 'yam')), weighs_something())",
        "SELECT id, LOWER(crop) AS crop, kilos, TO_DATE(picked_at) AS ds, picked_at AS updated_at, @model_name AS origin,
           @execution_time AS loaded_at
         FROM farm.picks WHERE TO_DATE(picked_at) BETWEEN @start_ds AND @end_ds",
    );
    project.model(
        "crops",
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key crop, when_matched (WHEN MATCHED THEN UPDATE SET target.kilos = source.kilos))",
        "SELECT crop, kilos * @window_days AS kilos FROM @schema.picks",
    );
    project.model(
        "prices",
        "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [kilos])",
        "SELECT id, kilos FROM shop.picks",
    );
    project.model(
        "history",
        "kind SCD_TYPE_2_BY_TIME (unique_key id)",
        "SELECT id, kilos, updated_at FROM shop.picks",
    );
    project.model(
        "daily",
        "kind VIEW (materialized TRUE)",
        "SELECT DATE_TRUNC('day', updated_at) as day, COUNT(*) as n FROM shop.picks GROUP BY 1",
    );
    project.write("models/source.sql", "MODEL (name farm.picks, kind EXTERNAL);");
    project.write(
        "tests/test_crops.yaml",
        "test_crops:\n  model: shop.crops\n  inputs:\n    shop.picks:\n      rows:\n        - {crop: fig, kilos: 1.5}\n        - {crop: yam, kilos: 2}
  outputs:\n    rows:\n      - {kilos: 4.50}\n    partial: true\n",
    );
    project.mesh(&format!("plan prod --auto-approve --execution-time {NOW}"));
    assert_eq!(
        project.sql("SELECT origin, loaded_at FROM shop.picks WHERE id = 1"),
        ["shop.picks,2025-03-05 00:00:00+00:00"]
    );
    assert_eq!(project.sql("SELECT * FROM shop.crops ORDER BY 1"), ["fig,15", "yam,21"]);
    let counts = "SELECT (SELECT COUNT(*) FROM shop.prices), (SELECT COUNT(*) FROM shop.history), SUM(n) FROM shop.daily";
    assert_eq!(project.sql(counts), ["2,2,2"]);
    project.try_mesh("--gateway cluster fetchdf 'SELECT 1'").says("Spark Connect URL");
}

#[test]
fn a_macro_that_builds_a_broken_expression_gets_a_short_error() {
    let project = Project::new(Engine::DuckDb);
    project.write(
        "macros/broken.py",
        "from sqlglot import exp\nfrom sqlmesh import macro\n\n@macro()\ndef broken(evaluator):\n    return exp.Case(whens=[])\n",
    );
    project.model("m", "kind FULL", "SELECT @broken() AS n");
    let output =
        project.try_mesh("render shop.m").exited(2).says("models/m.sql:3: the macro returned").says("'ifs'");
    assert_eq!(output.stderr.lines().count(), 2, "{}", output.stderr);
}

#[test]
fn a_seed_cell_that_only_the_engine_can_judge_is_reported_with_its_column() {
    let project = Project::new(Engine::DuckDb);
    project.write("seeds/s.csv", "n,token\n1,none of it\n");
    project.model("s", "kind SEED (path '../seeds/s.csv'), columns (n INT, token UUID)", "");
    project.try_mesh("plan --auto-apply").exited(1).says("the column `token` has a value that is no UUID");
}

#[test]
fn unit_tests_compare_decimals_exactly() {
    let project = Project::new(Engine::DuckDb);
    project.model("m", "kind FULL", "SELECT 123457.78::DECIMAL(12, 3) AS v");
    let expect = |value: &str| {
        project.write(
            "tests/test_m.yaml",
            &format!("t:\n  model: shop.m\n  outputs: {{query: [{{v: {value}}}]}}"),
        );
        project.try_mesh("test")
    };
    expect("123457.78").succeeded().says("Passed 1 test");
    expect("123456.78").exited(1).says("the rows differ");
}

fn tested_project() -> Project {
    let project = Project::new(Engine::DuckDb);
    project.configure("", "variables: {least: 0}");
    project.model("paid", "kind EMBEDDED", "SELECT * FROM raw.sales WHERE amount > @least");
    project.model(
        "totals",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column day), start '2025-03-01'",
        "WITH kept AS (SELECT day, amount FROM shop.paid WHERE day BETWEEN @start_date AND @end_date)
         SELECT day, SUM(amount) / 3 AS third, LIST(amount ORDER BY amount) AS amounts, CURRENT_DATE AS seen FROM kept GROUP BY day ORDER BY day",
    );
    project
}

const TEST: &str = "
test_rows:
  model: shop.totals
  inputs:
    raw.sales:
      - {day: 2025-03-01, amount: 1}
      - {day: 2025-03-01, amount: 3}
      - {day: 2025-03-02, amount: 6}
      - {day: 2025-03-09, amount: 9}
  outputs:
    ctes:
      kept: {partial: true, rows: [{amount: 6}, {amount: 1}, {amount: 3}]}
    query:
      - {day: 2025-03-01, third: 1.333333, amounts: [1, 3], seen: 2025-04-01}
      - {day: 2025-03-02, third: 2, amounts: [6], seen: 2025-04-01}
  vars: {start: 2025-03-01, end: 2025-03-02, execution_time: 2025-04-01}
";

#[test]
fn unit_tests_take_rows_csv_and_queries() {
    let project = tested_project();
    project.write("tests/test_totals.yaml", &TEST.replace('\n', "\r\n"));
    project.write("tests/sales.csv", "day;amount\n1970-01-01;3\n1970-01-01;30\n");
    project.write(
        "tests/more/test_forms.yml",
        "test_csv:
  model: shop.totals
  vars: {least: 5}
  inputs:
    raw.sales: {format: csv, path: tests/sales.csv, csv_settings: {sep: ';'}, columns: {day: date}}
  outputs:
    query: {partial: true, format: csv, rows: \"third\\n10\"}
test_query:
  model: shop.totals
  inputs:
    shop.paid: {query: \"SELECT DATE '1980-01-01' AS day, 1 AS amount\"}
  outputs:
    query: []
test_of_nothing:
  model: shop.gone
",
    );
    project.mesh("test").says("Passed 3 tests").says("test_of_nothing is left out");
    project.mesh("test tests/more").says("Passed 2 tests");
    project.mesh("test tests/more/test_forms.yml::test_csv -v").says("ok test_csv");
    project.mesh("test -k query").says("Passed 1 test ");
    project.try_mesh("test shop.paid").exited(2).says("selects no test");
}

#[test]
fn a_failing_test_shows_its_rows_and_stops_the_plan() {
    let project = tested_project();
    let fails = |from: &str, to: &str, expected: &str| {
        project.write("tests/test_totals.yaml", &TEST.replace(from, to));
        project.try_mesh("test").exited(1).says(expected);
    };
    fails("{amount: 6}, ", "", "the CTE kept: the rows differ: 0 expected (-) and not found, 1 found (+)");
    fails("{amount: 6}", "{amount: 5.6}", "- 5.6");
    fails("third: 2,", "thrid: 2,", "did you mean `third`?");
    fails("raw.sales", "raw.other", "no input for raw.sales");
    let (first, second) = (TEST.lines().nth(13).unwrap(), TEST.lines().nth(14).unwrap());
    fails(&format!("{first}\n{second}"), &format!("{second}\n{first}"), "not in the query's order");
    fails(
        "third: 2,",
        "third: 2.5,",
        "tests/test_totals.yaml:2: test_rows (shop.totals): the rows differ: 1 expected (-) and not found, 1 found (+) and not expected
    day         third  amounts  seen
  - 2025-03-02  2.5    [6]      2025-04-01
  + 2025-03-02  2.0    [6]      2025-04-01",
    );
    project.try_mesh("plan --auto-apply").exited(1).says("1 of 1 test failed");
    assert!(!project.path().join("warehouse.db").exists());
    project.mesh("plan --skip-tests");
}

#[test]
fn tests_run_on_the_test_connection() {
    let project = Project::new(Engine::DuckDb);
    let connection = crate::harness::postgres_connection("mesh");
    project.edit(
        "config.yaml",
        "default_gateway",
        &format!("    test_connection: {connection}\ndefault_gateway"),
    );
    project.model("m", "dialect postgres", "SELECT SUM(n) / 2 AS half, MAX(at) AS at FROM raw.t");
    project.write("tests/test_m.yaml", "t:\n  model: shop.m\n  inputs: {raw.t: [{n: 7, at: 2025-03-01 10:00:00}]}\n  outputs: {query: [{half: 3, at: 2025-03-01T10:00}]}");
    project.mesh("test").says("Passed 1 test on postgres");
}

#[test]
fn tests_and_external_models_are_written_from_the_warehouse() {
    let project = tested_project();
    project.sql("CREATE SCHEMA raw; CREATE TABLE raw.sales AS SELECT DATE '2025-03-01' AS day, 4.50 AS amount, '007' AS code, '2025-01-01' AS note");
    let create = "create_test shop.totals --var start 2025-03-01 --var end 2025-03-01 --var execution_time 2025-03-05 --include-ctes";
    project.try_mesh(create).exited(2).says("add --query raw.sales");
    let create = format!("{create} --query raw.sales 'SELECT * FROM raw.sales LIMIT 5'");
    project.mesh(&create).says("tests/test_totals.yaml");
    project.try_mesh(&create).exited(2).says("--overwrite");
    project.mesh("test").says("Passed 1 test");
    project.edit("models/totals.sql", "/ 3", "/ 4");
    project.try_mesh("test").exited(1).says("- 2025-03-01  1.5");

    project.write("external_models.yaml", "- name: raw.sales\n  description: Tills\n");
    project.model("lost", "kind VIEW", "SELECT * FROM raw.missing");
    project.try_mesh("create_external_models --strict").exited(1).says("cannot describe raw.missing");
    project.mesh("create_external_models").says("Described 1 table");
    let listing = project.read("external_models.yaml");
    assert!(listing.contains("description: Tills") && listing.contains("amount: DECIMAL(3,"), "{listing}");
    project.mesh("info");
}

#[test]
fn format_rewrites_files_and_changes_no_plan() {
    let project = Project::new(Engine::DuckDb);
    project.write("models/m.sql", "model(name shop.m,kind FULL);select 1 as a, -- One\n 2 as b");
    project.write("models/own.sql", "model(name shop.own,formatting false);select 1 as a");
    project.plan(NOW);
    assert_eq!(project.try_mesh("format --check").exited(1).stdout, "models/m.sql\n");
    project.mesh("format").says("Formatted 1 file");
    project.mesh("format --check");
    assert_eq!(
        project.read("models/m.sql"),
        "model (\n  name shop.m,\n  kind FULL\n);\n\nSELECT\n  1 AS a, -- One\n  2 AS b\n"
    );
    assert_eq!(project.json(&format!("plan --execution-time {NOW}"))["has_changes"], false);
}

#[test]
fn two_models_with_one_text_have_a_table_each() {
    let project = Project::new(Engine::DuckDb);
    project.model("one", "kind INCREMENTAL_UNMANAGED", "SELECT @model_name AS origin");
    project.plan(NOW);
    project.model("two", "kind INCREMENTAL_UNMANAGED", "SELECT @model_name AS origin");
    project.plan(NOW);
    assert_eq!(
        project.sql("SELECT * FROM shop.one UNION ALL SELECT * FROM shop.two"),
        ["shop.one", "shop.two"]
    );
}
