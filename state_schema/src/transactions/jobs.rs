//! Starting and ending jobs, and the coordinators that attend them.

use std::collections::{BTreeMap, BTreeSet};

use mesh_time::{Millis, RangeSet, format_duration};

use crate::{
    BatchState, Class, Coordinator, CoordinatorId, Debt, Graph, Job, JobId, JobKind, JobOptions, Ledger,
    TableId,
};

impl Ledger {
    /// Extends every lease of a coordinator, and says which jobs it attends.
    pub fn renew(&mut self, id: CoordinatorId, coordinator: &Coordinator, ttl: Millis) {
        self.coordinators.insert(id, Coordinator { expires_at: self.now + ttl, ..coordinator.clone() });
    }

    /// Gives up a coordinator's leases at once, so that a successor need not wait for them.
    pub fn resign(&mut self, id: CoordinatorId) {
        self.coordinators.remove(&id);
    }

    /// The same, for the coordinators that are known to have ended.
    pub fn resign_ended(&mut self, has_ended: impl Fn(&Coordinator) -> bool) {
        let ended = self.coordinators.iter().filter(|(_, coordinator)| has_ended(coordinator));
        ended.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.resign(id));
    }

    /// Becomes the owner of running attempts whose coordinator has expired. From here on the old
    /// owner can neither register nor release them. They keep their slots until they are settled.
    pub fn take_over(&mut self, me: CoordinatorId) -> usize {
        let expired: Vec<_> =
            self.coordinators.iter().filter(|(id, c)| **id != me && c.expires_at <= self.now).collect();
        let expired: Vec<CoordinatorId> = expired.into_iter().map(|(id, _)| *id).collect();
        expired.iter().for_each(|id| self.coordinators.remove(id));
        let orphans: Vec<_> = self
            .batches()
            .filter(|(_, batch)| {
                batch.running().is_some_and(|a| a.owner != me && !self.coordinators.contains(&a.owner))
            })
            .map(|(table, batch)| (table, batch.id))
            .collect();
        for (table, id) in &orphans {
            if let Some(BatchState::Running(attempt)) =
                self.progress_mut(*table).batch_mut(*id).map(|b| &mut b.state)
            {
                attempt.owner = me;
                self.settings_mut().totals.take_overs += 1;
            }
        }
        orphans.len()
    }

    /// Ends those of `jobs` that owe nothing more.
    pub fn finish_jobs(&mut self, jobs: &BTreeSet<JobId>) {
        for id in jobs {
            if self.jobs.get(id).is_some_and(|job| job.release.is_none()) && !self.is_owed(*id) {
                self.end_job(*id, &self.debts_of(*id), "finished", None);
            }
        }
    }

    /// Some batch whose jobs have ended is still to be stopped, or seen through.
    pub fn has_strays(&self, graph: &Graph) -> bool {
        self.batches().filter(|(_, batch)| batch.jobs.is_empty()).any(|(table, batch)| match batch.state {
            BatchState::Running(_) => true,
            BatchState::Following(_, leader) => {
                self.progress(table).batch(leader).is_some_and(|b| b.running().is_some())
            }
            BatchState::Resumable(_) => graph.nodes.contains_key(&table),
            _ => false,
        })
    }

    pub fn is_owed(&self, job: JobId) -> bool {
        self.busy().any(|(_, progress)| progress.owes(job))
    }

    pub(crate) fn start_job(&mut self, kind: JobKind, environment: &str, options: JobOptions) -> JobId {
        self.settings_mut().last_job += 1;
        let id = self.settings().last_job;
        self.record_event(&options.by, &kind.to_string(), Some(id), options.description.clone());
        let job = Job {
            kind,
            environment: environment.into(),
            created_at: self.now,
            options,
            paused: false,
            release: None,
        };
        self.jobs.insert(id, job);
        id
    }

    /// Ends a job that nothing takes the place of. Children of what it has rewritten stop being done
    /// there, and pay when they are next planned or run.
    pub(crate) fn drop_job(&mut self, id: JobId, how: &str, by: Option<&str>) {
        let debts = self.debts_of(id);
        self.left_behind(&debts).iter().for_each(|(table, ranges)| self.put_off(*table, ranges));
        self.end_job(id, &debts, how, by);
    }

    /// Leaves ranges that a job owed to whichever job next works on the table.
    pub(crate) fn put_off(&mut self, table: TableId, ranges: &RangeSet) {
        self.forget(table, ranges);
        // They must not be added to the rows that the table still holds, whatever is cancelled later.
        let progress = self.progress_mut(table);
        progress.reset = progress.reset.map(|_| 0);
    }

    pub(crate) fn debts_of(&self, job: JobId) -> BTreeMap<TableId, Debt> {
        self.progress
            .iter()
            .filter_map(|(table, progress)| Some((*table, progress.debt(job)?.clone())))
            .collect()
    }

    /// The ranges that a job owes again because it has begun to rewrite what they were made from.
    pub(crate) fn left_behind(&self, debts: &BTreeMap<TableId, Debt>) -> BTreeMap<TableId, RangeSet> {
        let mut stale: BTreeMap<TableId, RangeSet> = BTreeMap::new();
        for (table, debt) in debts.iter().filter(|(table, _)| self.progress(**table).rebuild.is_none()) {
            for (child, ranges) in self.news_for_children(*table, &debt.started) {
                let owed = debts
                    .get(&child)
                    .map(|debt| debt.owed.intersect(&self.progress(child).held()))
                    .unwrap_or_default();
                let unit = self.version_of(child).map(|version| version.schedule.unit).unwrap_or_default();
                stale
                    .entry(child)
                    .or_default()
                    .extend(owed.intersect(&ranges.map(|range| unit.outward(range))).iter());
            }
        }
        stale.retain(|_, ranges| !ranges.is_empty());
        stale
    }

    /// Removes a job with its debts. Its leases are left to their owners, who stop them.
    pub(crate) fn end_job(
        &mut self,
        id: JobId,
        debts: &BTreeMap<TableId, Debt>,
        how: &str,
        by: Option<&str>,
    ) {
        let Some(job) = self.jobs.get(&id).cloned() else { return };
        let finished: u64 = debts.values().map(|debt| debt.finished_batches).sum();
        debts.keys().for_each(|table| self.withdraw(id, *table));
        self.jobs.remove(&id);
        let detail = format!(
            "{}: {finished} {} in {}",
            job.options.description,
            if finished == 1 { "batch" } else { "batches" },
            format_duration(self.now - job.created_at)
        );
        self.record_event(by.unwrap_or(&job.options.by), how, Some(id), detail);
    }

    /// Takes a job off one table.
    pub(crate) fn withdraw(&mut self, job: JobId, table: TableId) {
        let in_order =
            self.version_of(table).is_some_and(|version| version.schedule.class == Class::Sequential);
        let progress = self.progress_mut(table);
        if in_order {
            progress.stop_at(&progress.owed_only_by(job));
        }
        progress.debts.retain(|debt| debt.job != job);
        for batch in &mut progress.batches {
            batch.jobs.retain(|id| *id != job);
            if let BatchState::Written(attempt) = &batch.state
                && batch.jobs.is_empty()
            {
                progress.litter.extend(attempt.staging.iter().cloned());
                batch.state = BatchState::Queued { not_before: 0 };
            }
        }
        progress.dissolve(|batch| batch.jobs.is_empty());
        if progress.reset == Some(job) {
            // A job that owes loaded rows because of the reset would else add them a second time.
            let held = progress.held();
            let needed = progress.debts.iter().any(|debt| !debt.owed.intersect(&held).is_empty());
            progress.reset = needed.then_some(0);
        }
    }
}
