//! Spark's statements for Iceberg and Delta, run on Sail. Its catalog lasts for one session, so all the
//! statements of a test go in one step.

use mesh_connection::Connection;
use mesh_proto::{Statement, Step, WorkerApi};
use mesh_sql::Dialect;
use mesh_worker::Worker;
use serde_json::json;

use crate::case::{BY_TIME, Case, march};

/// Each execution time sees other rows.
const QUERY: &str = "SELECT id, v, CAST(d AS date) AS d FROM (VALUES
    (1, 10, '2025-03-01', '2025-03-02'), (2, 10, '2025-03-01', '2025-03-02'),
    (1, 20, '2025-03-02', '2025-03-03')) AS t(id, v, d, seen) WHERE seen = @execution_ds";

async fn rows_after(format: &str, kind: &str, days: &[i64]) -> Vec<String> {
    let (folder, case) = (tempfile::tempdir().unwrap(), Case::new(Dialect::Spark, format, kind, QUERY));
    let location = format!("CREATE DATABASE p LOCATION '{}'", folder.path().display());
    let batches =
        days.iter().enumerate().flat_map(|(attempt, day)| case.steps(march(*day), &attempt.to_string()));
    let steps = case.create().unwrap().into_iter().chain(batches);
    let result = Statement::Query("SELECT concat(id, '/', v) FROM p.t ORDER BY 1".to_owned());
    let statements = [Statement::Execute(location)]
        .into_iter()
        .chain(steps.flat_map(|step| step.statements))
        .chain([result]);

    let port = std::env::var("MESH_TEST_SAIL_PORT").unwrap_or("15103".to_owned());
    let connection = Connection::parse(
        &json!({"type": "spark", "remote": format!("sc://127.0.0.1:{port}")}),
        folder.path(),
    );
    let worker = Worker::new(move |_| Ok(connection.clone().unwrap()), 1);
    worker.prepare("all", &Step::new("main", "write", statements.collect())).await.unwrap();
    let result = worker.run("all", None).await.unwrap();
    assert_eq!((&result.failure, &result.findings), (&None, &Vec::new()), "{format}: {kind}");
    result.rows.into_iter().flatten().flatten().collect()
}

async fn every_kind(format: &str) {
    let summing = "kind INCREMENTAL_BY_UNIQUE_KEY (unique_key id, when_matched (WHEN MATCHED THEN UPDATE SET target.v = target.v + source.v))";
    let audited = format!("{BY_TIME}, audits (not_null(columns := (id)), unique_values(columns := (id)))");
    for (kind, days, rows) in [
        (audited.as_str(), &[1, 2, 1][..], "1/10 1/20 2/10"),
        ("kind FULL", &[1, 2], "1/20"),
        ("kind INCREMENTAL_UNMANAGED", &[1, 2], "1/10 1/20 2/10"),
        ("kind INCREMENTAL_BY_PARTITION, partitioned_by id", &[1, 2], "1/20 2/10"),
        (summing, &[1, 2], "1/30 2/10"),
        ("kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns [v])", &[1, 2], "1/10 1/20 2/10"),
    ] {
        assert_eq!(rows_after(format, kind, days).await.join(" "), rows, "{kind}");
    }
}

#[tokio::test]
async fn iceberg() {
    every_kind("iceberg").await;
}

#[tokio::test]
async fn delta() {
    every_kind("delta").await;
}
