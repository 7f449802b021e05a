//! Comparing two tables, on each engine.

use serde_json::{Value, json};

use crate::harness::{Engine, Project};

/// The source has rows 1 to 3 and the target 2 to 4. Row 3 differs in every column.
fn diff(engine: Engine, columns: usize) -> Value {
    let project = Project::new(engine);
    project.sql("CREATE SCHEMA $S_raw");
    for (table, ids, third) in [("s", "(1), (2), (3)", "3"), ("t", "(2), (3), (4)", "NULL")] {
        let list: String =
            (0..columns).map(|at| format!(", CASE WHEN id = 3 THEN {third} ELSE id END AS c{at}")).collect();
        project
            .sql(&format!("CREATE TABLE $S_raw.{table} AS SELECT id{list} FROM (VALUES {ids}) AS ids (id)"));
    }
    let diff = project.json("table_diff $S_raw.s:$S_raw.t --on id --show-sample");
    let counts = ["same_rows", "changed_rows", "source_only_rows", "target_only_rows"].map(|key| &diff[key]);
    assert_eq!(counts, [1; 4].map(Value::from).each_ref());
    assert_eq!(
        diff["changed_by_column"],
        (0..columns).map(|at| json!([format!("c{at}"), 1])).collect::<Value>()
    );
    diff
}

#[test]
fn rows_are_counted_and_sampled_by_how_they_differ() {
    for engine in [Engine::DuckDb, Engine::Postgres, Engine::Iceberg] {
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
