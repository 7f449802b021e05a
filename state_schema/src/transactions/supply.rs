//! A batch must not read rows that its parent should have and neither holds nor owes, as after
//! `--skip-backfill`, `run --start` or a cancel. A rewrite would lose rows until the parent has them, and
//! a table whose batches build on each other would lose them for good.

use mesh_time::{Millis, Range, RangeSet};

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
        if at_risk.is_empty() {
            return;
        }
        for read in &node.version.reads {
            let Some(parent) = graph.nodes.get(&read.table) else { continue };
            let lacking = self.lacking(graph, job, read, &at_risk);
            if !lacking.is_empty() {
                // With the done ranges, so that it looks back as a run would.
                let wanted = lacking.union(
                    &self.progress(read.table).done.within(Range::new(Range::ALL.start, end_of(&lacking))),
                );
                self.fill(
                    job,
                    read.table,
                    parent,
                    &self.missing(read.table, &parent.version.schedule, &wanted),
                );
            }
        }
        if in_order {
            let progress = self.progress(table);
            let owed = progress.outstanding();
            let arrived = self.arrived(node, end_of(&owed)).max(end_of(&progress.loaded));
            let begun = Range::new(progress.begun_at(schedule).unwrap_or(Range::ALL.end), end_of(&owed));
            // The batch of a job that has ended leaves a gap when it is stopped.
            let mut gaps = RangeSet::from(begun).minus(&progress.done).minus(&owed);
            gaps.extend(owed.within(Range::new(arrived, Range::ALL.end)).iter());
            if !gaps.is_empty() {
                self.progress_mut(table).stop_at(&gaps);
            }
        }
    }

    /// `end`, or for a table that late parents never reset, where their rows end if that is earlier.
    pub(crate) fn arrived(&self, node: &Node, end: Millis) -> Millis {
        let schedule = &node.version.schedule;
        let unread = |read: &Read| {
            let window = read.window.filter(|window| window.end.is_some())?;
            let version = self.version_of(read.table).filter(|parent| parent.schedule.end.is_none())?;
            let parent = self.progress(read.table);
            let (done, touched) = (end_of(&parent.done), end_of(&parent.touched));
            // A partial interval holds rows, but is not done.
            let held = if version.schedule.unit.floor(touched) == done { touched } else { done };
            Some(window.readers(Range::new(held.max(end_of(&parent.outstanding())), Range::ALL.end)).start)
        };
        let reads = node.version.reads.iter().filter(|_| schedule.class == Class::Sequential);
        reads
            .filter_map(unread)
            .min()
            .filter(|unread| *unread < end)
            .map_or(end, |end| schedule.unit.floor(end))
    }

    /// What `ranges` read of a parent that is due there, and was never loaded or asked for.
    fn lacking(&self, graph: &Graph, job: JobId, read: &Read, ranges: &RangeSet) -> RangeSet {
        let (parent, schedule) = (self.progress(read.table), &graph.nodes[&read.table].version.schedule);
        let needed = match (schedule.class, read.window) {
            (Class::TimeRange, Some(window)) => ranges.map(|range| window.reads(range)),
            (Class::TimeRange, None) => Range::new(Range::ALL.start, end_of(ranges)).into(),
            // Only once, since it may stop for parents of its own.
            (Class::Sequential | Class::Whole, _)
                if parent.loaded.is_empty() && parent.debt(job).is_none() =>
            {
                Range::ALL.into()
            }
            _ => return RangeSet::new(),
        };
        let from = graph.release().start.filter(|_| !self.is_in_prod(read.table));
        let needed =
            needed.within(Range::new(schedule.start.max(from.unwrap_or(schedule.start)), Range::ALL.end));
        let lacking = needed.minus(&parent.loaded).minus(&parent.outstanding());
        if lacking.is_empty() {
            return lacking;
        }
        let due = Ticks::at(self.jobs[&job].options.execution_time).bound(schedule, false);
        let wanted = self.wanted(read.table, schedule, from, schedule.unit.floor(due));
        lacking.map(|range| schedule.unit.outward(range)).within(wanted)
    }
}
