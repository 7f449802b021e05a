use std::fmt;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use async_trait::async_trait;
use futures::stream::BoxStream;
use mesh_sql::Column;
use serde::{Deserialize, Serialize};

use crate::rows::TextRows;
use crate::{CallError, Failure, Step};

/// Rows on their way to an engine.
pub type Upload = BoxStream<'static, Result<RecordBatch, ArrowError>>;
/// Rows on their way from an engine.
pub type Batches = BoxStream<'static, Result<RecordBatch, CallError>>;

/// A worker, in this process or across the network.
#[async_trait]
pub trait WorkerApi: Send + Sync {
    async fn info(&self) -> Result<WorkerInfo, CallError>;

    /// Takes a slot and starts nothing. A step that is not run within a minute is dropped.
    /// `step_id` must never have been used before.
    async fn prepare(&self, step_id: &str, step: &Step) -> Result<Handle, CallError>;

    /// Starts the step once, and waits for its end. A second caller attaches to it. The step goes on
    /// if its caller leaves, and its result is kept for a while.
    async fn run(&self, step_id: &str, rows: Option<Upload>) -> Result<StepResult, CallError>;

    /// Stops a step that any worker has prepared or is running, and returns only once it can never
    /// write again. An error means that this is not certain yet: call again.
    async fn settle(&self, step_id: &str, gateway: &str, handle: &Handle) -> Result<Settled, CallError>;

    /// The columns of `query`, without running it. `pre` sets up the session and is rolled back; on
    /// engines without transactions, only the statements that change nothing but the session run.
    async fn describe(&self, gateway: &str, pre: &[String], query: &str) -> Result<Description, CallError>;

    /// Runs any statement. If it has columns, there is at least one batch, which may be empty.
    async fn fetch(&self, gateway: &str, sql: &str) -> Result<Batches, CallError>;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// New each time that a worker starts.
    pub id: String,
    pub version: String,
    pub capacity: usize,
    /// The steps that hold a slot.
    pub running: usize,
    pub draining: bool,
    /// The engines that it has connected to so far.
    pub engine: String,
}

/// What it takes to stop a step at the engine.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Handle {
    /// The engine's name for the work, as its own logs show it.
    pub query_id: String,
    /// Opaque to coordinators. It lets its holder cancel the work, so it is never printed.
    pub fence: String,
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("query_id", &self.query_id).finish_non_exhaustive()
    }
}

/// The end of a step that can never write again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Settled {
    /// All of it took effect, so its blocking audits passed. Its findings and rows are not known.
    Committed,
    /// None of it took effect.
    Stopped,
    /// It may have taken effect, in whole or in part.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepResult {
    pub failure: Option<Failure>,
    /// The audits that found rows. A blocking one rolled the step back; `failure` is then `None`.
    pub findings: Vec<Finding>,
    /// The rows of its queries.
    pub rows: TextRows,
}

impl StepResult {
    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(|finding| finding.blocking)
    }
}

/// An audit that found rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub audit: String,
    /// Its place among all audits of the step.
    pub position: usize,
    pub blocking: bool,
    pub count: u64,
    pub columns: Vec<String>,
    pub sample: TextRows,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// With the engine's own type names, fit for `CREATE TABLE`.
    pub columns: Vec<Column>,
}
