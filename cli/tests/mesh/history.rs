//! Edits, cancels and restatements that could cost a table its history, or leave a child stale.

use crate::daily::{BY_DAY, IN_RANGE, deployed, project};
use crate::harness::{Engine, Project};

const BY_KEY: &str = "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key d, batch_size 1), start '2025-03-01'";

fn cancel_and_follow(project: &Project) {
    let remainders =
        project.json(&format!("cancel {}", project.json("jobs")["jobs"][0]["id"]))["remainders"].clone();
    remainders.as_array().unwrap().iter().for_each(|job| _ = project.try_mesh(&format!("resume {job}")));
    project.set_source("2", "true");
    project.run("2025-03-04");
}

#[test]
fn children_follow_a_rebuild_that_was_cancelled_half_way() {
    let project = project(Engine::DuckDb);
    project.edit("models/a.sql", BY_DAY, BY_KEY);
    project.plan("2025-03-04");
    project.set_source("2", "true");
    project.set_source("n/a", "day = 2");
    project.try_mesh("run --model shop.a").exited(1);
    cancel_and_follow(&project);
    assert_eq!([project.values("shop.a"), project.values("shop.b")], ["2,2,2"; 2]);
}

#[test]
fn a_keyed_child_follows_a_failed_batch_of_a_cancelled_job() {
    let project = project(Engine::DuckDb);
    project.edit("models/b.sql", BY_DAY, BY_KEY);
    project.plan("2025-03-04");
    project.set_source("2", "true");
    project.set_source("n/a", "day = 1");
    project.try_mesh("run --model shop.a").exited(1);
    cancel_and_follow(&project);
    assert_eq!([project.values("shop.a"), project.values("shop.b")], ["2,2,2"; 2]);
}

#[test]
fn restating_a_source_covers_the_windows_of_its_readers_or_warns() {
    let project = project(Engine::DuckDb);
    let rolling = "SELECT @end_date AS d, sum(v::INT) AS v FROM $S_raw.source WHERE d BETWEEN @start_date - INTERVAL 1 DAY AND @end_date";
    project.model("rolling", BY_DAY, rolling);
    project.model(
        "unproven",
        BY_DAY,
        &format!("SELECT * FROM (SELECT d, sum(v) OVER (ORDER BY d) AS v FROM $S.a) {IN_RANGE}"),
    );
    project.model("log", "kind INCREMENTAL_UNMANAGED", &format!("SELECT d, v FROM $S_raw.source {IN_RANGE}"));
    project.plan("2025-03-05");
    project.set_source("5", "day = 2");
    let restated = project.mesh("run --model shop_raw.source --start 2025-03-02 --end 2025-03-02");
    restated.says("shop.unproven does not show which rows of shop.a").says("shop.log keeps its rows");
    assert_eq!(project.values("shop.rolling"), "1,6,6,2");
}

#[test]
fn going_back_to_a_text_that_dev_once_had_keeps_the_history_of_prod() {
    let project = project(Engine::DuckDb);
    project.model(
        "log",
        "kind INCREMENTAL_UNMANAGED, start '2025-03-01'",
        &format!("SELECT d, 1 AS v FROM $S.a {IN_RANGE}"),
    );
    project.mesh("plan dev --auto-apply --execution-time 2025-03-02");
    project.edit("models/log.sql", "1 AS v", "2 AS v");
    project.plan("2025-03-03");
    project.edit("models/log.sql", "2 AS v", "1 AS v");
    project.mesh("plan --auto-apply --run --execution-time 2025-03-04");
    assert_eq!(project.values("shop.log"), "2,2,1");
    project.edit("models/log.sql", "start '2025-03-01'", "start '2025-02-01'");
    project.mesh("plan --auto-apply --run --execution-time 2025-03-04");
    assert_eq!(project.values("shop.log"), "2,2,1");
    project.edit("models/log.sql", "start '", "partitioned_by v, start '");
    project.try_mesh("plan").exited(2).says("lose its history");
}

#[test]
fn what_reads_an_altered_table_is_checked_before_it_is_altered() {
    let project = deployed(Engine::DuckDb, 2);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v AS w");
    project.model("total", "kind FULL", "SELECT sum(nope) AS n FROM $S.b");
    project
        .try_mesh("plan --forward-only --auto-apply --allow-destructive-model shop.b")
        .exited(2)
        .says("nope");
    assert_eq!(project.values("shop.b"), "1,1");
}

#[test]
fn a_breaking_change_stays_breaking_under_a_forward_only_one() {
    let project = deployed(Engine::DuckDb, 2);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v * 2 AS v");
    project.mesh("plan dev --auto-apply");
    project.edit("models/b.sql", "AS v", "AS v, 1 AS one");
    project.mesh("plan dev --auto-apply --forward-only");
    project.mesh("plan --auto-apply");
    assert_eq!(project.values("shop.b"), "2,2");
}

#[test]
fn a_new_audit_runs_on_the_rows_that_are_there() {
    let project = deployed(Engine::DuckDb, 2);
    project.edit("models/a.sql", "start '", "audits (unique_values(columns := (v))), start '");
    project.plan("2025-03-03").says("ran 0 batches");
    project.edit("models/a.sql", "audits (", "audits (accepted_range(column := v, min_v := 2), ");
    project.try_mesh("plan --auto-apply").exited(3).says("accepted_range fails for 1 rows");
}

#[test]
fn a_child_that_reads_whole_rows_is_rebuilt_when_they_gain_a_column() {
    let project = deployed(Engine::DuckDb, 1);
    project.model("whole", "kind FULL", "SELECT to_json(t)::TEXT LIKE '%one%' AS has_one FROM $S.a t");
    project.plan("2025-03-02");
    project.edit("models/a.sql", "AS v", "AS v, 1 AS one");
    project.plan("2025-03-02");
    assert_eq!(project.sql("SELECT has_one FROM shop.whole"), ["true"]);
}

#[test]
fn without_views_a_new_model_never_inherits_the_rows_of_a_removed_one() {
    let project = project(Engine::DuckDb);
    project.configure("", "virtual_environment_mode: dev_only");
    project.plan("2025-03-02");
    let b = project.read("models/b.sql");
    project.remove("models/b.sql");
    project.plan("2025-03-02");
    project.write("models/b.sql", &b.replace("SELECT d, v", "SELECT d, v * 7 AS v"));
    project.try_mesh("plan --auto-apply").exited(2).says("janitor --ignore-ttl");
    project.mesh("janitor --ignore-ttl");
    project.plan("2025-03-02");
    assert_eq!(project.values("shop.b"), "7");
}

#[test]
fn a_failed_plan_never_holds_a_run_up() {
    let project = project(Engine::DuckDb);
    project.edit("models/a.sql", "2025-03-01", "2025-03-02");
    project.model("latest", "kind FULL", "SELECT max(d) AS d FROM $S.a");
    project.plan("2025-03-03");
    project.set_source("n/a", "day = 1");
    project.edit("models/a.sql", "2025-03-02", "2025-03-01");
    project.try_mesh("plan --auto-apply").exited(1);
    project.run("2025-03-05");
    assert_eq!(project.sql("SELECT d FROM shop.latest"), ["2025-03-04"]);
}
