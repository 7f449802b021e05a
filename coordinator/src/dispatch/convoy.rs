//! Quick batches share a slot and a transaction, since the two transactions in state and the two calls
//! to a worker would cost each more than its statements do.
//!
//! A convoy succeeds whole or not at all. After any error or finding, or when it proves slow, its
//! batches run alone, which costs them no attempt and gives each its own verdict.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_state::{Ending, Outcome, Report, TableId};

use super::attempt::Driver;
use super::{Entry, Journal, Settings};

const MAX_BATCHES: usize = 32;
/// A convoy is stopped when it has taken this many times as long as it should.
const PATIENCE: u32 = 20;

/// Batches that ran without an error or a finding, and that could have shared a transaction.
#[derive(Clone, Copy)]
pub(super) struct Lap {
    pub batches: usize,
    pub took: Duration,
}

/// How many batches each table's next convoy takes.
#[derive(Default)]
pub(super) struct Convoys {
    pub sizes: BTreeMap<TableId, usize>,
    /// The batches of each table that have gone well since one last did not.
    streaks: BTreeMap<TableId, usize>,
}

impl Convoys {
    /// A convoy is never longer than the streak, so at most half of the work is done twice.
    pub fn learn(&mut self, table: TableId, lap: Option<Lap>, settings: &Settings) {
        let Some(lap) = lap else {
            self.sizes.remove(&table);
            self.streaks.remove(&table);
            return;
        };
        let streak = self.streaks.entry(table).or_default();
        *streak += lap.batches;
        let fitting = settings.convoy_time.div_duration_f64(lap.took) * lap.batches as f64;
        if *streak >= settings.convoy_after {
            self.sizes.insert(table, (fitting as usize).min(*streak).min(MAX_BATCHES));
        }
    }
}

impl Settings {
    /// How long an attempt may take.
    pub(super) fn timeout(&self, is_convoy: bool) -> Duration {
        self.batch_timeout.min(if is_convoy { self.convoy_time * PATIENCE } else { Duration::MAX })
    }
}

impl Driver {
    pub(super) fn end_convoy(&mut self, mut journal: Journal, position: usize, outcome: Outcome) {
        let shared = journal.entries.first().cloned().filter(|_| outcome == Outcome::Done);
        let Some(shared) = shared else {
            journal.entries.iter_mut().for_each(|entry| entry.findings.clear());
            let keeps_leases = matches!(outcome, Outcome::Held(_) | Outcome::Suspended);
            return self.end(&journal, position, if keeps_leases { outcome } else { Outcome::Stopped });
        };
        let parts = std::mem::take(&mut journal.parts);
        self.end(&journal, position, Outcome::Done);
        let pointer = self.pointer_to(&shared);
        // After a take-over only the whole step is known.
        let mut parts = parts.into_iter().skip(1);
        for (batch, attempt) in &self.task.followers {
            let own = parts.next().map(|step| Entry { step, ..pointer.clone() });
            let own = Journal { entries: vec![own.unwrap_or_else(|| pointer.clone())], ..Journal::default() };
            let report = self.report(&own, position, Some(own.to_json()));
            let report = Report { batch: batch.id, token: attempt.token.clone(), ..report };
            self.endings.push(Ending { report, outcome: Outcome::Done });
            self.findings.push(Vec::new());
        }
    }
}
