//! Batches, open and finished.

use std::collections::BTreeMap;

use mesh_state::store::Store;
use mesh_state::{
    AttemptFilter, AttemptRecord, Batch, BatchId, BatchState, FaultKind, JobId, Ledger, TableId, Work,
};
use mesh_time::{Millis, Range};
use serde::Serialize;

use super::{Span, Time};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Queued,
    Running,
    /// It waits for a shared audit, or for publishing.
    Written,
    Failed,
    /// It waits for `mesh resolve`.
    Unsettled,
    Done,
    /// Cancelled, or cut anew by a later job.
    Dropped,
}

#[derive(Clone, Debug, Serialize)]
pub struct BatchReport {
    pub id: BatchId,
    pub model: String,
    pub work: Work,
    pub state: Stage,
    /// `None` for work that is not about a range.
    pub range: Option<Span>,
    pub job: Option<JobId>,
    pub attempts: u32,
    pub execution_time: Time,
    pub started_at: Option<Time>,
    pub took_ms: Option<Millis>,
    pub worker: Option<String>,
    pub query_id: Option<String>,
    pub error: Option<String>,
    pub audit_failed: bool,
}

impl BatchReport {
    pub fn open(ledger: &Ledger, table: TableId, batch: &Batch) -> Self {
        let (fault, step) = (batch.fault(), batch.attempt().and_then(|attempt| attempt.registered.as_ref()));
        BatchReport {
            id: batch.id,
            model: ledger.subject(table),
            work: batch.work,
            state: match &batch.state {
                BatchState::Queued { .. } | BatchState::Resumable(_) | BatchState::Following(..) => {
                    Stage::Queued
                }
                BatchState::Running(_) => Stage::Running,
                BatchState::Written(_) | BatchState::Grouped(..) => Stage::Written,
                BatchState::Held(_, fault) if fault.kind == FaultKind::Unsettled => Stage::Unsettled,
                BatchState::Held(..) | BatchState::Failed(_) => Stage::Failed,
            },
            range: span(ledger.shown_range(table, batch)),
            job: batch.jobs.first().copied(),
            attempts: batch.attempts,
            execution_time: Time(batch.execution_time),
            started_at: batch.attempt().map(|attempt| Time(attempt.started_at)),
            took_ms: batch.running().map(|attempt| ledger.now - attempt.started_at),
            worker: fault.and_then(|fault| fault.worker.clone()).or(step.map(|step| step.worker.clone())),
            query_id: fault
                .and_then(|fault| fault.query_id.clone())
                .or(step.map(|step| step.query_id.clone())),
            error: fault.map(|fault| fault.message.clone()),
            audit_failed: fault.is_some_and(|fault| fault.kind == FaultKind::Audit),
        }
    }

    fn closed(last: AttemptRecord) -> Self {
        BatchReport {
            id: last.batch,
            model: last.model,
            work: last.work,
            state: if last.outcome == "done" { Stage::Done } else { Stage::Dropped },
            range: span(last.range),
            job: Some(last.job).filter(|job| *job > 0),
            attempts: last.number,
            execution_time: Time(last.execution_time),
            started_at: Some(Time(last.started_at)),
            took_ms: last.ended_at.map(|end| end - last.started_at),
            worker: last.worker,
            query_id: last.query_id,
            error: last.fault.map(|fault| fault.message),
            audit_failed: false,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, Stage::Failed | Stage::Unsettled)
    }

    /// Its range, or what it does instead.
    pub fn what(&self) -> String {
        describe_work(self.work, self.range)
    }
}

pub fn describe_work(work: Work, range: Option<Span>) -> String {
    match (work, range) {
        (Work::Load, Some(range)) => range.to_string(),
        (Work::Load, None) => "all rows".into(),
        (Work::Shape, _) => "its table".into(),
        (Work::Clear, _) => "leftover rows".into(),
        (Work::Swap, _) => "its rebuilt rows".into(),
        (Work::Views, _) => "its views".into(),
    }
}

pub(super) fn span(range: Range) -> Option<Span> {
    (range != Range::ALL).then(|| range.into())
}

/// Every open batch, and the last `limit` that computed rows, in the order of their ids.
pub async fn batches(
    ledger: &Ledger,
    store: &dyn Store,
    model: Option<&str>,
    only_failed: bool,
    limit: usize,
) -> Result<Vec<BatchReport>> {
    let mut reports = BTreeMap::new();
    if !only_failed {
        let filter = AttemptFilter {
            model: model.map(String::from),
            limit: limit.saturating_mul(4),
            ..Default::default()
        };
        for attempt in store.attempts(&filter).await?.into_iter().filter(|attempt| attempt.work == Work::Load)
        {
            if reports.len() < limit {
                reports.entry(attempt.batch).or_insert_with(|| BatchReport::closed(attempt));
            }
        }
    }
    let open = ledger.batches().map(|(table, batch)| BatchReport::open(ledger, table, batch));
    let open = open.filter(|batch| {
        model.is_none_or(|model| model == batch.model) && (!only_failed || batch.has_failed())
    });
    reports.extend(open.map(|batch| (batch.id, batch)));
    Ok(reports.into_values().collect())
}
