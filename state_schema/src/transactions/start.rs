//! Cutting a batch from what is owed, and giving it an attempt.

use std::collections::BTreeMap;

use mesh_sql::TableName;
use mesh_time::{Millis, Range, RangeSet};

use crate::{
    Attempt, Batch, BatchId, BatchState, Class, CoordinatorId, Fault, FaultKind, JobId, Ledger, Schedule,
    TableId, Work,
};

impl Ledger {
    pub(super) fn lease_for(&self, table: TableId, schedule: &Schedule, range: Range) -> Range {
        let unit =
            self.shapes.get(&table).and_then(|shape| shape.lease_unit).filter(|_| !schedule.is_ordered());
        unit.map_or(Range::ALL, |unit| unit.outward(range))
    }

    /// Turns an owed range into a batch, which pays every job that owes any of it.
    pub(super) fn cut_load(
        &mut self,
        job: JobId,
        table: TableId,
        schedule: &Schedule,
        range: Range,
    ) -> BatchId {
        let lease = self.lease_for(table, schedule, range);
        let id = self.new_batch(job, table, Work::Load, range, lease);
        let rebuild = TableName {
            name: format!("mesh__rebuild__{id}_{}", self.salt()),
            ..self.tables[&table].name.clone()
        };
        let visible = self.is_visible(table);
        let progress = self.progress_mut(table);
        let reset = progress.reset.take().is_some();
        let batch = progress.batch_mut(id).expect("just added");
        batch.reset = reset;
        if reset {
            progress.done = RangeSet::new();
            let partly = progress.loaded.hull().is_some_and(|all| range.end < all.end);
            progress.replace_rebuild((visible && partly).then_some(rebuild));
        }
        id
    }

    pub(crate) fn cut_chore(&mut self, job: JobId, table: TableId, work: Work) -> BatchId {
        self.new_batch(job, table, work, Range::ALL, Range::ALL)
    }

    fn new_batch(&mut self, job: JobId, table: TableId, work: Work, range: Range, lease: Range) -> BatchId {
        self.settings_mut().last_batch += 1;
        let (id, execution_time) = (self.settings().last_batch, self.jobs[&job].options.execution_time);
        let state = BatchState::Queued { not_before: 0 };
        let stale = RangeSet::new();
        let batch = Batch {
            id,
            work,
            range,
            lease,
            jobs: vec![job],
            execution_time,
            attempts: 0,
            setbacks: 0,
            reset: false,
            stale,
            state,
        };
        self.progress_mut(table).batches.push(batch);
        id
    }

    /// Gives a queued batch a new attempt. Its range stops being done before anything is written.
    pub(crate) fn start(&mut self, me: CoordinatorId, table: TableId, id: BatchId, version: u64) {
        let (now, direct) = (self.now, !self.is_visible(table));
        let class = self.version_of(table).map(|version| version.schedule.class);
        let times: BTreeMap<JobId, Millis> =
            self.jobs.iter().map(|(id, job)| (*id, job.options.execution_time)).collect();
        let progress = self.progress_mut(table);
        let Some(at) = progress.position(id) else { return };
        let batch = &mut progress.batches[at];
        for debt in &mut progress.debts {
            let pays = if batch.work == Work::Load {
                debt.owed.overlaps(batch.range)
            } else {
                debt.chore == Some(batch.work)
            };
            if pays && !batch.jobs.contains(&debt.job) {
                batch.jobs.push(debt.job);
                batch.execution_time =
                    batch.execution_time.max(times.get(&debt.job).copied().unwrap_or_default());
            }
            if pays && batch.work == Work::Load {
                debt.started.extend(debt.owed.within(batch.range).iter());
                debt.owed.remove(batch.range);
            } else if pays {
                debt.chore = None;
            }
        }
        batch.attempts += 1;
        batch.stale = RangeSet::new();
        let attempt = Attempt {
            token: format!(
                "{id}_{:08x}",
                (me ^ (now as u64).wrapping_mul(0x9e37_79b9) ^ u64::from(batch.attempts) << 24) as u32
            ),
            owner: me,
            started_at: now,
            version,
            direct,
            first: !progress.touched.overlaps(batch.lease),
            incremental: !batch.reset && (progress.pace.is_some() || !progress.loaded.is_empty()),
            rebuild: progress.rebuild.clone(),
            finishing: false,
            company: 0,
            resumed: false,
            position: 0,
            registered: None,
            staging: Vec::new(),
        };
        if batch.work == Work::Load {
            progress.done.remove(batch.range);
            progress.touched.insert(batch.range);
            if direct && class == Some(Class::TimeRange) {
                progress.dirty.insert(batch.range);
            }
        }
        if progress.restored && batch.work == Work::Load && !batch.reset {
            let why = "the state was restored from a backup, and this batch may have been written after it was taken";
            let (fault, token) = (Fault::new(FaultKind::Unsettled, why), attempt.token.clone());
            batch.state = BatchState::Held(attempt, fault.clone());
            self.record_attempt(
                &super::Report { table, batch: id, token, ..Default::default() },
                "held",
                Some(&fault),
            );
        } else {
            batch.state = BatchState::Running(attempt);
        }
    }
}
