//! Working out a restatement, and starting it.

use std::collections::{BTreeMap, BTreeSet};

use mesh_state::{Class, JobId, JobOptions, Restatement};
use mesh_time::{Range, Window};

use super::Session;
use crate::Result;
use crate::plan::Outline;

impl Session {
    /// Works out which models to restate. Naming a source table names the models that read it.
    pub async fn restatement(
        &mut self,
        environment: &str,
        selectors: &[String],
        range: Range,
        mut options: JobOptions,
    ) -> Result<Restatement> {
        self.refresh().await?;
        let ledger = self.ledger();
        let release = &ledger.require_environment(environment)?.release;
        let has_table =
            |name: &str| ledger.version_in(release, name).is_some_and(|version| version.table.is_some());
        let mut models: BTreeSet<String> = selectors.iter().cloned().collect();
        let mut windows = BTreeMap::new();
        if !models.iter().all(|name| has_table(name)) {
            let deployed = self.deployed(environment).await?;
            let is_read = |name: &String| deployed.models.iter().any(|model| model.parents.contains(name));
            let (sources, others): (Vec<String>, Vec<String>) =
                selectors.iter().cloned().partition(|name| !has_table(name) && is_read(name));
            models = if others.is_empty() { BTreeSet::new() } else { deployed.select(&others)? };
            let mut sources: BTreeSet<String> =
                sources.into_iter().chain(models.extract_if(.., |name| !has_table(name))).collect();
            for model in &deployed.models {
                let read: Vec<&String> =
                    model.parents.iter().filter(|parent| sources.contains(*parent)).collect();
                if read.is_empty() {
                    continue;
                } else if model.disable_restatement {
                    self.warn(&keeps_its_rows(&model.key()));
                    continue;
                }
                match read.iter().map(|source| model.window_on_source(source)).collect::<Option<Vec<_>>>() {
                    Some(all) => {
                        windows.extend(all.into_iter().reduce(Window::hull).map(|w| (model.key(), w)))
                    }
                    None if model.kind.time_column().is_some() && range != Range::ALL => {
                        self.warn(&same_range_only(&model.key(), read[0]));
                    }
                    None => {}
                }
                if has_table(&model.key()) { &mut models } else { &mut sources }.insert(model.key());
            }
        }
        options.description = format!("restate {} for {range}", selectors.join(", "));
        Ok(Restatement { environment: environment.into(), models, windows, range, options })
    }

    /// What a restatement would compute, and the descendants that it may not touch.
    pub fn outline_restatement(&self, request: &Restatement) -> Result<(Outline, Vec<String>)> {
        let mut trial = self.ledger().clone();
        let job = trial.restate(request)?;
        let release = trial.release_of(job).cloned().unwrap_or_default();
        let spared = release.versions().map(|version| &trial.versions[&version]).filter(|version| {
            version.schedule.disable_restatement
                && version.table.is_some_and(|table| !trial.progress(table).owes(job))
                && version.reads.iter().any(|read| trial.progress(read.table).owes(job))
        });
        let mut warnings: Vec<String> = spared.map(|version| keeps_its_rows(&version.model)).collect();
        for version in release.versions().map(|version| &trial.versions[&version]) {
            let partly = |table| {
                let progress = trial.progress(table);
                progress.owes(job) && !progress.done.minus(&progress.outstanding()).is_empty()
            };
            let unproven = version
                .reads
                .iter()
                .find(|read| read.window.is_none() && trial.progress(read.table).owes(job));
            if let Some(read) = unproven
                .filter(|_| version.schedule.class == Class::TimeRange && version.table.is_some_and(partly))
            {
                warnings.push(same_range_only(&version.model, &trial.subject(read.table)));
            }
        }
        Ok((Outline::of(&trial, job, self.slots()), warnings))
    }

    /// Makes the restatement a durable job. [`Session::finish_job`], or the next run, does the work.
    pub async fn start_restatement(&mut self, request: &Restatement) -> Result<JobId> {
        Ok(self.state().transact(|ledger| ledger.restate(request)).await?)
    }
}

fn keeps_its_rows(model: &str) -> String {
    format!("{model} keeps its rows, since its restatement is disabled")
}

fn same_range_only(model: &str, parent: &str) -> String {
    format!(
        "the SQL of {model} does not show which rows of {parent} it reads, so only the same range of it is \
         computed again; if later rows depend on that range, restate it with a later --end"
    )
}
