//! The log of each attempt at a batch.

use mesh_proto::Finding;
use mesh_state::store::Store;
use mesh_state::{AttemptFilter, AttemptRecord, BatchId, Work};
use mesh_time::Millis;
use serde::Serialize;

use super::batches::span;
use super::{Span, Time};
use crate::dispatch::Journal;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize)]
pub struct AttemptLog {
    pub batch: BatchId,
    pub model: String,
    pub work: Work,
    pub range: Option<Span>,
    pub attempt: u32,
    pub outcome: String,
    pub execution_time: Time,
    pub started_at: Time,
    pub took_ms: Option<Millis>,
    pub worker: Option<String>,
    pub error: Option<String>,
    pub steps: Vec<StepLog>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepLog {
    pub label: String,
    pub sql: String,
    pub worker: Option<String>,
    pub query_id: Option<String>,
    /// `None` if it has not run.
    pub took_ms: Option<Millis>,
    pub error: Option<String>,
    pub audits: Vec<Finding>,
}

/// A batch's attempts, the first one first.
pub async fn logs(store: &dyn Store, batch: BatchId) -> Result<Vec<AttemptLog>> {
    let attempts = store.attempts(&AttemptFilter::of_batch(batch)).await?;
    if attempts.is_empty() {
        return Err(Error::Usage(format!(
            "batch {batch} has no attempt on record\n  hint: `mesh batches` lists the ids"
        )));
    }
    let log = |attempt: AttemptRecord| {
        let journal: Journal =
            attempt.journal.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let steps = journal.entries.into_iter().chain(journal.finish).map(|entry| StepLog {
            sql: entry.step.sql(),
            label: entry.step.label,
            worker: entry.worker,
            query_id: entry.query_id,
            took_ms: entry.took,
            error: entry.error,
            audits: entry.findings,
        });
        AttemptLog {
            batch,
            model: attempt.model,
            work: attempt.work,
            range: span(attempt.range),
            attempt: attempt.number,
            outcome: attempt.outcome,
            execution_time: Time(attempt.execution_time),
            started_at: Time(attempt.started_at),
            took_ms: attempt.ended_at.map(|end| end - attempt.started_at),
            worker: attempt.worker,
            error: attempt.fault.map(|fault| fault.message),
            steps: steps.collect(),
        }
    };
    Ok(attempts.into_iter().rev().map(log).collect())
}
