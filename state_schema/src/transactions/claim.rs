//! Deciding what runs next.

use std::collections::{BTreeMap, BTreeSet};

use mesh_time::{Millis, Range, RangeSet, SECOND, Window};

use super::gate::Gate;
use super::slots::Slots;
use crate::{
    Attempt, Batch, BatchId, BatchState, Class, CoordinatorId, Debt, Graph, JobId, JobKind, Ledger, Node,
    Progress, Schedule, TableId, Work,
};

/// At most this many written batches share one audit and one publishing statement.
const GROUP: usize = 32;
/// A written batch waits at most this long for others to share them with.
const GROUP_WAIT: Millis = 60 * SECOND;
/// A table stops when this many of its batches have failed, whatever their errors.
const MAX_FAILED: usize = 100;

/// A coordinator that asks for work.
pub struct Claimer<'a> {
    pub me: CoordinatorId,
    pub graph: &'a Graph,
    pub jobs: &'a BTreeSet<JobId>,
    /// How many more attempts its workers can take.
    pub room: usize,
    /// A table that names this gateway shares its slots with those that name none.
    pub default_gateway: &'a str,
    /// A gateway's `concurrent_tasks`.
    pub slots: &'a (dyn Fn(Option<&str>) -> usize + Sync),
    /// How many of a table's batches share a slot and a transaction, where that is more than one.
    pub convoys: &'a BTreeMap<TableId, usize>,
}

/// Whether a coordinator has reason to stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Its jobs owe nothing on its tables.
    Done,
    /// Something runs, or will without help.
    Working,
    /// All that is left has failed, is paused, or waits for what is.
    Stuck,
}

enum Next {
    Again(BatchId),
    Chore(Work),
    Cut(Range),
}

impl Ledger {
    /// Starts as many attempts as the limits allow, the most urgent first.
    pub fn claim(&mut self, claimer: &Claimer) {
        let mut slots = self.slots_in_use(claimer);
        self.claim_resumable(claimer, &mut slots);
        // Parents whose rewrites must pause, so that a scheduled child gets its turn.
        let mut yielding = BTreeSet::new();
        let jobs = self.by_urgency(claimer.graph, claimer.jobs);
        let has_rewrites = jobs.iter().any(|job| self.jobs[job].kind != JobKind::Run);
        self.update_agenda(&jobs);
        for job in jobs {
            let scheduled = self.jobs[&job].kind == JobKind::Run;
            let mut from = 0;
            while let Some(table) = self.agenda.next(job, from).filter(|_| !slots.are_full(claimer)) {
                from = table + 1;
                if !self.progress(table).owes(job) {
                    self.agenda.put_to_sleep(job, table);
                    continue;
                }
                let Some(node) = claimer.graph.nodes.get(&table) else { continue };
                if !scheduled && yielding.contains(&table) {
                    continue;
                }
                self.claim_table(claimer, &mut slots, job, table, node);
                let progress = self.progress(table);
                if scheduled && has_rewrites {
                    if progress.debt(job).is_some_and(|debt| debt.is_open() && !debt.is_stopped()) {
                        yielding.extend(self.parents_to_pause(job, table, node));
                    }
                } else if progress.batches.is_empty()
                    && self.has_slot(claimer, &slots, job, table)
                    && !self.paused_models().contains(&node.version.model)
                {
                    // Neither a limit, a pause nor the clock holds it up.
                    self.agenda.put_to_sleep(job, table);
                }
            }
        }
        // With slots to spare, only staged batches wait, and only a moment, so that a table's last ones
        // share their publishing.
        let written: BTreeSet<TableId> =
            self.batches().filter(|(_, b)| is_written(b)).map(|(table, _)| table).collect();
        for table in written.into_iter().filter(|table| claimer.graph.nodes.contains_key(table)) {
            let progress = self.progress(table);
            let mut running = progress.batches.iter().filter_map(Batch::running);
            let is_ending = !progress.debts.iter().any(Debt::is_open)
                && running.any(|attempt| !attempt.direct && self.now < attempt.started_at + SECOND);
            if !is_ending {
                self.claim_group(claimer, &mut slots, table);
            }
        }
        if slots.has_free(claimer, None) {
            self.claim_views(claimer);
        }
    }

    pub fn outlook(&self, graph: &Graph, jobs: &BTreeSet<JobId>) -> Outlook {
        let views = self.environments.get(&graph.environment).map(|environment| environment.id);
        let mine =
            || self.busy().filter(|(table, _)| graph.nodes.contains_key(table) || Some(*table) == views);
        if !mine().any(|(_, progress)| jobs.iter().any(|job| progress.owes(*job))) {
            return Outlook::Done;
        }
        let attended =
            self.jobs.iter().filter(|(id, job)| !job.paused && (jobs.contains(id) || self.is_attended(**id)));
        let attended: Vec<JobId> = attended.map(|(id, _)| *id).collect();
        let working = mine().any(|(table, progress)| {
            let can_start = |job: &JobId| match graph.nodes.get(&table) {
                Some(node) => self.next(*job, table, node, &self.gate(*job, node), Range::ALL.end).is_some(),
                None => self.views_can_move(*job, &graph.environment, Range::ALL.end),
            };
            progress.batches.iter().any(Batch::is_moving)
                || attended.iter().filter(|job| progress.owes(**job)).any(can_start)
        });
        if working { Outlook::Working } else { Outlook::Stuck }
    }

    /// The jobs to work on: the coordinator's own, and scheduled runs, which its own must not delay.
    fn by_urgency(&self, graph: &Graph, own: &BTreeSet<JobId>) -> Vec<JobId> {
        let mut jobs: Vec<_> = self.jobs.iter().filter(|(_, job)| !job.paused).collect();
        let helps = jobs.iter().any(|(id, job)| own.contains(id) && job.kind != JobKind::Run);
        jobs.retain(|(id, job)| {
            own.contains(id)
                || helps
                    && job.kind == JobKind::Run
                    && job.environment == graph.environment
                    && self.is_attended(**id)
        });
        jobs.sort_by_key(|(id, job)| (job.kind, **id));
        jobs.into_iter().map(|(id, _)| *id).collect()
    }

    /// The parents that keep a scheduled table waiting only by the rewrites that they are running.
    fn parents_to_pause(&self, job: JobId, table: TableId, node: &Node) -> Vec<TableId> {
        let waits = self.waits(job, table, node);
        let only_running = |parent: TableId| {
            let progress = self.progress(parent);
            !progress.owes(job)
                && progress.batches.iter().all(|batch| batch.fault().is_none())
                && progress
                    .debts
                    .iter()
                    .all(|debt| debt.chore.is_none() && debt.owed.minus(&progress.done).is_empty())
                && progress.batches.iter().all(|batch| batch.attempt().is_some())
        };
        let passes = node.version.schedule.class != Class::Sequential;
        if passes && waits.iter().all(|wait| only_running(wait.parent)) {
            waits.iter().map(|w| w.parent).collect()
        } else {
            Vec::new()
        }
    }

    fn claim_table(&mut self, claimer: &Claimer, slots: &mut Slots, job: JobId, table: TableId, node: &Node) {
        if !self.has_slot(claimer, slots, job, table) {
            return;
        }
        let written = || self.progress(table).batches.iter().filter(|batch| is_written(batch));
        let overdue =
            written().filter_map(Batch::attempt).any(|attempt| attempt.started_at + GROUP_WAIT < self.now);
        if overdue || written().count() >= GROUP {
            self.claim_group(claimer, slots, table);
        }
        if !self.is_bound(table, node) {
            // Another environment fills it from other parents. Taking turns would undo each other's work.
            if self.progress(table).batches.iter().any(Batch::is_moving) {
                return;
            }
            self.rebind(job, table, node);
        }
        let progress = self.progress(table);
        if progress.reset.is_some() {
            // Another environment's job may have asked for the reset. Whoever runs it owes all history.
            let history =
                progress.loaded.minus(&progress.debt(job).map(|debt| debt.owed.clone()).unwrap_or_default());
            self.add_debt(job, table, &history);
        }
        self.secure_supply(claimer.graph, job, table, node);
        let gate = self.gate(job, node);
        while self.has_slot(claimer, slots, job, table) {
            let Some(next) = self.next(job, table, node, &gate, self.now) else { break };
            let is_new = matches!(next, Next::Cut(_));
            let leader = self.take(claimer, job, table, node, &gate, next);
            self.take_slot(slots, job, table);
            // A batch that has been tried before runs alone, so that it gets its own verdict.
            let may_lead = is_new && !node.version.schedule.is_ordered();
            let size = claimer.convoys.get(&table).copied().filter(|_| may_lead).unwrap_or(1);
            let mut convoy = vec![leader];
            while convoy.len() < size
                && let Some(next @ Next::Cut(_)) = self.next(job, table, node, &gate, self.now)
            {
                convoy.push(self.take(claimer, job, table, node, &gate, next));
            }
            self.progress_mut(table).form_convoy(&convoy);
        }
        let idle = self.progress(table).batches.iter().all(|batch| batch.running().is_none());
        if idle {
            self.claim_group(claimer, slots, table);
        }
    }

    /// Starts an attempt at `next`.
    fn take(
        &mut self,
        claimer: &Claimer,
        job: JobId,
        table: TableId,
        node: &Node,
        gate: &Gate,
        next: Next,
    ) -> BatchId {
        let id = match next {
            Next::Again(id) => id,
            Next::Chore(work) => self.cut_chore(job, table, work),
            Next::Cut(range) => self.cut_load(job, table, &node.version.schedule, range),
        };
        self.start(claimer.me, table, id, node.id);
        let load = self.progress(table).batch(id).filter(|batch| batch.work == Work::Load);
        let Some(range) = load.map(|batch| batch.range) else { return id };
        for read in &node.version.reads {
            self.disinherit(read.table, &read.window.unwrap_or(Window::SAME).reads(range).into());
        }
        for (rewriter, readers) in &gate.passed {
            // It reads rows that the other job will rewrite, so it is owed again there.
            self.redo(*rewriter, BTreeMap::from([(table, readers.within(range))]));
        }
        id
    }

    /// The next thing that `job` can start on a table, slots aside.
    fn next(&self, job: JobId, table: TableId, node: &Node, gate: &Gate, now: Millis) -> Option<Next> {
        let (progress, schedule) = (self.progress(table), &node.version.schedule);
        if self.paused_models().contains(&node.version.model) {
            return None;
        }
        let leased: RangeSet =
            progress.batches.iter().filter(|b| b.attempt().is_some()).map(|b| b.lease).collect();
        let ready = |batch: &&Batch| {
            batch.jobs.contains(&job)
                && matches!(batch.state, BatchState::Queued { not_before } if not_before <= now)
        };
        let owed_chore = progress.debt(job).and_then(|debt| debt.chore);
        if let Some(batch) = progress.batches.iter().find(|batch| batch.work != Work::Load) {
            return (ready(&batch) && leased.is_empty()).then_some(Next::Again(batch.id));
        }
        // It reads no parent, and those may be waiting for the switch that waits for it.
        if owed_chore == Some(Work::Clear) {
            return leased.is_empty().then_some(Next::Chore(Work::Clear));
        }
        if let Some(work) = self.chore(table, node).or(owed_chore) {
            let shaped = |read: &crate::Read| {
                let parent = self.progress(read.table);
                let altering = parent.debts.iter().any(|d| d.chore.is_some())
                    || parent.batches.iter().any(|b| b.work == Work::Shape);
                self.shapes.contains(&read.table)
                    && !altering
                    && !(schedule.inspects_parents && parent.owes(job))
            };
            return (leased.is_empty() && node.version.reads.iter().all(shaped)).then_some(Next::Chore(work));
        }
        let open = |range: Range| {
            !gate.closed.overlaps(range) && !leased.overlaps(self.lease_for(table, schedule, range))
        };
        let in_turn = |range: Range| {
            !schedule.is_ordered()
                || leased.is_empty()
                    && progress.outstanding().hull().is_some_and(|all| all.start == range.start)
        };
        if let Some(batch) =
            progress.loads().filter(ready).find(|batch| open(batch.range) && in_turn(batch.range))
        {
            return Some(Next::Again(batch.id));
        }
        let debt = progress.debt(job).filter(|debt| !debt.is_stopped() && failed(progress) < MAX_FAILED)?;
        let waiting: RangeSet = progress.loads().map(|batch| batch.range).collect();
        let range = match schedule.class {
            Class::Whole | Class::Once => progress
                .outstanding()
                .hull()
                .filter(|_| !debt.owed.is_empty() && waiting.is_empty() && gate.closed.is_empty()),
            _ if schedule.is_ordered() => {
                // It ends before a batch that was set back, which else could never get its turn.
                debt.owed.minus(&waiting).iter().next().map(|owed| schedule.cut(owed.start, owed.end))
            }
            _ => {
                let blocked = gate.closed.union(&leased).union(&waiting);
                first_open(schedule, &debt.owed, &blocked, self.jobs[&job].options.newest_first)
            }
        };
        range.filter(|range| open(*range) && in_turn(*range) && !waiting.overlaps(*range)).map(Next::Cut)
    }

    /// Attempts that are part-way go first, whatever became of their jobs: they cannot start again.
    fn claim_resumable(&mut self, claimer: &Claimer, slots: &mut Slots) {
        let views = self.environments.get(&claimer.graph.environment).map(|environment| environment.id);
        let mine = self
            .batches()
            .filter(|(table, _)| claimer.graph.nodes.contains_key(table) || Some(*table) == views);
        let resumable = mine.filter(|(_, batch)| matches!(batch.state, BatchState::Resumable(_)));
        for (table, batch) in resumable.map(|(table, batch)| (table, batch.clone())).collect::<Vec<_>>() {
            let job = batch.jobs.first().copied().unwrap_or_default();
            if let Some(attempt) = batch.attempt().filter(|_| self.has_slot(claimer, slots, job, table)) {
                self.take_slot(slots, job, table);
                let state =
                    BatchState::Running(Attempt { owner: claimer.me, resumed: true, ..attempt.clone() });
                self.progress_mut(table).batch_mut(batch.id).expect("listed above").state = state;
            }
        }
    }

    /// Takes a slot to audit and publish the table's written batches together.
    fn claim_group(&mut self, claimer: &Claimer, slots: &mut Slots, table: TableId) {
        let progress = self.progress(table);
        let Some(first) = progress.batches.iter().find(|batch| is_written(batch)) else { return };
        let (leader, job) = (first.id, first.jobs.first().copied().unwrap_or_default());
        let alike = first.attempt().map(|attempt| (attempt.version, attempt.direct));
        let finishing = progress.batches.iter().filter_map(Batch::running).any(|attempt| attempt.finishing);
        if finishing || !self.has_slot(claimer, slots, job, table) {
            return;
        }
        self.take_slot(slots, job, table);
        let members = self.progress_mut(table).batches.iter_mut();
        let members =
            members.filter(|b| is_written(b) && b.attempt().map(|a| (a.version, a.direct)) == alike);
        for batch in members.take(GROUP) {
            let Some(attempt) = batch.attempt().cloned() else { continue };
            batch.state = match batch.id == leader {
                true => BatchState::Running(Attempt {
                    owner: claimer.me,
                    finishing: true,
                    registered: None,
                    ..attempt
                }),
                false => BatchState::Grouped(attempt, leader),
            };
        }
    }
}

fn is_written(batch: &Batch) -> bool {
    matches!(batch.state, BatchState::Written(_))
}

fn failed(progress: &Progress) -> usize {
    progress.batches.iter().filter(|batch| batch.fault().is_some()).count()
}

/// The first or last batch of `owed` that touches nothing blocked. It jumps over blocked ranges,
/// so the cost follows their number and not that of the batches.
fn first_open(schedule: &Schedule, owed: &RangeSet, blocked: &RangeSet, newest_first: bool) -> Option<Range> {
    let search = |owed: Range| {
        let mut time = if newest_first { owed.end - 1 } else { owed.start };
        while (owed.start..owed.end).contains(&time) {
            let batch = schedule.batch_at(owed, time);
            let mut hit = blocked.iter().filter(|range| range.overlaps(batch));
            time = match newest_first {
                true => hit.next().map(|range| range.start.min(batch.start) - 1),
                false => hit.next_back().map(|range| range.end.max(batch.end)),
            }
            .unwrap_or(time);
            if (batch.start..batch.end).contains(&time) {
                return Some(batch);
            }
        }
        None
    };
    if newest_first { owed.iter().rev().find_map(search) } else { owed.iter().find_map(search) }
}
