//! What a worker needs from an engine. A new engine is one module, and one line in [`open`].

mod duckdb;
mod postgres;
mod spark;
mod text;
mod trino;

use std::sync::Arc;

use async_trait::async_trait;
use mesh_connection::Connection;
use mesh_proto::rows::TextRows;
use mesh_proto::{Batches, Failure, Settled, Step};
use mesh_sql::{Column, TableName};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) async fn open(connection: Connection) -> Result<Arc<dyn Engine>> {
    Ok(match connection {
        Connection::DuckDb(settings) => Arc::new(duckdb::DuckDb::open(settings).await?),
        Connection::Postgres(settings) => Arc::new(postgres::Postgres::new(&settings)),
        Connection::Trino(settings) => Arc::new(trino::Trino::new(settings)?),
        Connection::Spark(settings) => Arc::new(spark::Spark::new(settings)?),
    })
}

#[async_trait]
pub(crate) trait Engine: Send + Sync {
    /// Opens a session for a step, and writes nothing. `comment` goes before each statement.
    async fn prepare(&self, step: &Step, comment: &str) -> Result<Prepared>;

    /// Given a [`Prepared::fence`] from any process, makes sure that its session never writes again.
    async fn stop(&self, fence: Value, writer: Writer) -> Result<Settled>;

    async fn describe(&self, pre: &[String], query: &str) -> Result<Vec<Column>>;

    async fn fetch(&self, sql: &str) -> Result<Batches>;
}

/// What is known of the worker whose step is being stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writer {
    /// It will send nothing more.
    Ended,
    /// It may be dead, or wake and go on.
    Unknown,
}

pub(crate) struct Prepared {
    pub session: Box<dyn Session>,
    /// The engine's name for the last write.
    pub query_id: String,
    pub fence: Value,
}

/// One step's statements. A failure is `settled` if the engine refused the statement outright.
#[async_trait]
pub(crate) trait Session: Send {
    /// In a transaction the statement may be held back, to travel with the next query or the commit.
    async fn execute(&mut self, sql: &str) -> Result<()>;

    async fn query(&mut self, sql: &str) -> Result<Answer>;

    /// Inserts some of a load's rows.
    async fn insert(&mut self, table: &TableName, columns: &[Column], rows: TextRows) -> Result<()>;

    async fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the session after a failure or a commit, or when a call above was dropped half-way.
    async fn close(self: Box<Self>) {}
}

#[derive(Default)]
pub(crate) struct Answer {
    pub columns: Vec<String>,
    pub rows: TextRows,
}

fn read_fence<T: DeserializeOwned>(fence: Value) -> Result<T> {
    serde_json::from_value(fence).map_err(|_| {
        Failure::permanent("the handle is another engine's\n  hint: give every worker the same gateways")
    })
}

/// What the outcomes of a step's writes say about the step.
fn settled_together(writes: &[Settled]) -> Settled {
    let all = |outcome| writes.iter().all(|write| *write == outcome);
    [Settled::Stopped, Settled::Committed]
        .into_iter()
        .find(|outcome| all(*outcome))
        .unwrap_or(Settled::Unknown)
}

/// The statements of a step that a fence must cover one by one, where there is no transaction.
fn fenced_writes(step: &Step, dialect: mesh_sql::Dialect) -> Vec<&str> {
    use mesh_proto::Statement::{Execute, FirstOf, User};
    let writes = step.statements.iter().flat_map(|statement| match statement {
        User(sql) if mesh_proto::only_changes_session(sql, dialect) => &[],
        Execute(sql) | User(sql) => std::slice::from_ref(sql),
        FirstOf(choices) => choices.as_slice(),
        _ => &[],
    });
    writes.map(String::as_str).collect()
}

/// Whether the user's statements may leave something behind in the step's session.
fn has_user_statements(step: &Step) -> bool {
    step.statements.iter().any(|statement| matches!(statement, mesh_proto::Statement::User(_)))
}
