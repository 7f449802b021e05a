//! Comparing two tables, on each engine.

use serde_json::{Value, json};

use crate::harness::{Engine, Project};

const ENGINES: [Engine; 3] = [Engine::DuckDb, Engine::Postgres, Engine::Iceberg];
const DIFF: &str = "table_diff $S_raw.s:$S_raw.t";

fn tables(engine: Engine, source: &str, target: &str) -> Project {
    let project = Project::new(engine);
    project.sql("CREATE SCHEMA $S_raw");
    project.sql(&format!("CREATE TABLE $S_raw.s AS {source}"));
    project.sql(&format!("CREATE TABLE $S_raw.t AS {target}"));
    project
}

/// The rows that are the same, changed, only in the source and only in the target.
fn counts(diff: &Value) -> [u64; 4] {
    ["same_rows", "changed_rows", "source_only_rows", "target_only_rows"]
        .map(|key| diff[key].as_u64().unwrap())
}

/// The source has the keys 1, NULL and 3, and the target NULL, 3 and 4. Row 3 differs in every column.
fn diff(engine: Engine, columns: usize) -> Value {
    let rows = |ids: &str, third: &str| {
        let list: String =
            (0..columns).map(|at| format!(", CASE WHEN id = 3 THEN {third} ELSE id END AS c{at}")).collect();
        format!("SELECT id{list} FROM (VALUES {ids}) AS ids (id)")
    };
    let project = tables(engine, &rows("(1), (NULL), (3)", "3"), &rows("(NULL), (3), (4)", "NULL"));
    let diff = project.json(&format!("{DIFF} --on id --show-sample"));
    assert_eq!(counts(&diff), [1; 4]);
    assert_eq!(
        diff["changed_by_column"],
        (0..columns).map(|at| json!([format!("c{at}"), 1])).collect::<Value>()
    );
    diff
}

#[test]
fn rows_are_counted_and_sampled_by_how_they_differ() {
    for engine in ENGINES {
        let sample =
            json!([["1", "source", "1", null], ["3", "both", "3", null], ["4", "target", null, "4"]]);
        assert_eq!(diff(engine, 1)["sample"], sample);
    }
}

#[test]
fn the_widest_table_that_postgres_allows_is_compared_in_every_column() {
    let diff = diff(Engine::Postgres, 1_599);
    assert_eq!(diff["sample_columns"].as_array().unwrap().last().unwrap(), "target c499");
    assert_eq!(diff["sample"][1][1_000], "3");
}

#[test]
fn spark_pairs_rows_as_the_other_engines_do() {
    assert_eq!(diff(Engine::Spark, 1)["sample"][1], json!(["3", "both", "3", null]));
}

#[test]
fn a_null_in_a_key_matches_only_a_null() {
    let rows = |values: &str| format!("SELECT * FROM (VALUES {values}) AS given (a, b, v)");
    let source = rows("(1, NULL, 1), (NULL, 'x', 2), (NULL, NULL, 3), (2, NULL, 4)");
    let target = rows("(1, NULL, 1), (NULL, 'x', 2), (NULL, NULL, 0), (2, '', 4)");
    for engine in ENGINES {
        let diff = tables(engine, &source, &target).json(&format!("{DIFF} --on a,b"));
        assert_eq!(counts(&diff), [2, 1, 1, 1]);
    }
}

#[test]
fn keys_that_are_arrays_or_bytes_match_when_null_too() {
    for (engine, full, empty) in [
        (Engine::Postgres, "ARRAY[1]", "'{}'"),
        (Engine::Iceberg, "ARRAY[1]", "ARRAY[]"),
        (Engine::Iceberg, "X'ff'", "X''"),
    ] {
        let rows = format!("SELECT * FROM (VALUES ({full}, 1), ({empty}, 2), (NULL, 3)) AS given (id, v)");
        assert_eq!(counts(&tables(engine, &rows, &rows).json(&format!("{DIFF} --on id"))), [3, 0, 0, 0]);
    }
}

#[test]
fn a_key_that_repeats_is_refused() {
    let rows = |values: &str| format!("SELECT * FROM (VALUES {values}) AS given (id, v)");
    for engine in ENGINES {
        let project = tables(engine, &rows("(1, 1), (NULL, 2)"), &rows("(1, 1), (1, 2), (1, 3), (NULL, 2)"));
        let refused = project.try_mesh(&format!("{DIFF} --on id")).exited(2);
        refused.says("not unique in").says("_raw.t: 3 rows have id = 1");
        assert_eq!(counts(&project.json(&format!("{DIFF} --on id,v"))), [2, 0, 0, 2]);
        assert_eq!(counts(&project.json(&format!("{DIFF} --on id --where v=1"))), [1, 0, 0, 0]);
    }
}

#[test]
fn postgres_types_with_no_equality_are_compared() {
    let row = |json: &str, number: u8| {
        format!(
            "SELECT 1 AS id, '{json}'::json AS spaced, '[{number}]'::json AS j, ARRAY['{json}'::json] AS js, \
             point(0, {number}) AS p, box(point(0, {number}), point(1, {number})) AS b"
        )
    };
    let project = tables(Engine::Postgres, &row("[1,2]", 1), &row("[1,  2]", 2));
    let diff = project.json(&format!("{DIFF} --on id --show-sample"));
    assert_eq!(diff["changed_by_column"], json!([["j", 1], ["p", 1], ["b", 1]]));
    assert_eq!(diff["sample"][0][3], "[2]");
}

#[test]
fn columns_are_named_in_any_case_and_must_exist() {
    let project = tables(Engine::Postgres, "SELECT 1 AS id, 1 AS v", r#"SELECT 1 AS "ID", 2 AS "V", 3 AS w"#);
    assert_eq!(counts(&project.json(&format!("{DIFF} --on id"))), [0, 1, 0, 0]);
    assert_eq!(counts(&project.json(&format!("{DIFF} --on id --skip-columns V,w"))), [1, 0, 0, 0]);
    project.try_mesh(&format!("{DIFF} --on id --skip-columns vv")).exited(2).says("`vv` is not a column");
}
