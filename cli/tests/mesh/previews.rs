//! What is shown before anything is built: warnings, SQL, rows and differences.

use crate::daily::{BY_DAY, IN_RANGE, project};
use crate::harness::{Engine, Project};

#[test]
fn a_plan_warns_of_a_timestamp_that_is_filtered_by_dates() {
    let project = project(Engine::DuckDb);
    assert_eq!(project.json("plan")["warnings"], serde_json::json!([]));
    project.sql("CREATE VIEW $S_raw.events AS SELECT d + INTERVAL 9 HOUR AS ts FROM $S_raw.source");
    project.model("events", "kind VIEW", "SELECT ts FROM $S_raw.events");
    for from in ["$S_raw.events", "$S.events"] {
        project.model(
            "c",
            BY_DAY,
            &format!("SELECT ts::DATE AS d FROM {from} WHERE ts BETWEEN @start_ds AND @end_ds"),
        );
        project.mesh("plan").says("drops each batch's last day").says("@start_dt");
    }
}

#[test]
fn that_warning_follows_a_column_through_any_number_of_unbuilt_models() {
    let project = Project::new(Engine::DuckDb);
    project.source("events", "SELECT TIMESTAMP '2025-03-01 09:00' AS seen, DATE '2025-03-01' AS d");
    let columns = "seen AS passed, d + INTERVAL 1 HOUR AS computed, d::TIMESTAMP AS widened, seen::DATE AS d";
    project.model("m0", "kind VIEW", &format!("SELECT {columns} FROM $S_raw.events"));
    let reader = |name: &str, parent: usize, column: &str| {
        let query = format!("SELECT * FROM $S.m{parent} WHERE {column} BETWEEN @start_ds AND @end_ds");
        project.model(name, BY_DAY, &query);
    };
    (1..=250).for_each(|n| reader(&format!("m{n}"), n - 1, "d"));
    let timestamps = ["computed", "passed", "widened"];
    timestamps.iter().for_each(|column| reader(column, 250, column));
    let plan = project.json("plan --execution-time 2025-03-02");
    let warned =
        plan["warnings"].as_array().unwrap().iter().map(|text| text.as_str().unwrap().split('`').nth(1));
    assert_eq!(warned.collect::<Vec<_>>(), timestamps.map(Some));
}

#[test]
fn explain_shows_the_sql_and_runs_none() {
    let project = project(Engine::DuckDb);
    project.model(
        "c",
        BY_DAY,
        &format!("SELECT d, v FROM (SELECT d, sum(v) OVER () AS v FROM $S.a) {IN_RANGE}"),
    );
    let shown = project.mesh("plan --explain --execution-time 2025-03-03");
    shown
        .says("CREATE TABLE")
        .says("INSERT INTO")
        .says("first batch 2025-03-01")
        .says("waits for all of shop.a")
        .says("VIEW");
    assert!(project.physical().is_empty());
}

#[test]
fn diff_render_evaluate_and_table_diff_only_read() {
    let project = project(Engine::DuckDb);
    let evaluate = "evaluate shop.b --start 2025-03-07 --end 2025-03-08 --csv";
    assert_eq!(project.mesh(evaluate).stdout, "d,v\n2025-03-07,1\n2025-03-08,1\n");
    project.plan("2025-03-04");
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, IF(day(d) = 2, 9, v) AS v, 1 AS one");
    project.mesh("diff prod").says("shop.b (breaking)");
    project.mesh("render shop.b --start 2025-03-07 --end 2025-03-07").says("shop__a__").says("2025-03-07");
    project.mesh("plan dev --auto-apply --start 2025-03-02");
    project.try_mesh("table_diff prod:dev shop.b").exited(2).says("--on");
    let diff = project.json("table_diff prod:dev shop.b --on d --show-sample");
    let counts = ["same_rows", "changed_rows", "source_only_rows", "target_only_rows"]
        .map(|key| diff[key].as_u64().unwrap());
    assert_eq!((counts, &diff["added_columns"][0]["name"]), ([1, 1, 1, 0], &"one".into()));
    assert_eq!(diff["sample"][1], serde_json::json!(["2025-03-02", "both", "1", "9"]));
}
