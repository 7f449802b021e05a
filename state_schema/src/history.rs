use mesh_time::{Millis, Range};
use serde::{Deserialize, Serialize};

use crate::{BatchId, Fault, JobId, Work};

/// An attempt as `mesh batches` and `mesh logs` show it. No decision reads it, except that a
/// successor takes the journal from here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub batch: BatchId,
    pub token: String,
    pub number: u32,
    pub job: JobId,
    pub model: String,
    pub work: Work,
    /// As [`crate::Ledger::shown_range`] gives it.
    pub range: Range,
    pub execution_time: Millis,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    /// `running`, `written`, `done`, `failed`, `retried`, `stopped` or `held`.
    pub outcome: String,
    pub worker: Option<String>,
    pub query_id: Option<String>,
    pub fault: Option<Fault>,
    /// The coordinator's JSON of its steps, with their timings and findings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journal: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct AttemptFilter {
    pub batch: Option<BatchId>,
    pub model: Option<String>,
    /// The newest batches come first.
    pub limit: usize,
    /// Whether the records carry their journals, which are most of their size.
    pub journals: bool,
}

impl AttemptFilter {
    /// All that is known of one batch.
    pub fn of_batch(batch: BatchId) -> Self {
        Self { batch: Some(batch), model: None, limit: 1_000, journals: true }
    }
}

/// Who did what, and how each job ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Millis,
    pub by: String,
    pub action: String,
    pub job: Option<JobId>,
    pub detail: String,
}
