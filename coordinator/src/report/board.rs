//! Each model's ranges, for drawing. Times are milliseconds here, since they become pixels.

use mesh_state::{BatchId, Class, Ledger, Schedule, TableId, Work};
use mesh_time::{Millis, Offset, Range, RangeSet, Unit};
use serde::Serialize;

use super::status::{model_statuses, planned};
use super::{BatchReport, Condition, ModelStatus, Span, Stage};

type Bounds = [Millis; 2];

#[derive(Clone, Debug, Serialize)]
pub struct BoardRow {
    pub model: String,
    pub state: Condition,
    pub waiting_on: Vec<String>,
    pub batches_done: u64,
    pub batches_left: u64,
    /// The length of one interval.
    pub unit: Offset,
    /// Its rows follow its ranges, so that each interval is a thing of its own.
    pub by_range: bool,
    /// None for a seed, which has no times.
    pub covers: Option<Bounds>,
    pub done: Vec<Bounds>,
    pub owed: Vec<Bounds>,
    pub missing: Vec<Bounds>,
    pub batches: Vec<OpenBatch>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OpenBatch {
    pub id: BatchId,
    pub state: Stage,
    pub range: Option<Bounds>,
}

/// Parents come first. While a plan is being applied, the tables are those that it is filling.
pub fn board(ledger: &Ledger, environment: &str, now: Millis) -> Vec<BoardRow> {
    let current = ledger.environment(environment).map(|found| &found.release);
    let Some(release) = planned(ledger, environment).or(current) else { return Vec::new() };
    let row = |table: TableId, schedule: &Schedule, status: ModelStatus| {
        let progress = ledger.progress(table);
        let bounds = |span: Span| [span.start.0, span.end.0];
        let ranges = |set: &RangeSet| {
            set.iter().filter(|_| status.covers.is_some()).map(|Range { start, end }| [start, end]).collect()
        };
        let batches = progress.batches.iter().map(|batch| {
            let report = BatchReport::open(ledger, table, batch);
            let range = report.range.filter(|_| batch.work == Work::Load && status.covers.is_some());
            OpenBatch { id: batch.id, state: report.state, range: range.map(bounds) }
        });
        BoardRow {
            unit: match schedule.unit {
                Unit::Year => Offset { months: 12, millis: 0 },
                Unit::Month => Offset { months: 1, millis: 0 },
                unit => Offset { months: 0, millis: unit.shortest() },
            },
            by_range: matches!(schedule.class, Class::TimeRange | Class::Sequential),
            covers: status.covers.map(bounds),
            done: ranges(&progress.done),
            owed: ranges(&progress.debts.iter().flat_map(|debt| debt.owed.iter()).collect()),
            missing: status.missing.iter().copied().map(bounds).collect(),
            batches: batches.collect(),
            model: status.model,
            state: status.state,
            waiting_on: status.waiting_on,
            batches_done: status.batches_done,
            batches_left: status.batches_left,
        }
    };
    model_statuses(ledger, environment, release, now, row)
}
