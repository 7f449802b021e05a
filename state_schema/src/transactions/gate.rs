//! What a batch waits for in its parents.

use mesh_time::{Range, RangeSet};

use crate::{Class, JobId, JobKind, Ledger, Node, Read, TableId};

/// The ranges of a table that cannot start now.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    pub closed: RangeSet,
    /// Queued rewrites that a scheduled batch may pass, each with the ranges that read it.
    pub passed: Vec<(JobId, RangeSet)>,
}

/// A parent that holds a table up.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub parent: TableId,
    /// The child's ranges that read what the parent still owes.
    pub ranges: RangeSet,
}

impl Ledger {
    /// The parents that hold up any of what `job` owes on a table.
    pub fn waits(&self, job: JobId, table: TableId, node: &Node) -> Vec<Wait> {
        let owed = self.progress(table).outstanding();
        let wait = |read: &Read| {
            let mut gate = Gate::default();
            self.close_for(read, self.may_pass(job, node), &mut gate);
            Wait { parent: read.table, ranges: gate.closed.intersect(&owed) }
        };
        node.version.reads.iter().map(wait).filter(|wait| !wait.ranges.is_empty()).collect()
    }

    pub(crate) fn gate(&self, job: JobId, node: &Node) -> Gate {
        let mut gate = Gate::default();
        node.version.reads.iter().for_each(|read| self.close_for(read, self.may_pass(job, node), &mut gate));
        gate
    }

    /// Fresh data keeps flowing past a restatement, unless the table would then have to be reset.
    fn may_pass(&self, job: JobId, node: &Node) -> bool {
        let schedule = &node.version.schedule;
        let is_exempt = node.version.table.is_some_and(|table| self.refuses_restatement(table, schedule));
        let would_reset = schedule.class == Class::Sequential && !is_exempt;
        !would_reset && self.jobs.get(&job).is_some_and(|job| job.kind == JobKind::Run)
    }

    fn close_for(&self, read: &Read, may_pass: bool, gate: &mut Gate) {
        let parent = self.progress(read.table);
        if !self.shapes.contains(&read.table) {
            gate.closed.insert(Range::ALL);
        }
        if !parent.is_busy() {
            return;
        }
        let readers = |range: Range| read.window.map_or(Range::ALL, |window| window.readers(range));
        let window = read.window.unwrap_or(mesh_time::Window::SAME);
        // What a plan asks of prod's tables is no concern of a run until the plan is promoted.
        let is_planned =
            |job: &JobId| may_pass && self.jobs.get(job).is_some_and(|job| job.release.is_some());
        for batch in &parent.batches {
            if let ([job], None, crate::Work::Load) = (batch.jobs.as_slice(), batch.attempt(), batch.work)
                && is_planned(job)
                && self.is_in_prod(read.table)
            {
                gate.passed.push((*job, window.readers(batch.range).into()));
                continue;
            }
            gate.closed.insert(if batch.work == crate::Work::Load {
                readers(batch.range)
            } else {
                Range::ALL
            });
        }
        for debt in parent.debts.iter().filter(|debt| debt.is_open()) {
            if debt.chore.is_some() {
                gate.closed.insert(Range::ALL);
            }
            let is_run = self.jobs.get(&debt.job).is_some_and(|job| job.kind == JobKind::Run);
            let rewrites = match may_pass && !is_run {
                true if is_planned(&debt.job) && self.is_in_prod(read.table) => debt.owed.clone(),
                true => debt.owed.intersect(&parent.done),
                false => RangeSet::new(),
            };
            gate.closed.extend(debt.owed.minus(&rewrites).iter().map(readers));
            if !rewrites.is_empty() {
                gate.passed.push((debt.job, rewrites.map(|range| window.readers(range))));
            }
        }
    }
}
