//! How much work a job is, read from a copy of the ledger in which it has been started.

use mesh_state::{JobId, Ledger, TableId, Work};
use mesh_time::{Millis, RangeSet};
use serde::Serialize;

use crate::report::{Span, spans};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Outline {
    /// Parents first.
    pub backfills: Vec<Backfill>,
    pub batches: u64,
    /// From past attempts of the same models, where there were some.
    pub expected_ms: Option<Millis>,
    /// Applying it would change nothing.
    #[serde(skip)]
    pub is_empty: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Backfill {
    pub model: String,
    #[serde(skip)]
    pub table: TableId,
    #[serde(skip)]
    pub owed: RangeSet,
    /// Empty for kinds that are computed whole.
    pub ranges: Vec<Span>,
    pub batches: u64,
    pub preview: bool,
    /// The table is emptied and built again, from its first range on.
    pub replaces_all_rows: bool,
}

impl Outline {
    pub fn of(ledger: &Ledger, job: JobId, slots: usize) -> Outline {
        let mut outline = Outline { is_empty: !ledger.is_owed(job), ..Outline::default() };
        for (table, progress) in ledger.busy() {
            let Some((debt, version)) = progress.debt(job).zip(ledger.version_of(table)) else { continue };
            let version = ledger
                .release_of(job)
                .and_then(|release| ledger.version_in(release, &version.model))
                .filter(|own| own.table == Some(table))
                .unwrap_or(version);
            let batches = version.schedule.count_batches(&debt.owed);
            if batches > 0 || debt.chore == Some(Work::Clear) {
                let (model, ranges) = (version.model.clone(), spans(&version.schedule, &debt.owed));
                outline.backfills.push(Backfill {
                    model,
                    table,
                    owed: debt.owed.clone(),
                    ranges,
                    batches,
                    preview: version.preview,
                    replaces_all_rows: progress.reset.is_some(),
                });
                outline.batches += batches;
            }
        }
        outline.expected_ms = crate::report::time_left(ledger, job, slots);
        outline
    }
}
