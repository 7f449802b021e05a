//! Filling a plan's tables up to where prod has got, and switching its environment to them.

use std::collections::{BTreeMap, BTreeSet};

use mesh_time::{Millis, Range, RangeSet};

use super::Ticks;
use crate::{Class, Error, Graph, JobId, Ledger, PROD, Release, Result, TableId, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promotion {
    /// Its tables owe more: prod has moved on, or was restated, during the backfill.
    CatchingUp,
    /// The environment has the plan's release. Its views and altered tables may still be owed.
    Promoted,
}

impl Ledger {
    /// Switches the environment to a plan's release, if the plan is still current and filled.
    pub fn promote(&mut self, id: JobId) -> Result<Promotion> {
        let job = self.jobs.get(&id).cloned().ok_or_else(|| Error::Outdated("the plan was cancelled or superseded".into()))?;
        let Some(release) = job.release.clone() else { return Ok(Promotion::Promoted) };
        self.check_generation(&job.environment, release.made_from)?;
        self.catch_up(id, false);
        let hidden = release.versions().filter_map(|version| self.versions[&version].table).filter(|t| !self.is_visible(*t));
        // A batch that began while its table was hidden writes in place.
        let unsafe_to_show = hidden.into_iter().any(|table| self.progress(table).batches.iter().any(|b| b.attempt().is_some()));
        if self.is_owed(id) || unsafe_to_show {
            return Ok(Promotion::CatchingUp);
        }
        let old = self.environment(&job.environment).map(|environment| environment.release.clone()).unwrap_or_default();
        let reached = self.frontiers();
        self.jobs.get_mut(&id).expect("found above").release = None;
        self.switch(&job.environment, release.clone());
        self.fill_plan(id, &release, &reached, true);
        if let Some(from) = release.effective_from.filter(|_| job.environment == PROD) {
            let altered = release.versions().map(|version| &self.versions[&version]).filter(|version| {
                let was = self.version_in(&old, &version.model);
                version.schedule.class == Class::TimeRange && was.is_some_and(|was| was.table == version.table && was.shape != version.shape)
            });
            let ranges = altered.filter_map(|version| Some((version.table?, Range::new(from, Range::ALL.end).into()))).collect();
            self.redo(id, ranges);
        }
        let views = self.environments[&job.environment].id;
        self.progress_mut(views).dissolve(|_| true);
        self.progress_mut(views).debt_mut(id).chore = Some(Work::Views);
        self.record_event(&job.options.by, "promote", Some(id), format!("{} is at generation {}", job.environment, release.generation));
        Ok(Promotion::Promoted)
    }

    /// Owes what a pending plan's tables lack. With `as_promoted`, also what waits for the switch.
    pub fn catch_up(&mut self, job: JobId, as_promoted: bool) {
        if let Some(release) = self.jobs.get(&job).and_then(|job| job.release.clone()) {
            self.fill_plan(job, &release, &self.frontiers(), as_promoted);
        }
    }

    /// The tables that a plan's coordinator works on: those that the plan owes, and their ancestors.
    pub fn plan_tables(&self, job: JobId, graph: &Graph) -> BTreeSet<TableId> {
        let owed = graph.nodes.keys().copied().filter(|table| self.progress(*table).owes(job) || !self.is_visible(*table));
        graph.with_ancestors(owed.collect())
    }

    /// Where each of prod's models has got to, counting what it owes.
    fn frontiers(&self) -> BTreeMap<String, Millis> {
        let versions = self.prod().into_iter().flat_map(Release::versions).map(|version| &self.versions[&version]);
        let frontier = |version: &std::sync::Arc<crate::Version>| {
            let progress = self.progress(version.table.filter(|_| version.schedule.class != Class::Once)?);
            let end = progress.loaded.union(&progress.outstanding()).hull()?.end;
            Some((version.model.clone(), end))
        };
        versions.filter_map(frontier).collect()
    }

    fn fill_plan(&mut self, job: JobId, release: &Release, frontiers: &BTreeMap<String, Millis>, switched: bool) {
        let (environment, execution_time) = (self.jobs[&job].environment.clone(), self.jobs[&job].options.execution_time);
        let graph = Graph::new(self, &environment, release);
        let own: BTreeMap<TableId, u64> = release.versions().filter_map(|id| Some((self.versions[&id].table?, id))).collect();
        // An ALTER waits for the switch, and so does all that reads the altered table.
        let altered = own.iter().filter(|(table, id)| graph.nodes[*table].version.shape != self.versions[*id].shape);
        let later = if switched || environment != PROD { BTreeSet::new() } else { graph.with_descendants(altered.map(|(t, _)| *t).collect()) };
        let targets = graph.with_ancestors(own.keys().copied().filter(|t| environment == PROD || !self.is_in_prod(*t)).collect());
        let (latest, mut ticks) = (frontiers.values().max().copied(), Ticks::at(execution_time));
        for table in graph.order.iter().filter(|table| targets.contains(table) && !later.contains(table)) {
            let node = &graph.nodes[table];
            if environment == PROD && own.get(table) != Some(&node.id) {
                continue;
            }
            let schedule = &node.version.schedule;
            let due = ticks.bound(schedule, false);
            let end = match (release.end, frontiers.get(&node.version.model)) {
                (Some(end), _) => schedule.unit.ceil(end).min(ticks.bound(schedule, true)),
                (None, Some(frontier)) => ticks.cap(schedule, if schedule.allow_partials { *frontier } else { schedule.unit.floor(*frontier) }),
                (None, None) => latest.map_or(due, |latest| due.min(schedule.unit.floor(latest))),
            };
            let in_prod = self.is_in_prod(*table);
            let from = release.start.filter(|_| environment != PROD);
            let mut wanted = RangeSet::from(self.wanted(*table, schedule, from, end));
            if release.skip_backfill && schedule.class != Class::Once {
                wanted = RangeSet::new();
            }
            let progress = self.progress(*table);
            // A partial interval is never done: the plan loads it once, and leaves the rest to runs.
            let paid = progress.debt(job).map(|debt| debt.started.clone()).unwrap_or_default();
            if schedule.allow_partials && (in_prod || paid.overlaps(Range::new(schedule.unit.floor(end), end))) {
                wanted.remove(Range::new(schedule.unit.floor(end), Range::ALL.end));
            }
            let mut missing = self.missing(*table, schedule, &wanted);
            if !in_prod && !progress.owes(job) {
                // What another job began on a table that this plan will show is its concern too.
                missing.extend(progress.outstanding().intersect(&wanted).minus(&progress.loaded).iter());
            }
            let leftovers = !progress.dirty.minus(&missing).minus(&progress.outstanding()).is_empty();
            self.owe_shape(job, *table, node);
            if leftovers && !self.progress(*table).is_busy() {
                self.progress_mut(*table).debt_mut(job).chore = Some(Work::Clear);
            }
            if !missing.is_empty() {
                self.fill(job, *table, node, &missing);
            }
        }
    }

    /// Binds an environment to a release. Debts on tables that it no longer uses gate nothing.
    pub(crate) fn switch(&mut self, name: &str, release: Release) {
        let id = self.environments.get(&name.to_string()).map(|environment| environment.id).unwrap_or_else(|| self.next_id());
        let kept: BTreeSet<TableId> = release.versions().filter_map(|version| self.versions[&version].table).collect();
        let now = self.now;
        let environment = self.environments.entry(name.into());
        environment.expires_at = release.ttl.map(|ttl| now + ttl);
        (environment.id, environment.release, environment.updated_at, environment.retired) = (id, release, now, false);
        self.relink();
        let jobs = self.jobs.iter().filter(|(_, job)| job.environment == name && job.release.is_none());
        let jobs: BTreeSet<JobId> = jobs.map(|(id, _)| *id).collect();
        let left: Vec<TableId> = self.busy().map(|(table, _)| table).filter(|t| !kept.contains(t) && *t != id).collect();
        for (table, job) in left.into_iter().flat_map(|table| jobs.iter().map(move |job| (table, *job))) {
            let Some(debt) = self.progress(table).debt(job).cloned() else { continue };
            self.forget(table, &debt.owed);
            let reset = self.progress(table).reset.map(|_| 0);
            self.withdraw(job, table);
            self.progress_mut(table).reset = self.progress(table).reset.or(reset);
        }
    }
}
