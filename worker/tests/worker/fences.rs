//! Once a step is settled, by any worker, it never writes.

use std::time::Duration;

use mesh_proto::{Evidence, FailureClass, Settled, Statement, Step, WorkerApi};
use mesh_sql::Dialect;

use crate::bench::{Bench, GATEWAY, on_engines, step, unique};

on_engines!(a_writer_that_wakes_after_a_take_over_writes_nothing on servers);
async fn a_writer_that_wakes_after_a_take_over_writes_nothing(bench: Bench) {
    let (id, successor) = (unique(), bench.other_worker());
    let late = step(vec![bench.insert("VALUES (1)"), bench.insert("VALUES (2)")]);
    let handle = bench.worker.prepare(&id, &late).await.unwrap();
    assert_eq!(successor.settle(&id, GATEWAY, &handle).await, Ok(Settled::Stopped));

    assert!(bench.worker.run(&id, None).await.unwrap().failure.is_some());
    assert_ne!(successor.settle(&id, GATEWAY, &handle).await.unwrap(), Settled::Committed);
    assert_eq!(bench.numbers().await, [""; 0]);
}

on_engines!(a_running_statement_has_ended_when_settle_returns on servers);
async fn a_running_statement_has_ended_when_settle_returns(bench: Bench) {
    let (id, schema) = (unique(), &bench.table.schema);
    let announce = Statement::Execute(format!("CREATE VIEW {schema}.started AS SELECT 1 AS one"));
    let mut slow = step(vec![announce, bench.slow_insert()]);
    slow.tag("attempt", &id);
    let handle = bench.worker.prepare(&id, &slow).await.unwrap();
    let running = match bench.dialect {
        Dialect::Postgres => format!(
            "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%attempt={id}%'"
        ),
        Dialect::Trino => format!(
            "SELECT 1 FROM system.runtime.queries WHERE state = 'RUNNING' AND query_id = '{}'",
            handle.query_id
        ),
        _ => format!("SHOW VIEWS IN {schema}"),
    };
    let take_over = async {
        bench.until_rows(&running).await;
        bench.other_worker().settle(&id, GATEWAY, &handle).await.unwrap()
    };
    let (result, settled) = tokio::join!(bench.worker.run(&id, None), take_over);

    assert_ne!(settled, Settled::Committed);
    assert!(result.unwrap().failure.is_some_and(|failure| failure.class != FailureClass::Permanent));
    assert!(bench.dialect == Dialect::Spark || bench.rows(&running).await.is_empty());
    assert_eq!(bench.numbers().await, [""; 0]);
}

on_engines!(a_successor_learns_that_a_step_committed: postgres = Postgres, trino = Trino);
async fn a_successor_learns_that_a_step_committed(bench: Bench) {
    let id = unique();
    let handle = bench.worker.prepare(&id, &step(vec![bench.insert("VALUES (1)")])).await.unwrap();
    assert_eq!(bench.worker.run(&id, None).await.unwrap().failure, None);
    assert_eq!(bench.other_worker().settle(&id, GATEWAY, &handle).await, Ok(Settled::Committed));
    assert_eq!(bench.numbers().await, ["1"]);
}

#[tokio::test]
async fn a_trino_view_that_could_still_be_replaced_is_not_settled() {
    let (bench, id) = (Bench::new(Dialect::Trino).await, unique());
    let replace =
        Statement::Execute(format!("CREATE OR REPLACE VIEW {}.shown AS SELECT 1 AS n", bench.table.schema));
    let handle = bench.worker.prepare(&id, &step(vec![replace])).await.unwrap();
    let successor = bench.other_worker();
    let mut settling = successor.settle(&id, GATEWAY, &handle);
    assert!(tokio::time::timeout(Duration::from_secs(2), &mut settling).await.is_err());

    // The writer wakes. Its statement may or may not take effect, but it has then ended.
    bench.worker.run(&id, None).await.unwrap();
    assert_ne!(settling.await.unwrap(), Settled::Stopped);
}

#[tokio::test]
async fn settling_an_old_step_leaves_the_next_on_its_connection_alone() {
    let (bench, old, new) = (Bench::new(Dialect::Postgres).await, unique(), unique());
    let handle = bench.worker.prepare(&old, &step(vec![bench.insert("VALUES (1)")])).await.unwrap();
    bench.worker.run(&old, None).await.unwrap();
    bench.worker.prepare(&new, &step(vec![bench.insert("VALUES (2)")])).await.unwrap();
    bench.other_worker().settle(&old, GATEWAY, &handle).await.unwrap();
    assert_eq!(bench.worker.run(&new, None).await.unwrap().failure, None);
    assert_eq!(bench.numbers().await, ["1", "2"]);
}

#[tokio::test]
async fn a_marker_tells_the_next_duckdb_process_what_committed() {
    let bench = Bench::new(Dialect::DuckDb).await;
    let evidence = Some(Evidence::Marker { table: format!("{}.markers", bench.table.schema) });
    let append = Step { repeatable: false, evidence, ..step(vec![bench.insert("VALUES (1)")]) };
    let committed = bench.worker.prepare("committed", &append).await.unwrap();
    bench.worker.run("committed", None).await.unwrap();
    let abandoned = bench.worker.prepare("abandoned", &append).await.unwrap();
    bench.worker.drain(Duration::ZERO).await;

    let next = bench.other_worker();
    assert_eq!(next.settle("committed", GATEWAY, &committed).await, Ok(Settled::Committed));
    assert_eq!(next.settle("abandoned", GATEWAY, &abandoned).await, Ok(Settled::Stopped));
}

#[tokio::test]
async fn iceberg_snapshots_settle_a_query_that_trino_has_forgotten() {
    let bench = Bench::new(Dialect::Trino).await;
    let sql = format!(
        "SELECT element_at(summary, 'trino_query_id') FROM {}.\"numbers$snapshots\"",
        bench.table.schema
    );
    let append =
        Step { evidence: Some(Evidence::QueryIds { sql }), ..step(vec![bench.insert("VALUES (1)")]) };
    for (runs, expected) in [(true, Settled::Committed), (false, Settled::Stopped)] {
        let id = unique();
        let mut handle = bench.worker.prepare(&id, &append).await.unwrap();
        if runs {
            bench.worker.run(&id, None).await.unwrap();
        }
        // The registration gets an id that Trino never gave out, as after a restart.
        let mut fence: serde_json::Value = serde_json::from_str(&handle.fence).unwrap();
        let forgotten = fence["engine"].to_string().replace(&handle.query_id, "20200101_000000_00000_aaaaa");
        fence["engine"] = serde_json::from_str(&forgotten).unwrap();
        handle.fence = fence.to_string();
        assert_eq!(bench.other_worker().settle(&id, GATEWAY, &handle).await, Ok(expected));
    }
}

on_engines!(a_drain_stops_what_outlasts_its_grace);
async fn a_drain_stops_what_outlasts_its_grace(bench: Bench) {
    let id = unique();
    bench.worker.prepare(&id, &step(vec![bench.slow_insert()])).await.unwrap();
    let (result, ()) =
        tokio::join!(bench.worker.run(&id, None), bench.worker.drain(Duration::from_millis(300)));
    assert_eq!(result.unwrap().failure.unwrap().class, FailureClass::Cancelled);
    assert_eq!(bench.worker.prepare(&unique(), &step(Vec::new())).await, Err(mesh_proto::CallError::Busy));
    assert_eq!(bench.numbers().await, [""; 0]);
}
