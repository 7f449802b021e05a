//! What an operator can do to jobs and batches.

use std::collections::{BTreeMap, BTreeSet};

use mesh_time::RangeSet;

use super::{Outcome, Report};
use crate::{
    Attempt, Batch, BatchId, BatchState, Class, Debt, Error, Fault, FaultKind, Job, JobId, JobOptions,
    Ledger, Result, TableId,
};

/// The jobs, models or batches that a command is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    All,
    Job(JobId),
    Model(String),
    Batch(BatchId),
}

/// An operator's word on a held batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The step in doubt took effect: go on after it.
    Committed,
    /// It did not: run it again.
    NotCommitted,
    /// Run all steps again, those that cannot be repeated too.
    StartOver,
}

impl Ledger {
    /// Queues failed batches again, with their first execution time. Returns them with their tables.
    pub fn retry(&mut self, selection: &Selection, by: &str) -> Result<Vec<(TableId, BatchId)>> {
        let chosen = |table: TableId, batch: &Batch| match selection {
            Selection::All => true,
            Selection::Job(job) => batch.jobs.contains(job),
            Selection::Model(model) => self.subject(table) == *model,
            Selection::Batch(id) => batch.id == *id,
        };
        let failed: Vec<_> =
            self.batches().filter(|(table, b)| b.fault().is_some() && chosen(*table, b)).collect();
        let (unsettled, failed): (Vec<_>, Vec<_>) =
            failed.into_iter().partition(|(_, batch)| is_unsettled(batch));
        let failed: Vec<(TableId, BatchId)> =
            failed.into_iter().map(|(table, batch)| (table, batch.id)).collect();
        match (failed.is_empty(), unsettled.first(), selection) {
            (true, Some((_, batch)), _) => {
                return Err(Error::Refused(format!(
                    "batch {0} may have been written\n  hint: `mesh resolve {0}` settles it",
                    batch.id
                )));
            }
            (true, None, Selection::Batch(id)) => {
                return Err(Error::Refused(format!(
                    "batch {id} has not failed\n  hint: `mesh batches --failed` lists those that have"
                )));
            }
            _ => {}
        }
        for (table, id) in &failed {
            let batch = self.progress(*table).batch(*id).expect("listed above");
            let detail = format!("batch {id} of {} for {}", self.subject(*table), batch.range);
            self.record_event(by, "retry", batch.jobs.first().copied(), detail);
            self.requeue(*table, *id);
        }
        Ok(failed)
    }

    /// Gives the failed batches of a job that nobody attends one more try.
    pub fn revive(&mut self, job: JobId, tables: impl IntoIterator<Item = TableId>) {
        for table in tables {
            let failed =
                self.progress(table).batches.iter().filter(|batch| {
                    batch.jobs.contains(&job) && batch.fault().is_some() && !is_unsettled(batch)
                });
            let failed: Vec<BatchId> = failed.map(|batch| batch.id).collect();
            failed.into_iter().for_each(|id| self.requeue(table, id));
        }
    }

    fn requeue(&mut self, table: TableId, id: BatchId) {
        let progress = self.progress_mut(table);
        let Some(batch) = progress.batch_mut(id) else { return };
        batch.setbacks = 0;
        batch.state = match &batch.state {
            BatchState::Held(attempt, _) => {
                BatchState::Resumable(Attempt { registered: None, ..attempt.clone() })
            }
            _ => BatchState::Queued { not_before: 0 },
        };
        batch.jobs.clone().into_iter().for_each(|job| progress.debt_mut(job).streak = None);
    }

    /// Takes an operator's word on a held batch, and lets it go on.
    pub fn resolve(&mut self, id: BatchId, verdict: Verdict, by: &str) -> Result<TableId> {
        let answers =
            |batch: &Batch| is_unsettled(batch) || verdict == Verdict::StartOver && batch.fault().is_some();
        let found = self.batches().find(|(_, batch)| batch.id == id && answers(batch));
        let Some((table, attempt)) = found.and_then(|(table, batch)| Some((table, batch.attempt()?.clone())))
        else {
            return Err(Error::Refused(format!(
                "batch {id} is not waiting to be resolved\n  hint: `mesh status` lists those that are"
            )));
        };
        let committed = verdict == Verdict::Committed;
        let word = match verdict {
            Verdict::Committed => "committed",
            Verdict::NotCommitted => "not committed",
            Verdict::StartOver => "start over",
        };
        self.record_event(by, "resolve", None, format!("batch {id} of {}: {word}", self.subject(table)));
        // With no step on record, it is held after a restore, and the question is about all of it.
        if attempt.registered.is_none() || verdict == Verdict::StartOver {
            self.progress_mut(table).restored &= committed;
            let report = Report { table, batch: id, token: attempt.token, ..Report::default() };
            self.end_attempt(&report, if committed { &Outcome::Done } else { &Outcome::Stopped });
            self.turn_back_followers(table, id);
        } else if let Some(batch) = self.progress_mut(table).batch_mut(id) {
            let position = attempt.position + usize::from(committed);
            batch.state = BatchState::Resumable(Attempt { position, registered: None, ..attempt });
        }
        Ok(table)
    }

    /// Ends a job. Ranges that it had not begun keep their rows and stay done. What children owe
    /// for the ranges that it did rewrite moves to a new job, its remainder, which is returned.
    pub fn cancel(&mut self, id: JobId, by: &str) -> Result<Option<JobId>> {
        let job = self.require_job(id)?.clone();
        if job.release.is_none()
            && self.environments.get(&job.environment).is_some_and(|e| self.progress(e.id).owes(id))
        {
            return Err(Error::Refused(format!(
                "job {id} has switched '{}' already, and only its views are left\n  hint: `mesh resume {id}` finishes it; a new plan reverts it",
                job.environment
            )));
        }
        let debts = self.debts_of(id);
        let stale = self.left_behind(&debts);
        self.end_job(id, &debts, "cancel", Some(by));
        let remainder = self.start_remainder((id, &job), by, &debts, &stale);
        // They must not count as done, since the remainder can be cancelled too.
        stale.iter().for_each(|(table, ranges)| self.put_off(*table, ranges));
        Ok(remainder)
    }

    /// Owes the stale ranges of a cancelled job, as far as its environment uses their tables.
    fn start_remainder(
        &mut self,
        (id, job): (JobId, &Job),
        by: &str,
        debts: &BTreeMap<TableId, Debt>,
        stale: &BTreeMap<TableId, RangeSet>,
    ) -> Option<JobId> {
        let environment = self.environment(&job.environment)?.clone();
        stale.keys().find(|table| self.has_table(&environment.release, **table))?;
        let description = format!("children of what job {id} rewrote");
        let options = JobOptions { description, by: by.into(), ..job.options.clone() };
        let remainder = self.start_job(job.kind, &job.environment, options);
        for (table, debt) in debts {
            // Children must wait for a range that was begun and not finished: its rows will change.
            let class = self.version_of(*table).map(|version| version.schedule.class);
            if class == Some(Class::TimeRange) && self.has_table(&environment.release, *table) {
                self.add_debt(remainder, *table, &debt.started.minus(&self.progress(*table).done));
            }
        }
        self.redo(remainder, stale.clone());
        Some(remainder)
    }

    /// Stops, or lets go on, the starting of new batches. Running ones finish.
    pub fn set_paused(&mut self, selection: &Selection, paused: bool, by: &str) -> Result<()> {
        let action = if paused { "pause" } else { "resume" };
        let jobs: BTreeSet<JobId> = match selection {
            Selection::Model(model) => {
                // A pause outlasts the model's tables.
                let is_paused = self.paused_models().contains(model);
                if !is_paused && !self.tables.values().any(|table| table.model == *model) {
                    return Err(Error::Refused(format!(
                        "no model '{model}' is deployed\n  hint: `mesh status` lists the models"
                    )));
                }
                let models = &mut self.settings_mut().paused_models;
                if paused {
                    models.insert(model.clone())
                } else {
                    models.remove(model)
                };
                self.record_event(by, action, None, model.clone());
                return Ok(());
            }
            Selection::Job(id) | Selection::Batch(id) => self.require_job(*id).map(|_| [*id].into())?,
            // What someone paused on purpose is let go only by name.
            Selection::All => BTreeSet::new(),
        };
        for id in jobs.into_iter().filter(|id| self.jobs[id].paused != paused).collect::<Vec<_>>() {
            self.jobs.get_mut(&id).expect("listed above").paused = paused;
            self.record_event(by, action, Some(id), format!("job {id}"));
        }
        Ok(())
    }

    /// Changes how many batches a job may run at once; `None` lifts its cap.
    pub fn set_concurrency(&mut self, id: JobId, cap: Option<u32>, by: &str) -> Result<()> {
        self.require_job(id)?;
        self.jobs.get_mut(&id).expect("required above").options.max_concurrency = cap;
        self.record_event(
            by,
            "limit",
            Some(id),
            cap.map_or("no cap".into(), |cap| format!("at most {cap} at once")),
        );
        Ok(())
    }

    /// Lets the next janitor run remove an environment.
    pub fn invalidate(&mut self, name: &str, by: &str) -> Result<()> {
        if self.environment(name).is_none() {
            return Err(Error::Refused(format!(
                "environment '{name}' does not exist\n  hint: `mesh environments` lists those that do"
            )));
        }
        if name == crate::PROD {
            return Err(Error::Refused("prod cannot be invalidated".into()));
        }
        self.environments.entry(name.into()).expires_at = Some(self.now);
        self.record_event(by, "invalidate", None, name.into());
        Ok(())
    }

    pub fn require_job(&self, id: JobId) -> Result<&std::sync::Arc<Job>> {
        self.jobs.get(&id).ok_or_else(|| {
            Error::Refused(format!("job {id} is not open\n  hint: `mesh jobs` lists those that are"))
        })
    }
}

fn is_unsettled(batch: &Batch) -> bool {
    matches!(batch.fault(), Some(Fault { kind: FaultKind::Unsettled, .. }))
}
