//! A schema of a test's own, with workers for it.

use std::path::Path;
use std::time::Duration;

use mesh_connection::Connection;
use mesh_proto::rows::collect_text;
use mesh_proto::{Statement, Step, StepResult, WorkerApi};
use mesh_sql::{Dialect, TableName};
use mesh_worker::Worker;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const GATEWAY: &str = "main";

pub fn unique() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple())
}

pub fn port(dialect: Dialect) -> u16 {
    let default = match dialect {
        Dialect::Trino => 18080,
        Dialect::Spark => 15102,
        _ => 15432,
    };
    let variable = std::env::var(format!("MESH_TEST_{}_PORT", dialect.name().to_uppercase()));
    variable.map_or(default, |port| port.parse().unwrap())
}

pub fn settings(dialect: Dialect) -> Value {
    let port = port(dialect);
    match dialect {
        Dialect::DuckDb => {
            json!({"type": "duckdb", "database": "bench.db", "connector_config": {"autoinstall_known_extensions": false}})
        }
        Dialect::Postgres => {
            json!({"type": "postgres", "host": "127.0.0.1", "port": port, "user": "mesh", "database": "mesh"})
        }
        Dialect::Trino => json!({
            "type": "trino", "host": "127.0.0.1", "port": port, "http_scheme": "http",
            "user": "mesh", "catalog": "iceberg",
        }),
        Dialect::Spark => json!({"type": "spark", "remote": format!("sc://127.0.0.1:{port}")}),
    }
}

pub fn worker_for(settings: &Value, folder: &Path, capacity: usize) -> Worker {
    let connection = Connection::parse(settings, folder).unwrap();
    Worker::new(move |_| Ok(connection.clone()), capacity)
}

pub struct Bench {
    pub dialect: Dialect,
    pub worker: Worker,
    /// It has one column, `n`.
    pub table: TableName,
    folder: TempDir,
}

impl Bench {
    pub async fn new(dialect: Dialect) -> Bench {
        let folder = tempfile::tempdir().unwrap();
        let worker = worker_for(&settings(dialect), folder.path(), 2);
        let bench = Bench { dialect, worker, table: TableName::new(None, &unique(), "numbers"), folder };
        bench.rows(&format!("CREATE SCHEMA {}", bench.table.schema)).await;
        let format = if dialect == Dialect::Spark { " USING parquet" } else { "" };
        bench.rows(&format!("CREATE TABLE {} (n bigint){format}", bench.table)).await;
        bench
    }

    /// A worker that shares nothing with the first but the engine.
    pub fn other_worker(&self) -> Worker {
        worker_for(&settings(self.dialect), self.folder.path(), 2)
    }

    /// Each row's cells, joined by `|`.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = collect_text(self.worker.fetch(GATEWAY, sql).await.unwrap()).await.unwrap();
        let cell = |cell: Option<String>| cell.unwrap_or("NULL".to_owned());
        rows.into_iter().map(|row| row.into_iter().map(cell).collect::<Vec<_>>().join("|")).collect()
    }

    pub async fn numbers(&self) -> Vec<String> {
        self.rows(&format!("SELECT n FROM {} ORDER BY n", self.table)).await
    }

    pub fn insert(&self, rows: &str) -> Statement {
        Statement::Execute(format!("INSERT INTO {} {rows}", self.table))
    }

    /// An INSERT that would take minutes.
    pub fn slow_insert(&self) -> Statement {
        self.insert(match self.dialect {
            Dialect::DuckDb => "SELECT count(*) FROM range(1000000000000) AS t(i) WHERE hash(i) = 7",
            Dialect::Postgres => "SELECT 1 FROM pg_sleep(600)",
            Dialect::Trino => "SELECT count(*) FROM tpch.sf1000.lineitem WHERE comment LIKE '%x%'",
            Dialect::Spark => {
                "SELECT length(reflect('java.lang.Thread', 'sleep', 500L)) FROM range(0, 400, 1, 1)"
            }
        })
    }

    pub async fn run(&self, statements: Vec<Statement>) -> StepResult {
        let id = unique();
        self.worker.prepare(&id, &step(statements)).await.unwrap();
        self.worker.run(&id, None).await.unwrap()
    }

    pub async fn until_rows(&self, sql: &str) {
        while self.rows(sql).await.is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

pub fn step(statements: Vec<Statement>) -> Step {
    Step::new(GATEWAY, "write", statements)
}

/// Makes a module of tests, one for each engine, from an async function of a [`Bench`].
macro_rules! on_engines {
    ($test:ident: $($name:ident = $dialect:ident),+) => {
        mod $test {
            $(#[tokio::test]
            async fn $name() {
                super::$test(crate::bench::Bench::new(mesh_sql::Dialect::$dialect).await).await;
            })+
        }
    };
    ($test:ident on servers) => {
        on_engines!($test: postgres = Postgres, trino = Trino, spark = Spark);
    };
    ($test:ident) => {
        on_engines!($test: duckdb = DuckDb, postgres = Postgres, trino = Trino, spark = Spark);
    };
}
pub(crate) use on_engines;
