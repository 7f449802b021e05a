//! A batch must not read rows that its parent should have and neither holds nor owes, as after
//! `--skip-backfill`, `run --start` or a cancel. A rewrite would lose rows until the parent has them, and
//! a table whose batches build on each other would lose them for good.

use std::collections::BTreeMap;

use mesh_time::{Range, RangeSet};

use super::Ticks;
use super::follow::end_of;
use crate::{Class, Graph, JobId, Ledger, Node, Read, TableId};

impl Ledger {
    /// Makes the parents owe what `job` needs of them, and takes back what it cannot load in order.
    pub(crate) fn secure_supply(&mut self, graph: &Graph, job: JobId, table: TableId, node: &Node) {
        let (progress, schedule) = (self.progress(table), &node.version.schedule);
        let in_order = schedule.class == Class::Sequential;
        let waiting = progress.loads().filter(|batch| batch.attempt().is_none() && batch.jobs.contains(&job));
        let owed = progress.debt(job).into_iter().flat_map(|debt| debt.owed.iter());
        let owed: RangeSet = owed.chain(waiting.map(|batch| batch.range)).collect();
        let at_risk = if in_order { owed } else { owed.intersect(&progress.loaded) };
        let (mut waiting, mut seen) = (vec![(node, at_risk)], BTreeMap::<TableId, RangeSet>::new());
        while let Some((child, ranges)) = waiting.pop() {
            for read in child.version.reads.iter().filter(|_| !ranges.is_empty()) {
                let Some(parent) = graph.nodes.get(&read.table) else { continue };
                let seen = seen.entry(read.table).or_default();
                let unloaded = self.unloaded(graph, job, read, &ranges).minus(seen);
                seen.extend(unloaded.iter());
                self.supply(graph, job, read.table, parent, &unloaded);
                waiting.push((parent, unloaded));
            }
        }
        if in_order {
            let progress = self.progress(table);
            let owed = progress.outstanding();
            let arrived = self.arrived(graph, &node.version, end_of(&owed)).max(end_of(&progress.loaded));
            let begun = Range::new(progress.begun_at(schedule).unwrap_or(Range::ALL.end), end_of(&owed));
            // The batch of a job that has ended leaves a gap when it is stopped.
            let mut gaps = RangeSet::from(begun).minus(&progress.done).minus(&owed);
            gaps.extend(owed.within(Range::new(arrived, Range::ALL.end)).iter());
            if !gaps.is_empty() {
                self.progress_mut(table).stop_at(&gaps);
            }
        }
    }

    /// What `ranges` read of a parent that it has never loaded.
    fn unloaded(&self, graph: &Graph, job: JobId, read: &Read, ranges: &RangeSet) -> RangeSet {
        let (parent, schedule) = (self.progress(read.table), &graph.nodes[&read.table].version.schedule);
        let needed = match (schedule.class, read.window) {
            (Class::TimeRange, Some(window)) => ranges.map(|range| window.reads(range)),
            (Class::TimeRange, None) => Range::new(Range::ALL.start, end_of(ranges)).into(),
            // Only once, since it may stop for parents of its own.
            (Class::Sequential | Class::Whole, _)
                if parent.loaded.is_empty() && parent.debt(job).is_none() =>
            {
                Range::new(Range::ALL.start, self.jobs[&job].options.execution_time).into()
            }
            _ => return RangeSet::new(),
        };
        let needed = needed.within(Range::new(schedule.unit.floor(schedule.start), Range::ALL.end));
        needed.minus(&parent.loaded).map(|range| schedule.unit.outward(range))
    }

    /// Owes what of `ranges` is due, and no job owes yet.
    fn supply(&mut self, graph: &Graph, job: JobId, table: TableId, node: &Node, ranges: &RangeSet) {
        let (progress, schedule) = (self.progress(table), &node.version.schedule);
        let mut lacking = ranges.minus(&progress.outstanding());
        if schedule.has_signals {
            // Only what the table before it had is known to be ready.
            lacking = lacking.intersect(&self.tables[&table].inherited);
        }
        if lacking.is_empty() {
            return;
        }
        let from = graph.release().start.filter(|_| !self.is_in_prod(table));
        let due = Ticks::at(self.jobs[&job].options.execution_time).bound(schedule, false);
        let lacking = lacking.within(self.wanted(table, schedule, from, schedule.unit.floor(due)));
        if !lacking.is_empty() {
            // With what it holds, so that it looks back as a run would.
            let wanted =
                lacking.union(&progress.held().within(Range::new(Range::ALL.start, end_of(&lacking))));
            self.fill(job, table, node, &self.missing(table, schedule, &wanted));
        }
    }
}
