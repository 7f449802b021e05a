//! What the on-call operator does to jobs and batches.

use std::collections::{BTreeMap, BTreeSet};

use mesh_project::Stage;
use mesh_state::{BatchId, JobId, JobKind, Selection, TableId, Verdict};

use super::{Conclusion, Session};
use crate::dispatch::Mission;
use crate::{Error, Result};

impl Session {
    /// Works on a job until it is done; with `tables`, only on those and what reads them.
    pub async fn finish_job(&mut self, id: JobId, tables: Option<BTreeSet<TableId>>) -> Result<Conclusion> {
        let ledger = self.ledger();
        let (job, release) =
            (ledger.require_job(id)?.clone(), ledger.release_of(id).cloned().unwrap_or_default());
        self.run_hooks(Stage::BeforeAll, &job.environment, &release, job.options.execution_time).await?;
        let summary = self.work(Mission::Job { job: id, tables }).await?;
        let switched =
            job.kind == JobKind::Plan && self.ledger().jobs.get(&id).is_some_and(|job| job.release.is_none());
        let conclusion = self.conclude(&summary).await.inspect_err(|_| {
            if switched {
                let environment = &job.environment;
                self.warn(&format!(
                    "'{environment}' has the plan's definitions, and some of its views have not moved yet"
                ));
            }
        })?;
        if let Some(why) = conclusion.left_owed.as_ref().filter(|_| job.kind == JobKind::Plan) {
            return Err(Error::Failed(format!("the plan is not finished: {why}")));
        }
        self.run_hooks(Stage::AfterAll, &job.environment, &release, job.options.execution_time).await?;
        Ok(conclusion)
    }

    /// Queues failed batches again, and returns their jobs with the tables that they are on.
    pub async fn requeue(&mut self, selection: &Selection) -> Result<BTreeMap<JobId, BTreeSet<TableId>>> {
        let by = self.by.clone();
        let batches = self.state().transact(|ledger| ledger.retry(selection, &by)).await?;
        Ok(self.jobs_of(&batches))
    }

    /// Runs failed batches again, then what was waiting for them.
    pub async fn retry(&mut self, selection: &Selection) -> Result<Conclusion> {
        let jobs = self.requeue(selection).await?;
        self.finish_jobs(jobs.into_iter().map(|(job, tables)| (job, Some(tables)))).await
    }

    /// Takes the operator's word on a held batch, and goes on with its job.
    pub async fn resolve(&mut self, batch: BatchId, verdict: Verdict) -> Result<Conclusion> {
        let by = self.by.clone();
        let resolve = |ledger: &mut mesh_state::Ledger| {
            let jobs = ledger.batches().find(|(_, held)| held.id == batch).map(|(_, held)| held.jobs.clone());
            Ok((ledger.resolve(batch, verdict, &by)?, jobs.unwrap_or_default()))
        };
        let (table, jobs) = self.state().transact(resolve).await?;
        self.finish_jobs(jobs.into_iter().map(|job| (job, Some([table].into())))).await
    }

    /// Lets paused work go on, and returns the jobs of the selection that nobody works on.
    pub async fn unpause(&mut self, selection: &Selection) -> Result<Vec<JobId>> {
        let (by, has_ended) = (self.by.clone(), self.dispatcher.settings.has_ended);
        let unpause = |ledger: &mut mesh_state::Ledger| {
            ledger.resign_ended(has_ended);
            ledger.set_paused(selection, false, &by)
        };
        self.state().transact(unpause).await?;
        Ok(self.unpaused(selection).into_iter().filter(|job| !self.ledger().is_attended(*job)).collect())
    }

    /// Lets paused work go on, and sees the selection's jobs through, beside any other coordinator.
    pub async fn resume(&mut self, selection: &Selection) -> Result<Conclusion> {
        self.unpause(selection).await?;
        self.finish_jobs(self.unpaused(selection).into_iter().map(|job| (job, None))).await
    }

    pub async fn pause(&mut self, selection: &Selection) -> Result<()> {
        let by = self.by.clone();
        Ok(self.state().transact(|ledger| ledger.set_paused(selection, true, &by)).await?)
    }

    /// Waits until the statements of a cancelled job have been stopped, and stops them itself if
    /// their coordinator is dead.
    pub async fn await_stop(&mut self, job: JobId) -> Result<()> {
        self.work(Mission::Job { job, tables: None }).await.map(drop)
    }

    /// Ends jobs, and returns them with those that carry what their children still owe.
    pub async fn cancel(&mut self, selection: &Selection) -> Result<(Vec<JobId>, Vec<JobId>)> {
        let by = self.by.clone();
        let cancel = |ledger: &mut mesh_state::Ledger| {
            let jobs = jobs_in(ledger, selection);
            if jobs.is_empty() {
                return Err(mesh_state::Error::Refused(
                    "no open job matches\n  hint: `mesh jobs` lists them".into(),
                ));
            }
            let remainders =
                jobs.iter().map(|job| ledger.cancel(*job, &by)).collect::<Result<Vec<_>, _>>()?;
            Ok((jobs, remainders.into_iter().flatten().collect()))
        };
        Ok(self.state().transact(cancel).await?)
    }

    pub async fn limit(&mut self, job: JobId, cap: Option<u32>) -> Result<()> {
        let by = self.by.clone();
        Ok(self.state().transact(|ledger| ledger.set_concurrency(job, cap, &by)).await?)
    }

    pub async fn invalidate(&mut self, environment: &str) -> Result<()> {
        let by = self.by.clone();
        Ok(self.state().transact(|ledger| ledger.invalidate(environment, &by)).await?)
    }

    /// Goes on after one job has failed, and reports the first failure.
    pub async fn finish_jobs(
        &mut self,
        jobs: impl IntoIterator<Item = (JobId, Option<BTreeSet<TableId>>)>,
    ) -> Result<Conclusion> {
        let mut all = Ok(Conclusion::default());
        for (job, tables) in jobs.into_iter().collect::<Vec<_>>() {
            if self.ledger().jobs.contains(&job) && all != Err(Error::Interrupted) {
                let finished = self.finish_job(job, tables).await;
                all = all.and_then(|all| Ok(all.and(finished?)));
            }
        }
        all
    }

    fn jobs_of(&self, batches: &[(TableId, BatchId)]) -> BTreeMap<JobId, BTreeSet<TableId>> {
        let mut jobs: BTreeMap<JobId, BTreeSet<TableId>> = BTreeMap::new();
        for (table, batch) in batches {
            for job in self.ledger().progress(*table).batch(*batch).into_iter().flat_map(|batch| &batch.jobs)
            {
                jobs.entry(*job).or_default().insert(*table);
            }
        }
        jobs
    }

    fn unpaused(&self, selection: &Selection) -> Vec<JobId> {
        jobs_in(self.ledger(), selection).into_iter().filter(|job| !self.ledger().jobs[job].paused).collect()
    }
}

fn jobs_in(ledger: &mesh_state::Ledger, selection: &Selection) -> Vec<JobId> {
    let chosen = |job: &JobId| match selection {
        Selection::All => true,
        Selection::Job(id) | Selection::Batch(id) => id == job,
        Selection::Model(model) => {
            ledger.busy().any(|(table, progress)| progress.owes(*job) && ledger.subject(table) == *model)
        }
    };
    ledger.jobs.iter().map(|(id, _)| *id).filter(chosen).collect()
}
