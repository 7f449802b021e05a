//! Real coordinators and workers that overlap, die, freeze and lose replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::cluster::{Direction, Node, Proxy, engine_port, most_at_once, via};
use crate::harness::{Engine, Project, wait_until};

const WAITING: &str = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";

/// A Postgres project whose daily model `a` is loaded through 2025-01-01. The batch of each day in
/// `gated` waits for its row to go. A batch fails if another is still computing its day. No convoy
/// forms, so that `calls` counts attempts.
pub fn gated(settings: &str) -> Project {
    let mut project = Project::new(Engine::Postgres);
    project.set("MESH_CONVOY_TIME", "0");
    project.sql(
        "CREATE TABLE gated (d date); CREATE SEQUENCE calls;
         CREATE FUNCTION call(day date) RETURNS bigint LANGUAGE plpgsql AS $$
         DECLARE number bigint := nextval('calls');
         BEGIN
           ASSERT pg_try_advisory_xact_lock(day - DATE '2025-01-01'), 'two statements for one day';
           WHILE EXISTS (SELECT FROM gated WHERE d = day) LOOP PERFORM pg_sleep(0.02); END LOOP;
           RETURN number;
         END $$",
    );
    let kind =
        format!("kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1{settings}), start '2025-01-01'");
    project.model("a", &kind, "SELECT @start_date AS d, call(@start_date) AS call");
    project.plan("2025-01-02");
    project
}

fn run_until(day: &str, nodes: &[Node]) -> String {
    format!("run --execution-time {day} --lease-ttl 3s {}", via(nodes))
}

impl Project {
    pub fn gate(&self, days: &str) {
        self.sql(&format!("DELETE FROM gated; INSERT INTO gated SELECT unnest('{{{days}}}'::date[])"));
    }

    /// Waits until exactly this many batches are at their gates.
    pub fn until_waiting(&self, count: usize) {
        self.until(&format!("count(*) = {count} {WAITING}"));
    }

    /// Its rows, its days, and how many batches have been computed.
    fn totals(&self) -> Vec<String> {
        self.sql("SELECT count(*), count(DISTINCT d), (SELECT last_value FROM calls) FROM $S.a")
    }
}

#[test]
fn two_coordinators_and_eight_workers_share_the_work_within_the_limit() {
    let project = gated(", batch_concurrency 2");
    project.sql(
        "CREATE TABLE spans (began numeric, ended numeric); ALTER FUNCTION call RENAME TO untimed;
         CREATE FUNCTION call(day date) RETURNS bigint LANGUAGE sql AS $$
           SELECT pg_sleep(0.03); SELECT untimed(day);
           INSERT INTO spans VALUES (extract(epoch FROM statement_timestamp()), extract(epoch FROM clock_timestamp()));
           SELECT 0 $$",
    );
    project.gate("2025-01-02,2025-01-03");
    let nodes = Node::many(&project, 8, "");
    let runs = [(); 2].map(|()| project.spawn(&format!("run --execution-time 2025-02-11 {}", via(&nodes))));
    project.until_waiting(2);
    project.gate("");
    runs.into_iter().for_each(|run| drop(run.wait().succeeded()));
    assert_eq!(project.totals(), ["41,41,41"]);
    assert_eq!(most_at_once(&project.sql("SELECT * FROM spans")), 2);
}

#[test]
fn batches_that_create_an_index_do_not_deadlock() {
    let project = crate::daily::project(Engine::Postgres);
    let index =
        "AND (SELECT pg_sleep(0.2)::TEXT) = '';\nCREATE INDEX IF NOT EXISTS by_day ON @this_model (d);";
    project.edit("models/a.sql", "@end_date", &format!("@end_date {index}"));
    project.plan("2025-03-05");
    let batches = project.json("batches --model $S.a");
    assert!(batches.as_array().unwrap().iter().all(|batch| batch["attempts"] == 1), "{batches}");
    assert_eq!(project.values("$S.a"), "1,1,1,1");
}

/// Starts January 2 on the first of two workers, and leaves it waiting at its gate.
fn start_on_first_worker(project: &Project, options: &str) -> (Vec<Node>, crate::harness::Process) {
    project.gate("2025-01-02");
    let mut nodes = Node::many(project, 2, options);
    nodes[1].end("KILL");
    let run = project.spawn(&run_until("2025-01-03", &nodes));
    project.until_waiting(1);
    nodes[1].revive(project);
    (nodes, run)
}

#[test]
fn a_frozen_worker_neither_writes_nor_records_when_it_wakes() {
    let project = gated("");
    let (mut nodes, run) = start_on_first_worker(&project, "");
    nodes[0].process.signal("STOP");
    project.until("last_value >= 3 FROM calls");
    project.gate("");
    run.wait().succeeded();
    let written = project.sql("SELECT * FROM $S.a ORDER BY d");
    nodes[0].process.signal("CONT");
    nodes[0].end("TERM");
    assert_eq!(project.sql("SELECT * FROM $S.a ORDER BY d"), written);
    assert!(written.len() == 2 && written[1] != "2025-01-02,2", "{written:?}");
}

#[test]
fn a_long_statement_has_ended_before_its_retry_writes() {
    for (signal, attempts) in [("TERM", 1), ("KILL", 2)] {
        let project = gated("");
        let (mut nodes, run) = start_on_first_worker(&project, "--grace 1s");
        nodes[0].end(signal);
        project.until("last_value >= 3 FROM calls");
        project.gate("");
        run.wait().succeeded();
        assert_eq!(project.totals(), ["2,2,3"]);
        let batches = project.json("batches --model $S.a");
        let most = batches.as_array().unwrap().iter().map(|batch| batch["attempts"].as_u64().unwrap()).max();
        assert_eq!(most, Some(attempts), "after SIG{signal}: {batches}");
    }
}

#[test]
fn work_goes_on_after_a_worker_and_then_a_coordinator_are_killed() {
    let project = gated(", batch_concurrency 1");
    project.gate("2025-02-19");
    let mut nodes = Node::many(&project, 1, "");
    let first = project.spawn(&run_until("2025-04-11", &nodes));
    project.until_waiting(1);
    let doomed = project.sql(&format!("SELECT pid {WAITING}")).concat();
    nodes[0].restart(&project, "KILL");
    project.until(&format!("count(*) = 1 {WAITING} AND pid <> {doomed}"));
    drop(first);

    let second = project.spawn(&run_until("2025-04-11", &nodes));
    project.gate("");
    second.wait().succeeded();
    // Only the statement of the dead worker ran twice. That of the dead coordinator was adopted.
    assert_eq!(project.totals(), ["100,100,101"]);
}

#[test]
fn a_convoy_outlives_its_coordinator_and_is_done_again_after_its_worker() {
    for kills_worker in [true, false] {
        let mut project = gated(", batch_concurrency 1");
        project.set("MESH_CONVOY_TIME", "10m");
        project.gate("2025-02-19");
        let mut nodes = Node::many(&project, 1, "");
        let first = project.spawn(&run_until("2025-04-11", &nodes));
        project.until_waiting(1);
        let finished = project.sql("SELECT * FROM $S.a ORDER BY d");
        let uncommitted = 50 - finished.len();
        assert!(uncommitted > 1, "the batch at the gate follows others");
        drop(first);
        if kills_worker {
            nodes[0].restart(&project, "KILL");
        }
        let second = project.spawn(&run_until("2025-04-11", &nodes));
        wait_until("the take-over", || second.log().contains("took over"));
        if kills_worker {
            project.until("last_value > 50 FROM calls");
        }
        project.gate("");
        second.wait().succeeded();
        let calls = if kills_worker { 100 + uncommitted } else { 100 };
        assert_eq!(project.totals(), [format!("100,100,{calls}")]);
        assert!(project.sql("SELECT * FROM $S.a ORDER BY d").starts_with(&finished));
    }
}

#[test]
fn an_interrupt_or_a_cancel_stops_statements_at_the_engine() {
    for is_cancel in [false, true] {
        let project = gated(", batch_concurrency 2");
        project.gate("2025-01-05,2025-01-06");
        let nodes = Node::many(&project, 1, "");
        let run = project.spawn(&format!("run --execution-time 2026-05-17 {}", via(&nodes)));
        project.until_waiting(2);
        if is_cancel {
            let batches = project.json("batches");
            let running =
                batches.as_array().unwrap().iter().find(|batch| batch["state"] == "running").unwrap();
            project.mesh(&format!("cancel {} {}", running["job"], via(&nodes)));
        } else {
            run.signal("INT");
        }
        assert_ne!(run.wait().code, 0);
        assert_eq!(project.sql(&format!("SELECT count(*) {WAITING}")), ["0"]);
        assert_eq!(project.totals(), ["4,4,6"]);
    }
}

#[test]
fn a_lost_reply_to_a_commit_doubles_no_rows() {
    let mut project = Project::new(Engine::Postgres);
    project.configure(", concurrent_tasks: 1, sslmode: disable", "  start: 2025-03-01");
    let proxy = Proxy::before_engine(&mut project, engine_port(Engine::Postgres));
    let five = "SELECT @start_date AS d, id, 'five rows' AS note FROM generate_series(1, 5) AS id";
    project.model("by_time", "kind INCREMENTAL_BY_TIME_RANGE (time_column d)", five);
    project.model("appended", "kind INCREMENTAL_UNMANAGED", five);
    project.model("history", "kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [note])", five);
    let (lost, mut seen, mut is_committing) = (Arc::new(AtomicUsize::new(0)), Vec::new(), false);
    let count = lost.clone();
    proxy.tap(move |direction, text| {
        if direction == Direction::Request {
            let model = ["by_time", "appended", "history"].into_iter().find(|model| text.contains(model));
            is_committing = text.contains("five rows") && text.contains("COMMIT") && !seen.contains(&model);
            seen.extend(is_committing.then_some(model));
        }
        let is_lost = direction == Direction::Reply && is_committing && text.contains("COMMIT");
        count.fetch_add(is_lost.into(), Ordering::SeqCst);
        !is_lost
    });
    project.plan("2025-03-02");
    assert_eq!(lost.load(Ordering::SeqCst), 3);
    let counts = ["by_time", "appended", "history"].map(|model| format!("(SELECT count(*) FROM $S.{model})"));
    assert_eq!(project.sql(&format!("SELECT {}", counts.join(", "))), ["5,5,5"]);
}

#[test]
fn a_unique_key_model_keeps_its_rows_from_worker_to_worker() {
    let project = gated("");
    let kind = "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id, batch_size 1), start '2025-01-01'";
    project.model("a", kind, "SELECT extract(day FROM @start_date)::int AS id, call(@start_date) AS call");
    project.gate("2025-01-01,2025-01-02,2025-01-03");
    let mut nodes = Node::many(&project, 1, "");
    let plan = project.spawn(&format!("plan --auto-apply --run --execution-time 2025-01-04 {}", via(&nodes)));
    for (calls, still_gated) in [(2, "2025-01-02,2025-01-03"), (3, "2025-01-03")] {
        project.until(&format!("last_value >= {calls} FROM calls"));
        project.until_waiting(1);
        // The first worker drains, and the second dies in the middle of its batch.
        nodes[0].process.signal(if calls == 2 { "TERM" } else { "KILL" });
        project.gate(still_gated);
        wait_until("the worker ends", || nodes[0].process.has_ended());
        nodes[0].revive(&project);
    }
    project.gate("");
    plan.wait().succeeded();
    assert_eq!(project.sql("SELECT id FROM $S.a ORDER BY id"), ["1", "2", "3"]);
}

#[test]
fn a_spark_insert_outlasts_its_stream_and_a_cut_and_is_written_once() {
    let mut project = Project::new(Engine::Spark);
    let proxy = Proxy::before_engine(&mut project, engine_port(Engine::Spark));
    // The test server ends each stream after 3 s.
    let slow = "SELECT @start_date AS d, reflect('java.lang.Thread', 'sleep', 1500L) AS slept FROM range(0, 5, 1, 1)";
    project.model("a", "kind INCREMENTAL_BY_TIME_RANGE (time_column d), start '2025-03-01'", slow);
    let (inserts, mut is_armed) = (Arc::new(AtomicUsize::new(0)), false);
    let count = inserts.clone();
    proxy.tap(move |direction, text| {
        let is_insert = direction == Direction::Request && text.contains("INSERT OVERWRITE");
        is_armed |= is_insert && count.fetch_add(1, Ordering::SeqCst) == 0;
        // The replies of an operation carry its id, and pings do not.
        let is_cut = is_armed && direction == Direction::Reply && text.matches('-').count() > 8;
        is_armed &= !is_cut;
        !is_cut
    });
    project.plan("2025-03-02");
    assert_eq!(project.sql("SELECT count(*) FROM $S.a"), ["5"]);
    assert_eq!(inserts.load(Ordering::SeqCst), 1);
}
