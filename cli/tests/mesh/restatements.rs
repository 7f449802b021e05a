//! Restatements, and intervals that were missed.

use crate::daily::{BY_DAY, IN_RANGE, deployed, project};
use crate::harness::{Engine, Project};

#[test]
fn a_failed_restatement_keeps_the_old_rows_and_stays_owed() {
    let project = deployed(Engine::DuckDb, 4);
    project.set_source("2", "true");
    project.set_source("n/a", "day = 3");
    let failed = project.try_mesh("plan --restate-model shop.a --auto-apply").exited(1);
    failed
        .says("shop.a failed for 2025-03-03 (attempt 1")
        .says("n/a")
        .says("1 batch of 1 model")
        .says("mesh retry");
    assert_eq!([project.values("shop.a"), project.values("shop.b")], ["2,2,1,2"; 2]);
    project.set_source("2", "true");
    project.run("2025-03-05").says("ran 2 batches");
    assert_eq!([project.values("shop.a"), project.values("shop.b")], ["2,2,2,2"; 2]);
}

#[test]
fn a_full_models_batch_is_shown_as_all_rows_whatever_range_was_restated() {
    let project = project(Engine::DuckDb);
    project.model("f", "kind FULL, start '2025-03-01'", "SELECT d, v::INT AS v FROM $S_raw.source");
    project.plan("2025-03-04").says("shop.f all rows: done");
    project.mesh("run --model shop.f").says("shop.f all rows: done");
    project.set_source("n/a", "day = 3");
    let failed = project.try_mesh("run --model shop.f --start 2025-03-02 --end 2025-03-02").exited(1);
    failed.says("shop.f failed for all rows");
    assert_eq!(project.mesh("batches --model shop.f").stdout.matches("all rows").count(), 3);
    let id = project.json("batches --failed")[0]["id"].clone();
    project.mesh(&format!("logs {id}")).says("shop.f all rows, attempt 1");
}

#[test]
fn on_iceberg_a_failed_lookback_or_restatement_keeps_the_old_rows() {
    let project = project(Engine::Iceberg);
    project.remove("models/b.sql");
    project.edit("models/a.sql", "batch_size 1", "batch_size 1, lookback 1");
    project.plan("2025-03-03");
    project.set_source("n/a", "day <= 2");
    project.try_mesh("run --execution-time 2025-03-04").exited(1);
    project.try_mesh("run --model $S.a --start 2025-03-01 --end 2025-03-01").exited(1);
    assert_eq!(project.values("$S.a"), "1,1,1");
}

#[test]
fn a_table_that_is_rebuilt_in_several_batches_shows_its_old_rows_until_the_last() {
    for engine in [Engine::DuckDb, Engine::Postgres, Engine::Iceberg, Engine::Spark] {
        let project = Project::new(engine);
        let source = |rows: &str| {
            project.sql("DROP VIEW IF EXISTS $S_raw.source");
            project.sql(&format!("CREATE VIEW $S_raw.source AS SELECT CAST(d AS DATE) AS d, k, v FROM (VALUES {rows}) AS t(d, k, v)"));
        };
        project.sql("CREATE SCHEMA $S_raw");
        source("('2025-03-01', 1, '1'), ('2025-03-01', 9, '1'), ('2025-03-02', 2, '1')");
        let kind = "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key k, batch_size 1), start '2025-03-01'";
        project.model("a", kind, &format!("SELECT d, k, v::INT AS v FROM $S_raw.source {IN_RANGE}"));
        project.plan("2025-03-03");
        source("('2025-03-01', 1, '2'), ('2025-03-02', 2, 'n/a')");
        project.try_mesh("run --model $S.a").exited(1);
        assert_eq!(project.values("$S.a"), "1,1,1", "{engine:?}");
        source("('2025-03-01', 1, '3'), ('2025-03-02', 2, '3')");
        project.mesh("retry");
        assert_eq!(project.values("$S.a"), "2,3", "{engine:?}");
    }
}

#[test]
fn a_retry_keeps_the_first_execution_time() {
    let project = project(Engine::DuckDb);
    project.edit("models/a.sql", "AS v", "AS v, @execution_ds AS seen");
    project.plan("2025-03-02");
    project.set_source("n/a", "day = 2");
    project.try_mesh("run --execution-time 2025-03-03").exited(1);
    project.set_source("1", "true");
    project.run("2025-03-09");
    assert_eq!(
        project.sql("SELECT seen FROM shop.a WHERE day(d) IN (2, 3) ORDER BY d"),
        ["2025-03-03", "2025-03-09"]
    );
}

#[test]
fn an_earlier_start_reaches_children() {
    let project = project(Engine::DuckDb);
    project.edit("models/a.sql", "2025-03-01", "2025-03-03");
    project.plan("2025-03-05");
    project.edit("models/a.sql", "2025-03-03", "2025-03-01");
    project.plan("2025-03-05");
    assert_eq!([project.values("shop.a"), project.values("shop.b")], ["1,1,1,1"; 2]);
}

#[test]
fn a_late_parent_reaches_children() {
    let project = project(Engine::DuckDb);
    project.edit("models/a.sql", "start '", "cron '0 6 * * *', start '");
    project.edit("models/b.sql", "start '", "cron '0 1 * * *', start '");
    project.model(
        "keyed",
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key d), cron '0 1 * * *'",
        &format!("SELECT d, v FROM $S.a {IN_RANGE}"),
    );
    project.plan("2025-03-02 07:00");
    project.run("2025-03-03 02:00");
    project.run("2025-03-03 07:00");
    assert_eq!(["shop.a", "shop.b", "shop.keyed"].map(|table| project.values(table)), ["1,1"; 3]);
}

#[test]
fn a_lookback_reaches_children_through_views() {
    let project = project(Engine::DuckDb);
    project.edit("models/a.sql", "batch_size 1", "batch_size 1, lookback 2");
    project.model("between", "kind VIEW", "SELECT * FROM $S.a");
    project.model("c", BY_DAY, &format!("SELECT d, v FROM $S.between {IN_RANGE}"));
    project.plan("2025-03-04");
    project.set_source("2", "day = 2");
    project.run("2025-03-05");
    assert_eq!([project.values("shop.b"), project.values("shop.c")], ["1,2,1,1"; 2]);
}

#[test]
fn children_redo_the_range_that_they_really_read() {
    let project = project(Engine::DuckDb);
    let monthly =
        "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1), cron '@monthly', start '2025-02-01'";
    project.model(
        "monthly",
        monthly,
        &format!("SELECT date_trunc('month', d)::DATE AS d, sum(v) AS v FROM $S.a {IN_RANGE} GROUP BY 1"),
    );
    project.model("rolling", BY_DAY, "SELECT @end_date AS d, sum(v) AS v FROM $S.a WHERE d BETWEEN @start_date - INTERVAL 6 DAY AND @end_date");
    project.model("total", "kind FULL", "SELECT sum(v) AS v, 1 AS d FROM $S.b");
    project.model(
        "keyed",
        "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key d)",
        &format!("SELECT d, v FROM $S.a {IN_RANGE} AND v = 1"),
    );
    project.plan("2025-05-01");
    project.set_source("2", "day = 11");
    let plan =
        project.json("plan --restate-model shop_raw.source --start 2025-03-11 --end 2025-03-11 --auto-apply");
    let range = |model: &str| {
        let backfill = plan["work"]["backfills"]
            .as_array()
            .unwrap()
            .iter()
            .find(|backfill| backfill["model"] == model)
            .unwrap();
        ["start", "end"].map(|side| backfill["ranges"][0][side].as_str().unwrap()[5..10].to_owned())
    };
    assert_eq!(
        [range("shop.monthly"), range("shop.rolling"), range("shop.keyed")],
        [["03-01", "04-01"], ["03-11", "03-18"], ["03-01", "05-01"]]
    );
    assert!(plan["work"]["expected_ms"].is_number());
    assert_eq!([project.values("shop.monthly"), project.values("shop.total")], ["32"; 2]);
    assert_eq!(
        project
            .sql("SELECT (SELECT count(*) FROM shop.rolling WHERE v = 8), (SELECT count(*) FROM shop.keyed)"),
        ["7,30"]
    );
}

#[test]
fn a_restatement_in_prod_reaches_what_dev_holds() {
    let project = deployed(Engine::DuckDb, 3);
    project.edit("models/b.sql", "SELECT d, v", "SELECT d, v * 10 AS v");
    project.mesh("plan dev --auto-apply");
    project.set_source("2", "day = 2");
    project.try_mesh("run dev --model shop.a").exited(2).says("prod's own table");
    project.mesh("run --model shop.a --start 2025-03-02 --end 2025-03-02").says("ran 2 batches");
    project.mesh("plan --auto-apply").says("ran 1 batch");
    assert_eq!(project.values("shop.b"), "10,20,10");
}

#[test]
fn a_restated_full_model_is_given_all_of_its_history() {
    let project = project(Engine::DuckDb);
    let query = "SELECT count(*) AS days, @start_ds AS first FROM shop.a WHERE d <= @end_date";
    project.model("total", "kind FULL", query);
    project.plan("2025-03-05");
    for restatement in ["shop.a --start 2025-03-02 --end 2025-03-02", "shop.total"] {
        project.mesh(&format!("run --model {restatement}"));
        assert_eq!(project.sql("SELECT * FROM shop.total"), ["4,2025-03-01"]);
    }
    assert!(!project.mesh("status").stdout.contains("0001"));
}

#[test]
fn a_restatement_reaches_a_full_model_in_dev_that_starts_after_the_range() {
    let project = deployed(Engine::DuckDb, 4);
    project.model("total", "kind FULL, start '2025-03-04'", "SELECT sum(v) AS v FROM shop.a");
    project.mesh("plan dev --auto-apply");
    project.set_source("2", "day = 2");
    project.mesh("run --model shop.a --start 2025-03-02 --end 2025-03-02");
    project.mesh("plan --auto-apply");
    assert_eq!(project.sql("SELECT v FROM shop.total"), ["5"]);
}

#[test]
fn a_refused_or_empty_restatement_is_an_error() {
    let project = project(Engine::DuckDb);
    project.edit("models/b.sql", "batch_size 1", "batch_size 1, disable_restatement true");
    project.plan("2025-03-03");
    project.try_mesh("run --model shop.b").exited(2).says("disable_restatement");
    project.try_mesh("run --model shop.a --start 2030-01-01").exited(2).says("nothing is loaded");
    project.try_mesh("run --model shop.typo").exited(2);
    project.set_source("2", "true");
    project.mesh("run --model shop.a").says("shop.b keeps its rows");
    assert_eq!([project.values("shop.a"), project.values("shop.b")], ["2,2", "1,1"]);
}

#[test]
fn a_model_restates_itself_on_its_cron() {
    let project = project(Engine::DuckDb);
    project.edit(
        "models/a.sql",
        "batch_size 1",
        "batch_size 1, auto_restatement_cron '@weekly', auto_restatement_intervals 3",
    );
    project.plan("2025-03-07");
    project.set_source("2", "true");
    project.run("2025-03-08");
    assert_eq!(project.values("shop.b"), "1,1,1,1,1,1,2");
    project.run("2025-03-09");
    assert_eq!(project.values("shop.b"), "1,1,1,1,1,2,2,2");
    project.run("2025-03-09 12:00").says("Nothing is due");
}

#[test]
fn rows_that_fail_a_blocking_audit_never_replace_good_ones() {
    let project = project(Engine::DuckDb);
    project.edit("models/a.sql", "start '", "audits (accepted_range(column := v, max_v := 5)), start '");
    project.plan("2025-03-04");
    project.set_source("9", "day = 2");
    project.try_mesh("run --model shop.a").exited(3).says("accepted_range found 1 row");
    assert_eq!(project.values("shop.a"), "1,1,1");
    let id = &project.json("batches --failed")[0]["id"];
    project.mesh(&format!("logs {id}")).says("2025-03-02  9");
    project.mesh("audit").says("1 of 1 audit passed");
    project.edit("models/a.sql", "max_v := 5", "max_v := 0");
    project.try_mesh("audit").exited(3).says("found 3 rows");
    project.try_mesh("audit --start 2025-03-03").exited(3).says("found 1 row");
}

#[test]
fn batches_that_share_an_audit_each_get_their_own_verdict() {
    for engine in [Engine::DuckDb, Engine::Iceberg, Engine::Spark] {
        let project = project(engine);
        project.remove("models/b.sql");
        // Every day has the same value, which is no repeat within a batch, except on the 2nd.
        let twice = format!("SELECT d, v FROM $S_raw.source {IN_RANGE} AND d = DATE '2025-03-02'");
        let properties =
            format!("{BY_DAY}, audits (unique_values(columns := (v)), not_null(columns := (v)))");
        project.model(
            "a",
            &properties,
            &format!("SELECT d, v FROM $S_raw.source {IN_RANGE} UNION ALL {twice}"),
        );
        project
            .try_mesh("plan --auto-apply --execution-time 2025-03-04")
            .exited(3)
            .says("unique_values found 1 row");
        let batches = project.json("batches");
        let states: Vec<_> =
            batches.as_array().unwrap().iter().map(|batch| batch["state"].as_str().unwrap()).collect();
        assert_eq!(states, ["done", "failed", "done"], "{engine:?}");
    }
}
