//! Quick batches share a transaction, and each still ends as it would alone.

use serde_json::Value;

use crate::daily::{self, BY_DAY, IN_RANGE};
use crate::harness::{Engine, Project};

const ENGINES: [Engine; 2] = [Engine::DuckDb, Engine::Postgres];

/// Any batch counts as quick here, however busy the machine is.
fn project(engine: Engine, audits: &str) -> Project {
    let mut project = daily::project(engine);
    project.set("MESH_CONVOY_TIME", "10m");
    project.remove("models/b.sql");
    let query = format!("SELECT d, v::INT AS v FROM $S_raw.source {IN_RANGE}");
    project.model("a", &format!("{BY_DAY}, audits ({audits})"), &query);
    project
}

fn days(values: impl Fn(u32) -> &'static str) -> String {
    (1..=31).map(values).collect::<Vec<_>>().join(",")
}

/// Each failed batch's first day and number of attempts.
fn failed(project: &Project) -> Vec<(String, u64)> {
    let describe = |batch: &Value| {
        (batch["range"]["start"].as_str().unwrap()[..10].to_owned(), batch["attempts"].as_u64().unwrap())
    };
    let mut failed: Vec<_> =
        project.json("batches --failed").as_array().unwrap().iter().map(describe).collect();
    failed.sort();
    failed
}

fn commits(batches: &Value) -> usize {
    let ids = batches.as_array().unwrap().iter().map(|batch| batch["query_id"].as_str().unwrap());
    ids.collect::<std::collections::BTreeSet<_>>().len()
}

#[test]
fn with_a_convoy_time_of_zero_every_batch_commits_alone() {
    let project = project(Engine::Postgres, "not_null(columns := (v))");
    project.mesh("plan --auto-apply --execution-time 2025-04-01 --convoy-time 0");
    assert_eq!(commits(&project.json("batches --model $S.a")), 31);
    project.mesh("status --convoy-time 0ms");
    project.try_mesh("status --convoy-time 5").exited(2).says("a number and a unit");
    project.try_mesh("status --lease-ttl 0s").exited(2);
}

#[test]
fn quick_batches_share_commits_and_keep_their_own_statements_and_history() {
    // Every day has the same `v`, so it is unique only within a batch.
    let project = project(Engine::Postgres, "unique_values(columns := (v)), number_of_rows(threshold := 0)");
    project.model("n", BY_DAY, &format!("SELECT d, count(*) OVER () AS v FROM $S_raw.source {IN_RANGE}"));
    project.plan("2025-04-01");
    assert_eq!((project.values("$S.a"), project.values("$S.n")), (days(|_| "1"), days(|_| "1")));
    assert_eq!(project.batches_of("a"), 31);

    let batches = project.json("batches --limit 100 --model $S.a");
    assert!(commits(&batches) < 16, "{batches}");
    project.mesh(&format!("logs {}", batches[30]["id"])).says("CAST('2025-03-31' AS DATE)");
}

#[test]
fn an_error_or_a_failed_audit_fails_only_its_own_batch_and_leaves_the_old_rows() {
    for engine in ENGINES {
        let project = project(engine, "accepted_range(column := v, min_v := 0)");
        project.plan("2025-04-01");
        project.set_source("2", "true");
        project.set_source("-1", "day = 14");
        project.set_source("n/a", "day = 27");
        let restate = project.try_mesh("run --model $S.a --start 2025-03-01 --end 2025-03-31");
        restate.exited(1).says("accepted_range found 1 row");
        assert_eq!(project.values("$S.a"), days(|day| if day == 14 || day == 27 { "1" } else { "2" }));
        assert_eq!(failed(&project), [("2025-03-14".into(), 1), ("2025-03-27".into(), 1)]);

        project.set_source("2", "true");
        project.mesh("retry");
        assert_eq!(project.values("$S.a"), days(|_| "2"));
    }
}

#[test]
fn audits_that_need_a_query_of_their_own_or_only_warn_still_name_their_batch() {
    for engine in ENGINES {
        let audits =
            "number_of_rows(threshold := 0), accepted_range(column := v, max_v := 5, blocking := false)";
        let project = project(engine, audits);
        project.set_source("9", "day = 14");
        project.sql("DELETE FROM $S_raw.source WHERE d = DATE '2025-03-27'");
        let plan = project.try_mesh("plan --auto-apply --execution-time 2025-04-01");
        plan.exited(3).says("2025-03-14: done").says("accepted_range");
        assert_eq!(failed(&project), [("2025-03-27".into(), 1)]);
    }
}

#[test]
fn a_convoy_that_proves_slow_is_stopped_and_its_batches_run_alone() {
    let mut project = project(Engine::Postgres, "not_null(columns := (v))");
    project.set("MESH_CONVOY_TIME", "200ms");
    let slow = "(SELECT pg_sleep(CASE WHEN @start_ds = '2025-03-27' THEN 5 ELSE 0 END)::TEXT) = ''";
    project.edit("models/a.sql", IN_RANGE, &format!("{IN_RANGE} AND {slow}"));
    project.plan("2025-04-01");
    assert_eq!(project.values("$S.a"), days(|_| "1"));
    let batches = project.json("batches --limit 100 --model $S.a");
    assert!(batches.as_array().unwrap().iter().all(|batch| batch["attempts"] == 1));
}
