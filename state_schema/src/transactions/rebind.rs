//! A table keeps its rows when a parent gets a new table by a non-breaking change. That is right only
//! where the old table had the rows that the new one has.

use std::collections::BTreeMap;

use mesh_time::{Range, RangeSet, Window};

use super::follow::end_of;
use crate::{Class, JobId, Ledger, Node, Read, TableId};

impl Ledger {
    /// The table was last filled from the parents' tables that `node` reads.
    pub(crate) fn is_bound(&self, table: TableId, node: &Node) -> bool {
        self.progress(table).read_from.iter().eq(node.version.reads.iter().map(|read| &read.table))
    }

    /// Binds the table to the parents of `node`, and owes what it made of rows that the old ones lacked.
    pub(crate) fn rebind(&mut self, job: JobId, table: TableId, node: &Node) {
        if self.is_bound(table, node) {
            return;
        }
        let new = node.version.reads.iter().map(|read| read.table).collect();
        let old = std::mem::replace(&mut self.progress_mut(table).read_from, new);
        let mut stale = RangeSet::new();
        for read in &node.version.reads {
            let model = |table: &TableId| self.tables.get(table).map(|table| &table.model);
            if let Some(old) = old.iter().find(|old| **old != read.table && model(old) == model(&read.table))
            {
                let window = read.window.unwrap_or(Window::SAME);
                stale.extend(self.news_since(*old, read).iter().map(|range| window.readers(range)));
                // The new table may come to load more than it owes now.
                let range = self.progress(table).held().map(|range| window.reads(range));
                self.disinherit(read.table, &range.minus(&self.progress(*old).done));
            }
        }
        self.redo(job, BTreeMap::from([(table, stale)]));
    }

    /// Makes the first load of `ranges` news to the table's children, since what they read of the table
    /// before it does not hold there. Returns those for which it was not.
    pub(crate) fn disinherit(&mut self, table: TableId, ranges: &RangeSet) -> RangeSet {
        let lacking = self.tables[&table].inherited.intersect(ranges).minus(&self.progress(table).loaded);
        if !lacking.is_empty() {
            let table = self.tables.get_mut(&table).expect("read above");
            table.inherited = table.inherited.minus(&lacking);
        }
        lacking
    }

    /// What a parent's new table holds or owes, and its old one does not hold.
    fn news_since(&self, old: TableId, read: &Read) -> RangeSet {
        let schedule = self.version_of(read.table).map(|version| &version.schedule);
        let Some(schedule) = schedule.filter(|s| matches!(s.class, Class::TimeRange | Class::Sequential))
        else {
            return RangeSet::new();
        };
        let (old, new) = (self.progress(old), self.progress(read.table));
        let held = new.done.union(&new.outstanding());
        let mut news = held.minus(&old.done);
        // The old table would have looked back on its last intervals, and the new one has passed them.
        if let Some(reached) = old.loaded.hull().map(|all| all.end).filter(|end| *end < end_of(&held)) {
            news.insert(Range::new(schedule.unit.add(reached, -i64::from(schedule.lookback)), reached));
        }
        news
    }
}
