//! A table keeps its rows when a parent gets a new table by a non-breaking change. That is right only
//! where the old table had the rows that the new one has.

use std::collections::BTreeMap;

use mesh_time::{Range, RangeSet, Window};

use super::follow::end_of;
use crate::{Class, JobId, Ledger, Node, Read, Schedule, TableId};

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
        let replaced = self.replaced(&old, &node.version.reads);
        let stale = self.stale_by(table, &replaced);
        for (old, read) in replaced {
            // The new table may come to load more than it owes now.
            let range =
                self.progress(table).held().map(|range| read.window.unwrap_or(Window::SAME).reads(range));
            self.disinherit(read.table, &range.minus(&self.progress(old).done));
        }
        self.redo(job, BTreeMap::from([(table, stale)]));
    }

    /// Those of `reads` whose model had another table among `old`, each with that table.
    fn replaced(&self, old: &[TableId], reads: &[Read]) -> Vec<(TableId, Read)> {
        let model = |table: &TableId| self.tables.get(table).map(|table| &table.model);
        let pair = |read: &Read| {
            let old = old.iter().find(|old| **old != read.table && model(old) == model(&read.table))?;
            Some((*old, *read))
        };
        reads.iter().filter_map(pair).collect()
    }

    /// What a table made of rows that differ in its new parents, as theirs may have been replaced too.
    fn stale_by(&self, table: TableId, replaced: &[(TableId, Read)]) -> RangeSet {
        let mut readers: BTreeMap<TableId, Vec<(TableId, Window)>> = BTreeMap::new();
        let mut waiting: Vec<_> = replaced.iter().map(|pair| (table, *pair)).collect();
        let mut news = Vec::new();
        while let Some((child, (old, read))) = waiting.pop() {
            let known = readers.entry(read.table).or_default();
            known.push((child, read.window.unwrap_or(Window::SAME)));
            let Some(version) = self.version_of(read.table).filter(|_| known.len() == 1) else { continue };
            news.push((read.table, self.news_since(old, read.table, &version.schedule)));
            if version.schedule.class == Class::TimeRange {
                let above = self.replaced(&self.progress(old).read_from, &version.reads);
                waiting.extend(above.into_iter().map(|pair| (read.table, pair)));
            }
        }
        let mut differs: BTreeMap<TableId, RangeSet> = BTreeMap::new();
        while let Some((table, ranges)) = news.pop() {
            let unit = self.version_of(table).map(|version| version.schedule.unit).unwrap_or_default();
            let known = differs.entry(table).or_default();
            let more = ranges.map(|range| unit.outward(range)).minus(known);
            known.extend(more.iter());
            for (child, window) in readers.get(&table).into_iter().flatten().filter(|_| !more.is_empty()) {
                news.push((*child, more.map(|range| window.readers(range))));
            }
        }
        differs.remove(&table).unwrap_or_default()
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
    fn news_since(&self, old: TableId, new: TableId, schedule: &Schedule) -> RangeSet {
        if !matches!(schedule.class, Class::TimeRange | Class::Sequential) {
            return RangeSet::new();
        }
        let (old, new) = (self.progress(old), self.progress(new));
        let held = new.done.union(&new.outstanding());
        let mut news = held.minus(&old.done);
        // The old table would have looked back on its last intervals, and the new one has passed them.
        if let Some(reached) = old.loaded.hull().map(|all| all.end).filter(|end| *end < end_of(&held)) {
            news.insert(Range::new(schedule.unit.add(reached, -i64::from(schedule.lookback)), reached));
        }
        news
    }
}
