//! Backfills into Iceberg on a real Trino, checked against Trino's own query log and its readers.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::cluster::{Node, most_at_once, via};
use crate::harness::{Engine, Project, wait_until};

#[test]
fn two_coordinators_and_three_workers_reach_the_limit_and_never_pass_it() {
    let project = Project::new(Engine::Iceberg);
    project.configure(", concurrent_tasks: 3", "  start: 1995-01-01");
    let kind = "kind INCREMENTAL_BY_TIME_RANGE (time_column orderdate, batch_size 6)";
    let in_batch = "WHERE orderdate BETWEEN @start_date AND @end_date";
    project.model(
        "orders",
        &format!("{kind}, audits (unique_values(columns := (orderkey)))"),
        &format!("SELECT orderkey, orderpriority, totalprice::decimal(12, 2) AS price, orderdate FROM tpch.tiny.orders {in_batch}"),
    );
    project.model("daily", kind, &format!("SELECT orderdate, orderpriority, count(*) AS n, sum(price) AS price FROM $S.orders {in_batch} GROUP BY 1, 2"));
    project.model(
        "totals",
        "kind FULL",
        "SELECT orderpriority, sum(n) AS n, sum(price) AS price FROM $S.daily GROUP BY 1",
    );
    let nodes = Node::many(&project, 3, "--capacity 2");
    project.mesh(&format!("plan --auto-apply --execution-time 1995-01-02 {}", via(&nodes)));
    let runs = [(); 2].map(|()| project.spawn(&format!("run --execution-time 1995-03-01 {}", via(&nodes))));
    runs.into_iter().for_each(|run| drop(run.wait().succeeded()));

    let direct = project.sql(
        "SELECT orderpriority, count(*), sum(CAST(totalprice AS decimal(12, 2))) FROM tpch.tiny.orders
         WHERE orderdate BETWEEN DATE '1995-01-01' AND DATE '1995-02-28' GROUP BY 1 ORDER BY 1",
    );
    assert_eq!((project.sql("SELECT * FROM $S.totals ORDER BY 1"), 5), (direct.clone(), direct.len()));
    let writes = project.sql(
        "SELECT to_unixtime(created), to_unixtime(\"end\") FROM system.runtime.queries
         WHERE regexp_like(query, '^/. mesh (write|stage) [^/]*model=$S[.]')",
    );
    assert_eq!(most_at_once(&writes), 3);
}

#[test]
fn sixteen_writers_on_one_table_all_finish() {
    for is_partitioned in [true, false] {
        let project = Project::new(Engine::Iceberg);
        project.configure(", concurrent_tasks: 16", "  start: 2025-01-01");
        let kind = format!(
            "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1, partition_by_time_column {is_partitioned})"
        );
        project.model("a", &kind, "SELECT @start_date AS d, n FROM (VALUES 1, 2, 3) AS t(n)");
        project.plan("2025-02-02");
        assert_eq!(project.sql("SELECT count(*), count(DISTINCT (d, n)) FROM $S.a"), ["96,96"]);
    }
}

#[test]
fn a_reader_sees_old_rows_or_new_audited_ones_while_a_restatement_fails_and_recovers() {
    let project = Project::new(Engine::Iceberg);
    project.configure(", concurrent_tasks: 2", "  start: 2025-03-01");
    let fill = |version: &str| {
        let days = "UNNEST(sequence(DATE '2025-03-01', DATE '2025-03-06')) AS days(d), UNNEST(sequence(1, 3)) AS ids(id)";
        project.source("events", &format!("SELECT d, id, CAST({version} AS varchar) AS v FROM {days}"));
    };
    fill("1");
    project.model(
        "a",
        "kind INCREMENTAL_BY_TIME_RANGE (time_column d, batch_size 1), audits (accepted_range(column := v, min_v := 1))",
        "SELECT d, id, v::int AS v FROM $S_raw.events WHERE d BETWEEN @start_date AND @end_date",
    );
    project.plan("2025-03-07");
    // One day fails its audit, and another its cast.
    fill("CASE day(d) WHEN 2 THEN '-1' WHEN 4 THEN 'n/a' ELSE '2' END");
    let versions = || {
        let days = project.sql("SELECT count(*), min(v), max(v) FROM $S.a GROUP BY d ORDER BY d");
        assert!(days.len() == 6 && days.iter().all(|day| day == "3,1,1" || day == "3,2,2"), "{days:?}");
        days.iter().map(|day| &day[4..]).collect::<String>()
    };

    let is_reading = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the restatement ends", || {
                !versions().is_empty() && !is_reading.load(Ordering::SeqCst)
            })
        });
        let mut nodes = Node::many(&project, 1, "");
        let restate = "plan --auto-apply --restate-model $S.a --execution-time 2025-03-07";
        let restatement = project.spawn(&format!("{restate} {}", via(&nodes)));
        for statement in ["stage", "publish"] {
            project.until(&format!(
                "count(*) > 0 FROM system.runtime.queries WHERE regexp_like(query, '^/. mesh {statement} [^/]*model=$S[.]')"
            ));
            nodes[0].restart(&project, "KILL");
        }
        assert_ne!(restatement.wait().code, 0);
        assert_eq!(versions(), "212122");
        fill("2");
        project.mesh("retry");
        is_reading.store(false, Ordering::SeqCst);
    });
    assert_eq!(versions(), "222222");
}
