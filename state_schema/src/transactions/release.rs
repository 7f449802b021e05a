//! Registering an attempt's steps, and ending it.

use mesh_sql::TableName;
use mesh_time::{Millis, Range, RangeSet};

use super::ViewMove;
use crate::{
    Attempt, AttemptRecord, Batch, BatchId, BatchState, CoordinatorId, Fault, Ledger, Registration, Shape,
    TableId, Work,
};

/// Names an attempt, and carries what its history should now show.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub table: TableId,
    pub batch: BatchId,
    pub token: String,
    pub position: usize,
    pub journal: Option<String>,
    pub staging: Vec<TableName>,
    pub views: Vec<ViewMove>,
}

/// How an attempt ended. None of its statements can still commit.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The table now has this shape.
    Shaped(Shape),
    /// It waits for a shared audit and for publishing.
    Written,
    /// A passing error: try again after this long.
    Retry(Fault, Millis),
    Failed(Fault),
    /// It was interrupted through no fault of its own, which costs no attempt.
    Stopped,
    /// It must go on from its position, and never start again.
    Held(Fault),
    /// It was interrupted, and must go on from its position.
    Suspended,
}

/// The end of one attempt. The batches that a finishing attempt covers end together.
#[derive(Clone, Debug)]
pub struct Ending {
    pub report: Report,
    pub outcome: Outcome,
}

impl Ledger {
    /// Makes a step's handle durable before the step starts. False means that the attempt was
    /// taken over, and the step must not run.
    pub fn register(&mut self, me: CoordinatorId, report: &Report, registration: &Registration) -> bool {
        if !self.is_owner(me, report) {
            return false;
        }
        if !report.views.is_empty() {
            self.show(report.table, &report.views, false);
        }
        let batch = self.progress_mut(report.table).batch_mut(report.batch).expect("owned");
        if let BatchState::Running(attempt) = &mut batch.state {
            attempt.registered = Some(registration.clone());
            attempt.position = report.position;
            if !attempt.finishing {
                attempt.staging = report.staging.clone();
            }
        }
        if report.journal.is_some() {
            self.record_attempt(report, "running", None);
        }
        true
    }

    /// Releases an attempt, with those that it was finishing or leading. The first ending is its own.
    pub fn complete(&mut self, me: CoordinatorId, endings: &[Ending]) -> bool {
        if !endings.first().is_some_and(|first| self.is_owner(me, &first.report)) {
            return false;
        }
        let (table, leader) = (endings[0].report.table, endings[0].report.batch);
        let step = self.progress(table).batch(leader).and_then(|batch| batch.running()?.registered.clone());
        for batch in &mut self.progress_mut(table).batches {
            // Their history names the step that wrote them.
            if let BatchState::Following(attempt, of) = &mut batch.state
                && *of == leader
            {
                attempt.registered.clone_from(&step);
            }
        }
        endings.iter().for_each(|ending| self.end_attempt(&ending.report, &ending.outcome));
        self.turn_back_followers(table, leader);
        // Members that the attempt said nothing of wait for the next one.
        for batch in &mut self.progress_mut(table).batches {
            if let BatchState::Grouped(attempt, of) = &batch.state
                && *of == leader
            {
                batch.state = BatchState::Written(attempt.clone());
            }
        }
        true
    }

    /// Once a convoy's leader has let go of its lease, those that did not end with it are queued, to
    /// run alone.
    pub(crate) fn turn_back_followers(&mut self, table: TableId, leader: BatchId) {
        let progress = self.progress(table);
        if progress.batch(leader).is_some_and(|leader| leader.attempt().is_some()) {
            return;
        }
        for batch in progress.followers(leader).map(|(batch, _)| batch.id).collect::<Vec<_>>() {
            self.end_attempt(&Report { table, batch, ..Report::default() }, &Outcome::Stopped);
        }
    }

    /// Forgets staging tables that have been dropped.
    pub fn swept(&mut self, table: TableId, dropped: &[TableName]) {
        if self.progress(table).litter.iter().any(|name| dropped.contains(name)) {
            self.progress_mut(table).litter.retain(|name| !dropped.contains(name));
        }
    }

    fn is_owner(&self, me: CoordinatorId, report: &Report) -> bool {
        let attempt = self.progress(report.table).batch(report.batch).and_then(Batch::running);
        attempt.is_some_and(|attempt| attempt.owner == me && attempt.token == report.token)
    }

    pub(crate) fn end_attempt(&mut self, report: &Report, outcome: &Outcome) {
        let (now, table) = (self.now, report.table);
        let Some(batch) = self.progress(table).batch(report.batch).cloned() else { return };
        let Some(attempt) = batch.attempt().cloned() else { return };
        let (word, fault) = match outcome {
            Outcome::Done | Outcome::Shaped(_) => ("done", None),
            Outcome::Written => ("written", None),
            Outcome::Retry(fault, _) => ("retried", Some(fault)),
            Outcome::Failed(fault) => ("failed", Some(fault)),
            Outcome::Stopped | Outcome::Suspended => ("stopped", None),
            Outcome::Held(fault) => ("held", Some(fault)),
        };
        // A follower that was turned back has nothing to show.
        if !matches!((&batch.state, outcome), (BatchState::Following(..), Outcome::Stopped)) {
            self.record_attempt(report, word, fault);
        }
        let totals = &mut self.settings_mut().totals;
        match outcome {
            Outcome::Done if batch.work == Work::Load => {
                totals.batches += 1;
                totals.batch_millis += attempt.slot_time(now) as u64;
            }
            Outcome::Retry(..) => totals.retries += 1,
            Outcome::Failed(_) | Outcome::Held(_) => totals.failures += 1,
            _ => {}
        }
        let kept = Attempt { finishing: false, position: report.position, ..attempt.clone() };
        let mut next = batch.clone();
        next.state = match outcome {
            Outcome::Written if !batch.jobs.is_empty() => BatchState::Written(kept),
            Outcome::Held(fault) => BatchState::Held(kept, fault.clone()),
            Outcome::Suspended => BatchState::Resumable(Attempt { registered: None, ..kept }),
            Outcome::Failed(fault) => BatchState::Failed(fault.clone()),
            Outcome::Retry(_, after) => {
                next.setbacks += 1;
                BatchState::Queued { not_before: now + after }
            }
            _ => {
                next.attempts -= 1;
                BatchState::Queued { not_before: 0 }
            }
        };
        let progress = self.progress_mut(table);
        if next.attempt().is_none() {
            progress.litter.extend(attempt.staging.iter().cloned());
        }
        if let Outcome::Failed(fault) = outcome {
            let signature = signature(&fault.message);
            for job in &batch.jobs {
                let streak = &mut progress.debt_mut(*job).streak;
                let count =
                    streak.take().filter(|(last, _)| *last == signature).map_or(0, |(_, count)| count);
                *streak = Some((signature.clone(), count + 1));
            }
        }
        if matches!(outcome, Outcome::Done | Outcome::Shaped(_)) {
            progress.batches.retain(|other| other.id != batch.id);
            self.finish_batch(report, &batch, &attempt, outcome);
        } else {
            *progress.batch_mut(batch.id).expect("found above") = next;
            // Cancelled, or overtaken by a reset of the table.
            let resets = progress.reset.is_some();
            progress.dissolve(|other| {
                other.id == batch.id && (other.jobs.is_empty() || resets && other.work == Work::Load)
            });
        }
    }

    fn finish_batch(&mut self, report: &Report, batch: &Batch, attempt: &Attempt, outcome: &Outcome) {
        let (now, table) = (self.now, report.table);
        let schedule = self
            .versions
            .get(&attempt.version)
            .filter(|_| batch.work == Work::Load)
            .map(|v| v.schedule.clone());
        let progress = self.progress_mut(table);
        if let Some(schedule) = schedule {
            // A partial interval holds rows, but is not done.
            let whole = Range::new(batch.range.start, schedule.unit.floor(batch.range.end));
            progress.done.extend(RangeSet::from(whole).minus(&batch.stale).iter());
            progress.loaded.insert(whole);
            progress.dirty.remove(batch.range);
            progress.restored &= !batch.reset;
            let took = attempt.slot_time(now);
            progress.pace = Some(progress.pace.map_or(took, |pace| (3 * pace + took) / 4));
            let swap = progress.needs_swap().then_some(Work::Swap);
            for job in &batch.jobs {
                let debt = progress.debt_mut(*job);
                debt.chore = debt.chore.or(swap);
                debt.finished_batches += 1;
                debt.streak = None;
            }
        }
        match (batch.work, outcome) {
            (Work::Clear, _) => progress.dirty = RangeSet::new(),
            (Work::Swap, _) => {
                progress.replace_rebuild(None);
                // Only now do readers get the new rows, whichever jobs wrote them.
                self.restate_children(batch.jobs.first().copied().unwrap_or_default(), table);
            }
            (Work::Shape, Outcome::Shaped(shape)) => {
                let rebuilt = progress.rebuild.as_ref().map(|_| progress.done.clone());
                self.shapes.insert(table, shape.clone());
                // A rebuild that is under way has the old columns, so it starts again.
                if let Some(rebuilt) = rebuilt {
                    self.reset(table, 0);
                    self.progress_mut(table).dissolve(|_| true);
                    self.forget(table, &rebuilt);
                    batch.jobs.iter().for_each(|job| self.add_debt(*job, table, &rebuilt));
                }
            }
            (Work::Views, _) => {
                self.show(table, &report.views, true);
                self.after_views(table, &batch.jobs);
            }
            _ => {}
        }
    }

    pub(crate) fn record_attempt(&mut self, report: &Report, outcome: &str, fault: Option<&Fault>) {
        let Some(batch) = self.progress(report.table).batch(report.batch) else { return };
        let Some(attempt) = batch.attempt() else { return };
        let step = attempt.registered.as_ref();
        let record = AttemptRecord {
            batch: batch.id,
            token: attempt.token.clone(),
            number: batch.attempts,
            job: batch.jobs.first().copied().unwrap_or_default(),
            model: self.subject(report.table),
            work: batch.work,
            range: self.shown_range(report.table, batch),
            execution_time: batch.execution_time,
            started_at: attempt.started_at,
            ended_at: (outcome != "running").then_some(self.now),
            outcome: outcome.into(),
            worker: fault.and_then(|fault| fault.worker.clone()).or(step.map(|step| step.worker.clone())),
            query_id: fault
                .and_then(|fault| fault.query_id.clone())
                .or(step.map(|step| step.query_id.clone()))
                .filter(|id| !id.is_empty()),
            fault: fault.cloned(),
            journal: report.journal.clone(),
        };
        self.changes.attempts.push(record);
    }
}

/// An error without its numbers, so that dates, positions and ids do not make failures differ.
fn signature(message: &str) -> String {
    message.chars().filter(|c| !c.is_ascii_digit()).take(200).collect()
}
