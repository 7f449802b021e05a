//! Late parents never reset a table whose batches build on each other, so it waits for the rows that it
//! reads, and for those that they are made from.

use std::collections::BTreeMap;

use mesh_time::{Millis, Range, Window};

use super::Ticks;
use super::follow::end_of;
use crate::{Class, Graph, Ledger, Schedule, TableId, Version};

impl Ledger {
    /// `end`, or for such a table, where its parents' rows end if that is earlier.
    pub(crate) fn arrived(&self, graph: &Graph, version: &Version, end: Millis) -> Millis {
        let is_loaded = version.table.is_some_and(|table| end <= end_of(&self.progress(table).done));
        if version.schedule.class != Class::Sequential || is_loaded {
            return end;
        }
        let mut ends: BTreeMap<TableId, Millis> = BTreeMap::new();
        let mut stack: Vec<(TableId, bool)> = bounded(version).map(|(parent, _)| (parent, false)).collect();
        while let Some((table, parents_known)) = stack.pop() {
            let Some(ancestor) =
                graph.nodes.get(&table).map(|node| &node.version).filter(|_| !ends.contains_key(&table))
            else {
                continue;
            };
            if parents_known {
                let arrived = cut(ancestor, self.rows_end(table, &ancestor.schedule), &ends);
                let last = Ticks::at(end).cap(&ancestor.schedule, Range::ALL.end);
                ends.insert(table, if arrived < last { arrived } else { Range::ALL.end });
            } else {
                stack.push((table, true));
                stack.extend(bounded(ancestor).map(|(parent, _)| (parent, false)));
            }
        }
        cut(version, end, &ends)
    }

    /// Where a table's rows end, with those that it owes.
    fn rows_end(&self, table: TableId, schedule: &Schedule) -> Millis {
        let progress = self.progress(table);
        let done = end_of(&progress.done).max(schedule.unit.floor(schedule.start));
        // A partial interval holds rows, but is not done.
        let partial = end_of(&progress.touched).min(schedule.unit.add(done, 1) - 1);
        done.max(end_of(&progress.outstanding())).max(if schedule.allow_partials { partial } else { done })
    }
}

/// The parents of which a batch reads nothing after some time.
fn bounded(version: &Version) -> impl Iterator<Item = (TableId, Window)> {
    version.reads.iter().filter_map(|read| Some((read.table, read.window.filter(|w| w.end.is_some())?)))
}

/// `end`, or the start of the first interval that reads past a parent's end.
fn cut(version: &Version, end: Millis, ends: &BTreeMap<TableId, Millis>) -> Millis {
    let unread = bounded(version).filter_map(|(parent, window)| {
        let parent_end = ends.get(&parent).filter(|end| **end < Range::ALL.end)?;
        Some(window.readers(Range::new(*parent_end, Range::ALL.end)).start)
    });
    let Schedule { unit, start, .. } = &version.schedule;
    unread.min().filter(|unread| *unread < end).map_or(end, |unread| unit.floor(unread.max(*start)).min(end))
}
