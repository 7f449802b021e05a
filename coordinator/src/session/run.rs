//! `run`: load what is due, from state alone.

use std::collections::BTreeSet;

use mesh_project::{Project, Stage};
use mesh_state::{Due, Graph, JobKind, Outlook, PROD, Ticks};
use mesh_time::{Millis, RangeSet};

use super::{Conclusion, Session};
use crate::dispatch::{Mission, Summary};
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct RunRequest {
    pub environment: String,
    pub execution_time: Millis,
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    pub ignore_cron: bool,
    /// Only these models and their ancestors.
    pub select: Vec<String>,
    pub skip_janitor: bool,
}

impl Session {
    pub async fn run(&mut self, request: &RunRequest) -> Result<Conclusion> {
        let environment = &request.environment;
        if self.refresh().await?.environment(environment).is_none() {
            // Its first plan may have been killed.
            self.finish_abandoned_plans(environment).await;
        }
        let release = self.ledger().require_environment(environment)?.release.clone();
        let models = match request.select.is_empty() {
            true => None,
            false => Some(self.select(environment, &request.select).await?),
        };
        let due = self.due(request).await?;
        let has_hooks = !release.hooks.is_empty() && {
            let mut trial = self.ledger().clone();
            !trial.enqueue(&Graph::new(&trial.clone(), environment, &release), &due).is_empty()
        };
        if has_hooks {
            self.run_hooks(Stage::BeforeAll, environment, &release, request.execution_time).await?;
        }
        let mission = Mission::Run { environment: environment.clone(), due, models };
        let started = self.ledger().now;
        let mut summary = self.work(mission.clone()).await?;
        let has_more = match summary.outlook {
            Outlook::Stuck => self.finish_abandoned_plans(environment).await,
            Outlook::Done => self.outlived_a_cancel(&summary, started).await?,
            Outlook::Working => false,
        };
        if has_more {
            let finished = summary.finished;
            summary = self.work(mission).await?;
            summary.finished += finished;
        }
        let conclusion = self.conclude(&summary).await;
        if has_hooks && conclusion.is_ok() {
            self.run_hooks(Stage::AfterAll, environment, &release, request.execution_time).await?;
        }
        if !self.dispatcher.stop.now.is_cancelled() && !self.dispatcher.stop.gently.is_cancelled() {
            self.finish_abandoned_plans(environment).await;
            if environment == PROD && !request.skip_janitor && self.janitor_is_due()? {
                self.janitor(false)
                    .await
                    .map_or_else(|error| self.warn(&format!("the janitor failed: {error}")), drop);
            }
        }
        conclusion
    }

    /// What is due at the request's time, less what signals hold back.
    pub async fn due(&self, request: &RunRequest) -> Result<Due> {
        let RunRequest { environment, execution_time, start, end, ignore_cron, .. } = request.clone();
        let options = self.job_options(format!("run {environment}"), execution_time);
        let mut due = Due { options, start, end, ignore_cron, ..Due::default() };
        let ledger = self.ledger();
        if !ledger.versions.values().any(|version| version.schedule.has_signals) {
            return Ok(due);
        }
        let graph = Graph::new(ledger, &environment, &ledger.require_environment(&environment)?.release);
        for (table, node) in graph.nodes.iter().filter(|(_, node)| node.version.schedule.has_signals) {
            let wanted =
                RangeSet::from(ledger.wanted_by_run(&graph, *table, &due, &mut Ticks::at(execution_time)));
            let missing = ledger.missing(*table, &node.version.schedule, &wanted);
            let held = self
                .withheld(
                    &node.version,
                    missing,
                    (ledger, graph.release_for(node), &environment),
                    execution_time,
                )
                .await?;
            if !held.is_empty() {
                self.warn(&format!("{} is not ready for {held}, say its signals", node.version.model));
                due.withheld.insert(*table, held);
            }
        }
        Ok(due)
    }

    /// The deployed models of an environment.
    pub async fn deployed(&self, environment: &str) -> Result<Project> {
        let ledger = self.ledger();
        let release = &ledger.require_environment(environment)?.release;
        let keys: Vec<&str> =
            release.versions().map(|version| ledger.versions[&version].definition.as_str()).collect();
        self.scripts.definitions.load(keys.clone()).await?;
        Ok(Project::new(keys.into_iter().filter_map(|key| self.scripts.definitions.cached(key)).collect())?)
    }

    /// The deployed models that selectors name. Plain names need no definition read.
    pub async fn select(&self, environment: &str, selectors: &[String]) -> Result<BTreeSet<String>> {
        let release = &self.ledger().require_environment(environment)?.release;
        if selectors.iter().all(|name| release.models.contains_key(name)) {
            return Ok(selectors.iter().cloned().collect());
        }
        Ok(self.deployed(environment).await?.select(selectors)?)
    }

    /// Another job was cancelled during the run, which takes back what the run owed behind it in order.
    async fn outlived_a_cancel(&self, summary: &Summary, since: Millis) -> Result<bool> {
        let ended = self.ended_early(summary).await?;
        Ok(ended.iter().any(|event| event.at >= since) && !ended.iter().any(|event| summary.is_about(event)))
    }

    /// Finishes plans whose coordinator died. One that failed waits for `retry`, and is no
    /// concern of a run's exit code. Says whether there were any.
    async fn finish_abandoned_plans(&mut self, environment: &str) -> bool {
        let ledger = self.ledger();
        let has_ended = |job| {
            let attending = ledger.coordinators.values().filter(|coordinator| coordinator.jobs.contains(job));
            attending
                .filter(|coordinator| coordinator.expires_at > ledger.now)
                .all(|c| (self.dispatcher.settings.has_ended)(c))
        };
        let abandoned = ledger.jobs.iter().filter(|(id, job)| {
            let failed =
                ledger.batches().any(|(_, batch)| batch.jobs.contains(id) && batch.fault().is_some());
            job.kind == JobKind::Plan
                && job.environment == environment
                && !job.paused
                && has_ended(id)
                && !failed
        });
        let abandoned: Vec<_> = abandoned.map(|(id, _)| *id).collect();
        for &job in &abandoned {
            match self.finish_job(job, None).await {
                Ok(_) | Err(Error::Outdated(_)) => {}
                Err(error) => self.warn(&format!("plan {job} could not be finished: {error}")),
            }
        }
        !abandoned.is_empty()
    }
}
