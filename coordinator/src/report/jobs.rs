//! Jobs, and who did what.

use std::collections::BTreeSet;

use mesh_state::store::Store;
use mesh_state::{JobId, JobKind, Ledger, TableId, Work};
use mesh_time::Millis;
use serde::Serialize;

use super::Time;
use crate::Result;

#[derive(Clone, Debug, Serialize)]
pub struct JobReport {
    pub id: JobId,
    pub kind: JobKind,
    pub environment: String,
    pub description: String,
    pub by: String,
    pub created_at: Time,
    pub execution_time: Time,
    /// `running`, `paused`, `failed`, or `abandoned` when no coordinator works on it.
    pub state: &'static str,
    pub max_concurrency: Option<u32>,
    pub batches_done: u64,
    pub batches_total: u64,
    pub running: u64,
    pub failed: u64,
    pub time_left_ms: Option<Millis>,
}

/// The batches of some jobs on one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableWork {
    pub done: u64,
    /// Running and failed ones included.
    pub left: u64,
    pub running: u64,
    pub failed: u64,
}

pub fn table_work(ledger: &Ledger, table: TableId, jobs: &BTreeSet<JobId>) -> TableWork {
    let (progress, mut work) = (ledger.progress(table), TableWork::default());
    for debt in progress.debts.iter().filter(|debt| jobs.contains(&debt.job)) {
        work.done += debt.finished_batches;
        work.left += ledger.version_of(table).map_or(0, |version| version.schedule.count_batches(&debt.owed));
    }
    for batch in progress.batches.iter().filter(|batch| batch.jobs.iter().any(|job| jobs.contains(job))) {
        work.left += u64::from(batch.work == Work::Load);
        work.failed += u64::from(batch.fault().is_some());
        work.running += u64::from(batch.is_moving());
    }
    work
}

/// The longer of: the slowest table at its own concurrency, and all work spread over the slots.
pub fn time_left(ledger: &Ledger, job: JobId, slots: usize) -> Option<Millis> {
    let slots =
        ledger.jobs.get(&job)?.options.max_concurrency.map_or(slots, |cap| slots.min(cap as usize)).max(1)
            as i64;
    let paces: std::collections::HashMap<&str, Millis> = ledger
        .tables
        .iter()
        .filter_map(|(id, table)| Some((table.model.as_str(), ledger.progress(*id).pace?)))
        .collect();
    let (mut total, mut longest, jobs) = (None, 0, BTreeSet::from([job]));
    for (table, progress) in ledger.busy() {
        let Some(version) = ledger.version_of(table) else { continue };
        let Some(pace) = progress.pace.or(paces.get(version.model.as_str()).copied()) else { continue };
        let time = table_work(ledger, table, &jobs).left as i64 * pace;
        let at_once = if version.schedule.is_ordered() {
            1
        } else {
            version.schedule.batch_concurrency.map_or(slots, |n| slots.min(n.max(1).into()))
        };
        (total, longest) = (Some(total.unwrap_or(0) + time), longest.max(time / at_once));
    }
    total.map(|total| longest.max(total / slots))
}

/// The open jobs. `slots` is the gateway's `concurrent_tasks`.
pub fn jobs(ledger: &Ledger, slots: usize) -> Vec<JobReport> {
    let report = |(id, job): (&JobId, &std::sync::Arc<mesh_state::Job>)| {
        let jobs = BTreeSet::from([*id]);
        let ids = ledger
            .tables
            .iter()
            .map(|(table, _)| *table)
            .chain(ledger.environments.values().map(|environment| environment.id));
        let work: Vec<TableWork> = ids.map(|table| table_work(ledger, table, &jobs)).collect();
        let sum = |part: fn(&TableWork) -> u64| work.iter().map(part).sum::<u64>();
        JobReport {
            id: *id,
            kind: job.kind,
            environment: job.environment.clone(),
            description: job.options.description.clone(),
            by: job.options.by.clone(),
            created_at: Time(job.created_at),
            execution_time: Time(job.options.execution_time),
            state: match () {
                () if job.paused => "paused",
                () if ledger.is_attended(*id) => "running",
                () if sum(|work| work.failed) > 0 => "failed",
                () => "abandoned",
            },
            max_concurrency: job.options.max_concurrency,
            batches_done: sum(|work| work.done),
            batches_total: sum(|work| work.done + work.left),
            running: sum(|work| work.running),
            failed: sum(|work| work.failed),
            time_left_ms: time_left(ledger, *id, slots),
        }
    };
    ledger.jobs.iter().map(report).collect()
}

#[derive(Clone, Debug, Serialize)]
pub struct EventReport {
    pub at: Time,
    pub by: String,
    pub action: String,
    pub job: Option<JobId>,
    pub detail: String,
}

/// The newest come first.
pub async fn events(store: &dyn Store, limit: usize) -> Result<Vec<EventReport>> {
    let events = store.events(limit).await?.into_iter();
    Ok(events
        .map(|e| EventReport { at: Time(e.at), by: e.by, action: e.action, job: e.job, detail: e.detail })
        .collect())
}
