use mesh_sql::TableName;
use mesh_time::{Millis, Range, RangeSet};
use serde::{Deserialize, Serialize};

use crate::records::is_default;
use crate::{BatchId, CoordinatorId, JobId, Schedule, TableId, VersionId};

/// What one table holds and owes. An environment has one too, for moving its views.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Holds the output of exactly one attempt, and has no writer.
    pub done: RangeSet,
    /// Has been done at some time. Lookback counts only from what lies outside this.
    pub loaded: RangeSet,
    /// Has been claimed at some time, so it may hold rows.
    pub touched: RangeSet,
    /// Written in place but not finished. Cleared before an environment shows the table.
    #[serde(skip_serializing_if = "is_default")]
    pub dirty: RangeSet,
    /// The parents' tables that it was last filled from.
    #[serde(skip_serializing_if = "is_default")]
    pub read_from: Vec<TableId>,
    #[serde(skip_serializing_if = "is_default")]
    pub debts: Vec<Debt>,
    /// In the order of their ids.
    #[serde(skip_serializing_if = "is_default")]
    pub batches: Vec<Batch>,
    /// The next batch replaces all rows, as this job asked.
    #[serde(skip_serializing_if = "is_default")]
    pub reset: Option<JobId>,
    /// A reset that takes several batches goes into this table, so that readers keep the old rows.
    #[serde(skip_serializing_if = "is_default")]
    pub rebuild: Option<TableName>,
    /// The state came from a backup, so rows may be ahead of `done`. An operator settles it.
    #[serde(skip_serializing_if = "is_default")]
    pub restored: bool,
    /// Staging tables of ended attempts, still to be dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub litter: Vec<TableName>,
    /// The moving average of a batch's duration.
    #[serde(skip_serializing_if = "is_default")]
    pub pace: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub auto_restated_at: Option<Millis>,
}

/// What one job asks of one table. It stays, paid, until the job ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Debt {
    pub job: JobId,
    /// Not yet cut into batches.
    #[serde(skip_serializing_if = "is_default")]
    pub owed: RangeSet,
    /// Handed to batches so far.
    #[serde(skip_serializing_if = "is_default")]
    pub started: RangeSet,
    /// Owed besides rows: creating or altering the table, clearing it, or moving views.
    #[serde(skip_serializing_if = "is_default")]
    pub chore: Option<Work>,
    #[serde(skip_serializing_if = "is_default")]
    pub finished_batches: u64,
    /// The last failure, and how many batches in a row ended with it.
    #[serde(skip_serializing_if = "is_default")]
    pub streak: Option<(String, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Compute a range.
    Load,
    /// Create or alter the table.
    Shape,
    /// Remove rows that unfinished attempts left.
    Clear,
    /// Replace the table's rows with those of its finished rebuild.
    Swap,
    /// Point an environment's views at its tables.
    Views,
}

/// A piece of work, from its first claim until it is done. It keeps its id across attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub id: BatchId,
    pub work: Work,
    pub range: Range,
    /// What its statements really replace.
    pub lease: Range,
    /// The jobs that it pays, the most urgent first. With none left, it is being stopped.
    pub jobs: Vec<JobId>,
    pub execution_time: Millis,
    pub attempts: u32,
    /// Passing failures since it was last queued by a job or an operator.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setbacks: u32,
    /// It replaces all rows of the table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reset: bool,
    /// A parent changed here while it ran, so this part will not count as done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale: RangeSet,
    pub state: BatchState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchState {
    /// Holds nothing. It may be claimed again from this time.
    Queued { not_before: Millis },
    /// Holds its lease and a slot, until its statements are settled.
    Running(Attempt),
    /// Holds its lease, and waits for a shared audit and for publishing.
    Written(Attempt),
    /// Holds its lease while the batch with this id audits and publishes it.
    Grouped(Attempt, BatchId),
    /// Holds its lease, and is written in the transaction and the slot of the batch with this id.
    Following(Attempt, BatchId),
    /// Holds its lease, because a step that cannot be repeated has run, or may have.
    Held(Attempt, Fault),
    /// Holds its lease, and waits for a slot to go on from its position.
    Resumable(Attempt),
    /// Holds nothing, and waits for `retry` or the next `run`.
    Failed(Fault),
}

/// One try at one batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// Never used twice. It names the attempt's steps and staging tables.
    pub token: String,
    /// Only this coordinator may register or release it.
    pub owner: CoordinatorId,
    pub started_at: Millis,
    /// For views, the environment's generation.
    pub version: VersionId,
    /// No environment showed the table, so it is written in place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub direct: bool,
    /// No earlier attempt claimed any of its lease.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first: bool,
    /// The table had rows from an earlier batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub incremental: bool,
    /// The table's rebuild, which a load writes to and a swap reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rebuild: Option<TableName>,
    /// It is auditing and publishing written batches, its own among them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finishing: bool,
    /// How many other batches share its transaction, as a convoy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub company: u32,
    /// It has been suspended or held before, so stopping it again would only put it off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resumed: bool,
    /// The journal's step to go on from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub position: usize,
    /// The step at `position`, which may be running at the engine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registered: Option<Registration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub staging: Vec<TableName>,
}

/// All that a successor needs to adopt or stop a step.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub step: String,
    pub worker: String,
    pub query_id: String,
    /// Opaque here. It can stop the statement without credentials, so it is never printed.
    pub handle: String,
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "step {} on {}", self.step, self.worker)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    pub worker: Option<String>,
    pub query_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Error,
    Audit,
    /// Nothing shows whether a step that cannot be repeated was committed.
    Unsettled,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), worker: None, query_id: None }
    }
}

impl Attempt {
    /// Its share of the time for which its slot has been held.
    pub(crate) fn slot_time(&self, now: Millis) -> Millis {
        ((now - self.started_at).max(0) as u64).div_ceil(u64::from(self.company) + 1) as Millis
    }
}

impl Batch {
    /// The attempt that holds the lease, if one does.
    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.state {
            BatchState::Running(attempt)
            | BatchState::Written(attempt)
            | BatchState::Grouped(attempt, _)
            | BatchState::Following(attempt, _)
            | BatchState::Resumable(attempt)
            | BatchState::Held(attempt, _) => Some(attempt),
            BatchState::Queued { .. } | BatchState::Failed(_) => None,
        }
    }

    /// The attempt, while it holds a slot.
    pub fn running(&self) -> Option<&Attempt> {
        if let BatchState::Running(attempt) = &self.state { Some(attempt) } else { None }
    }

    /// It holds its lease, and will end without an operator. A convoy's leader speaks for its followers,
    /// since they stay where they are while it is held.
    pub fn is_moving(&self) -> bool {
        self.attempt().is_some() && self.fault().is_none() && !matches!(self.state, BatchState::Following(..))
    }

    /// Why it goes no further by itself.
    pub fn fault(&self) -> Option<&Fault> {
        if let BatchState::Held(_, fault) | BatchState::Failed(fault) = &self.state {
            Some(fault)
        } else {
            None
        }
    }
}

impl Debt {
    /// A model stops after this many identical failures in a row.
    pub const STREAK: u32 = 3;

    pub fn is_open(&self) -> bool {
        !self.owed.is_empty() || self.chore.is_some()
    }

    pub fn is_stopped(&self) -> bool {
        self.streak.as_ref().is_some_and(|(_, count)| *count >= Self::STREAK)
    }
}

impl Progress {
    pub fn is_busy(&self) -> bool {
        !self.batches.is_empty() || self.debts.iter().any(Debt::is_open)
    }

    /// Every range that is owed, being written, or failed.
    pub fn outstanding(&self) -> RangeSet {
        self.debts
            .iter()
            .flat_map(|debt| debt.owed.iter())
            .chain(self.loads().map(|batch| batch.range))
            .collect()
    }

    /// The ranges that are done, or will be by an attempt that may have read its parents already.
    pub(crate) fn held(&self) -> RangeSet {
        let mut ranges = self.done.clone();
        ranges.extend(self.loads().filter(|batch| batch.attempt().is_some()).map(|batch| batch.range));
        ranges
    }

    /// Its rebuild has got as far as the table had.
    pub fn needs_swap(&self) -> bool {
        self.rebuild.is_some()
            && self.reset.is_none()
            && self.done.hull().map(|done| done.end) >= self.loaded.hull().map(|all| all.end)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Batch> {
        self.batches.iter().filter(|batch| batch.work == Work::Load)
    }

    pub fn batch(&self, id: BatchId) -> Option<&Batch> {
        self.position(id).map(|at| &self.batches[at])
    }

    /// The batches that are written in the transaction of `leader`, in their order.
    pub fn followers(&self, leader: BatchId) -> impl Iterator<Item = (&Batch, &Attempt)> {
        self.batches.iter().filter_map(move |batch| match &batch.state {
            BatchState::Following(attempt, of) if *of == leader => Some((batch, attempt)),
            _ => None,
        })
    }

    pub fn debt(&self, job: JobId) -> Option<&Debt> {
        self.debts.iter().find(|debt| debt.job == job)
    }

    /// The job still has something to do here.
    pub fn owes(&self, job: JobId) -> bool {
        self.debt(job).is_some_and(Debt::is_open)
            || self.batches.iter().any(|batch| batch.jobs.contains(&job))
    }

    /// Ends the rebuild that is under way, if any, and with it every job's wish to swap it in.
    pub(crate) fn replace_rebuild(&mut self, next: Option<TableName>) {
        self.litter.extend(std::mem::replace(&mut self.rebuild, next));
        self.debts.iter_mut().for_each(|debt| _ = debt.chore.take_if(|chore| *chore == Work::Swap));
    }

    /// What would be neither done nor owed without this job.
    pub(crate) fn owed_only_by(&self, job: JobId) -> RangeSet {
        let others = self.debts.iter().filter(|debt| debt.job != job).flat_map(|debt| debt.owed.iter());
        let shared = self.loads().filter(|batch| batch.jobs.iter().any(|other| *other != job));
        let kept: RangeSet = others.chain(shared.map(|batch| batch.range)).chain(self.done.iter()).collect();
        self.outstanding().minus(&kept)
    }

    /// In a table whose batches build on each other, no job may load past a gap. The next run owes all
    /// of it again, in order, with what it needs of the parents.
    pub(crate) fn stop_at(&mut self, gaps: &RangeSet) {
        if let Some(gap) = gaps.hull() {
            self.dissolve(|batch| batch.work == Work::Load && gap.start < batch.range.start);
            self.debts.iter_mut().for_each(|debt| debt.owed.remove(Range::new(gap.start, Range::ALL.end)));
        }
    }

    /// Where such a table's rows begin, or were first tried.
    pub(crate) fn begun_at(&self, schedule: &Schedule) -> Option<Millis> {
        let first = self.loaded.hull().or(self.touched.hull())?.start;
        Some(first.max(schedule.unit.floor(schedule.start)))
    }

    /// Puts running batches behind the first of them, which keeps its slot.
    pub(crate) fn form_convoy(&mut self, members: &[BatchId]) {
        let [leader, followers @ ..] = members else { return };
        for batch in self.batches.iter_mut().filter(|batch| members.contains(&batch.id)) {
            if let BatchState::Running(attempt) = &mut batch.state {
                attempt.company = followers.len() as u32;
                if batch.id != *leader {
                    batch.state = BatchState::Following(std::mem::take(attempt), *leader);
                }
            }
        }
    }

    pub(crate) fn batch_mut(&mut self, id: BatchId) -> Option<&mut Batch> {
        self.position(id).map(|at| &mut self.batches[at])
    }

    pub(crate) fn position(&self, id: BatchId) -> Option<usize> {
        self.batches.binary_search_by_key(&id, |batch| batch.id).ok()
    }

    pub(crate) fn debt_mut(&mut self, job: JobId) -> &mut Debt {
        let at = self.debts.iter().position(|debt| debt.job == job).unwrap_or_else(|| {
            self.debts.push(Debt { job, ..Debt::default() });
            self.debts.len() - 1
        });
        &mut self.debts[at]
    }

    /// Removes the batches that hold no lease and match, and gives their work back to their jobs.
    pub(crate) fn dissolve(&mut self, matches: impl Fn(&Batch) -> bool) {
        let idle: Vec<Batch> =
            self.batches.extract_if(.., |batch| batch.attempt().is_none() && matches(batch)).collect();
        for batch in idle {
            if batch.reset {
                // The table may be half rebuilt, so no cancel may take this back.
                self.reset = Some(0);
            }
            for job in batch.jobs {
                let debt = self.debt_mut(job);
                debt.streak = None;
                match batch.work {
                    Work::Load => debt.owed.insert(batch.range),
                    chore => debt.chore = Some(chore),
                }
            }
        }
    }
}
