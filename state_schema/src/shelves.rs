//! A table with many open batches stores them on shelves, which are records of their own. A transaction
//! then writes, and other coordinators read, only the shelves that it changed.

use std::collections::BTreeMap;

use crate::{Batch, Ledger, TableId};

/// A shelf takes this many consecutive ids, and a table's own record this many batches.
const WIDTH: u64 = 16;
/// Shelves are used in a ring, since deleting a record makes everyone read all records again.
const RING: u64 = 128;

impl Ledger {
    /// Updates the shelves of the tables that have changed, and calls `store` while the shelved
    /// batches are out of their tables' records.
    pub(crate) fn with_shelved(&mut self, store: impl FnOnce(&mut Ledger)) {
        let mut shelved = Vec::new();
        for table in self.progress.changed().copied().collect::<Vec<_>>() {
            let progress = self.progress.get_quietly(&table);
            let is_idle = progress.as_ref().is_none_or(|progress| progress.debts.is_empty());
            let many = progress.map(|progress| &mut progress.batches).filter(|all| all.len() as u64 > WIDTH);
            let batches = many.map(std::mem::take).unwrap_or_default();
            let mut shelves: BTreeMap<u64, Vec<&Batch>> =
                self.shelves.range(keys(table)).map(|(key, _)| (*key, Vec::new())).collect();
            for batch in &batches {
                shelves.entry(table * RING + batch.id / WIDTH % RING).or_default().push(batch);
            }
            for (key, shelf) in shelves {
                if shelf.is_empty() && is_idle {
                    self.shelves.remove(&key);
                } else if !self.shelves.get(&key).is_some_and(|old| old.iter().eq(shelf.iter().copied())) {
                    self.shelves.insert(key, shelf.into_iter().cloned().collect());
                }
            }
            shelved.extend((!batches.is_empty()).then_some((table, batches)));
        }
        store(self);
        for (table, batches) in shelved {
            self.progress.get_quietly(&table).expect("they came from it").batches = batches;
        }
    }

    /// Puts a table's shelved batches back into its record, which has just been read.
    pub(crate) fn unshelve(&mut self, table: TableId) {
        let mut batches: Vec<Batch> =
            self.shelves.range(keys(table)).flat_map(|(_, shelf)| shelf.iter().cloned()).collect();
        batches.sort_by_key(|batch| batch.id);
        if let Some(progress) = self.progress.get_quietly(&table).filter(|_| !batches.is_empty()) {
            progress.batches = batches;
        }
    }
}

fn keys(table: TableId) -> std::ops::Range<u64> {
    table * RING..(table + 1) * RING
}
