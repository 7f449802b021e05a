//! Answers the queries of unit tests, which cannot await.

use std::sync::Arc;
use std::time::Duration;

use mesh_connection::Connection;
use mesh_coordinator::{Error, Result};
use mesh_project::unit_test::Engine;
use mesh_project::{Config, Rows};
use mesh_proto::rows::collect_text;
use mesh_proto::{CallError, WorkerApi};
use mesh_sql::Dialect;
use mesh_worker::Worker;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::context::Context;

pub struct RowSource {
    worker: Arc<dyn WorkerApi>,
    /// The same worker, if it serves nothing else.
    own: Option<Arc<Worker>>,
    gateway: String,
    pub dialect: Dialect,
}

impl RowSource {
    pub async fn warehouse(context: &Context, config: &Arc<Config>, gateway: &str) -> Result<RowSource> {
        let worker = context.workers_alone(config).await?.any().await?;
        Ok(RowSource {
            worker,
            own: None,
            gateway: gateway.into(),
            dialect: config.warehouse(gateway)?.dialect,
        })
    }

    /// The gateway's `test_connection`, or else a DuckDB in memory.
    pub fn for_tests(config: &Config, gateway: &str) -> Result<RowSource> {
        let in_memory = || Connection::parse(&json!({"type": "duckdb"}), &config.root);
        let connection = config.test_connection(gateway)?.map_or_else(in_memory, Ok);
        let connection = connection.map_err(|error| Error::Usage(error.to_string()))?;
        let dialect = connection.warehouse().dialect;
        let worker = Arc::new(Worker::new(move |_| Ok(connection.clone()), 1));
        Ok(RowSource { worker: worker.clone(), own: Some(worker), gateway: gateway.into(), dialect })
    }

    pub fn with<T>(&self, work: impl FnOnce(Engine) -> T) -> T {
        let query = |sql: &str| Handle::current().block_on(self.rows(sql)).map_err(|error| error.to_string());
        block_in_place(|| work(Engine { dialect: self.dialect, query: &query }))
    }

    pub async fn close(&self) {
        if let Some(worker) = &self.own {
            worker.drain(Duration::ZERO).await;
        }
    }

    async fn rows(&self, sql: &str) -> Result<Rows, CallError> {
        let rows = collect_text(self.worker.fetch(&self.gateway, sql).await?).await?;
        let columns = self.worker.describe(&self.gateway, &[], sql).await?.columns;
        Ok(Rows {
            columns,
            rows: rows.into_iter().map(|row| row.into_iter().map(Value::from).collect()).collect(),
        })
    }
}
