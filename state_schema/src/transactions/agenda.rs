//! Which tables a claim has to look at. Without this, every turn with a slot to spare would visit every
//! table that waits for a parent. It lives in this process alone, and forgetting it is always safe.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::Record;
use crate::{JobId, Ledger, TableId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Agenda {
    /// Any other table can start nothing for the job until it or a parent changes.
    awake: BTreeMap<JobId, BTreeSet<TableId>>,
    /// The tables that have changed since the last claim.
    stirred: BTreeSet<TableId>,
}

impl Agenda {
    /// Takes in records that were written or read.
    pub fn notice(&mut self, records: &[Record]) {
        for record in records {
            match (record.kind.as_str(), record.key.parse()) {
                _ if self.awake.is_empty() => return,
                ("progress" | "shape", Ok(table)) => _ = self.stirred.insert(table),
                ("settings" | "coordinator" | "shelf", _) => {}
                _ => *self = Self::default(),
            }
        }
    }

    pub fn put_to_sleep(&mut self, job: JobId, table: TableId) {
        self.awake.entry(job).and_modify(|awake| _ = awake.remove(&table));
    }

    /// The first table from this id on that is awake.
    pub fn next(&self, job: JobId, from: TableId) -> Option<TableId> {
        self.awake.get(&job)?.range(from..).next().copied()
    }
}

impl Ledger {
    /// Wakes what has changed, in this transaction too, and all that is busy for a job that is new here.
    pub(crate) fn update_agenda(&mut self, jobs: &[JobId]) {
        let mut agenda = std::mem::take(&mut self.agenda);
        let is_stale = self.jobs.changed().next().is_some()
            || self.versions.changed().next().is_some()
            || self.environments.changed().next().is_some();
        agenda.awake.retain(|job, _| !is_stale && jobs.contains(job));
        let stirred = std::mem::take(&mut agenda.stirred);
        for awake in agenda.awake.values_mut() {
            for table in stirred.iter().chain(self.progress.changed()).chain(self.shapes.changed()) {
                let children = self.links().children.get(table).into_iter().flatten();
                awake.extend(children.map(|(child, _)| *child).chain([*table]));
            }
        }
        for job in jobs {
            agenda.awake.entry(*job).or_insert_with(|| self.busy.clone());
        }
        self.agenda = agenda;
    }
}
