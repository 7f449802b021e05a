//! Filling a plan's tables up to where prod has got, and switching its environment to them.

use std::collections::{BTreeMap, BTreeSet};

use mesh_time::{Millis, Range, RangeSet};

use super::Ticks;
use crate::{Class, Graph, JobId, Ledger, PROD, Release, Result, TableId, Work};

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
        let job = self.require_job(id)?.clone();
        let Some(release) = job.release.clone() else { return Ok(Promotion::Promoted) };
        self.check_generation(&job.environment, release.made_from)?;
        self.catch_up(id, false);
        let hidden = release
            .versions()
            .filter_map(|version| self.versions[&version].table)
            .filter(|t| !self.is_visible(*t));
        // A batch that began while its table was hidden writes in place.
        let unsafe_to_show =
            hidden.into_iter().any(|table| self.progress(table).batches.iter().any(crate::Batch::is_moving));
        if self.is_owed(id) || unsafe_to_show {
            return Ok(Promotion::CatchingUp);
        }
        let old = self
            .environment(&job.environment)
            .map(|environment| environment.release.clone())
            .unwrap_or_default();
        let reached = self.frontiers();
        self.jobs.get_mut(&id).expect("found above").release = None;
        self.switch(&job.environment, release.clone());
        self.fill_plan(id, &release, &reached, true);
        if job.environment == PROD {
            self.reload_altered(id, &old, &release);
        }
        let views = self.environments[&job.environment].id;
        self.progress_mut(views).dissolve(|_| true);
        self.progress_mut(views).debt_mut(id).chore = Some(Work::Views);
        self.record_event(
            &job.options.by,
            "promote",
            Some(id),
            format!("{} is at generation {}", job.environment, release.generation),
        );
        Ok(Promotion::Promoted)
    }

    /// Owes what a pending plan's tables lack. With `as_promoted`, also what waits for the switch.
    pub fn catch_up(&mut self, job: JobId, as_promoted: bool) {
        if let Some(release) = self.jobs.get(&job).and_then(|job| job.release.clone()) {
            self.fill_plan(job, &release, &self.frontiers(), as_promoted);
            if as_promoted && self.jobs[&job].environment == PROD {
                self.reload_altered(job, &self.prod().cloned().unwrap_or_default(), &release);
            }
        }
    }

    /// Fails if another plan has changed the environment since this one was made.
    pub fn check_plan(&self, job: JobId) -> Result<()> {
        let pending = self.jobs.get(&job).and_then(|job| Some((&job.environment, job.release.as_ref()?)));
        pending.map_or(Ok(()), |(environment, release)| self.check_generation(environment, release.made_from))
    }

    /// Ends a plan that has lost. Its tables stay, for the next plan to use.
    pub fn abandon_plan(&mut self, job: JobId) {
        self.drop_job(job, "superseded", None);
    }

    /// `other` owes something on a table that `job` must write or read.
    pub fn holds_up(&self, other: JobId, job: JobId, graph: &Graph) -> bool {
        let owes = |table: TableId| graph.nodes.contains_key(&table) && self.progress(table).owes(other);
        let mut own = self
            .busy()
            .filter(|(_, progress)| progress.owes(job))
            .filter_map(|(table, _)| Some((table, graph.nodes.get(&table)?)));
        self.busy().any(|(table, _)| owes(table))
            && own.any(|(table, node)| {
                owes(table) || self.waits(job, table, node).iter().any(|wait| owes(wait.parent))
            })
    }

    /// The tables that a job's coordinator works on: those that it owes or will show, their
    /// ancestors, and their descendants, which may come to owe it something.
    pub fn tables_for(&self, job: JobId, graph: &Graph) -> BTreeSet<TableId> {
        let owed = graph
            .nodes
            .keys()
            .copied()
            .filter(|table| self.progress(*table).owes(job) || !self.is_visible(*table));
        graph.with_ancestors(graph.with_descendants(owed.collect()))
    }

    /// Owes what a forward-only change makes out of date: all from `effective_from` on, and seeds.
    fn reload_altered(&mut self, job: JobId, old: &Release, new: &Release) {
        let mut ranges = BTreeMap::new();
        for version in new.versions().map(|id| self.versions[&id].clone()).collect::<Vec<_>>() {
            let altered = self
                .version_in(old, &version.model)
                .is_some_and(|was| was.table == version.table && was.shape != version.shape);
            match (version.table.filter(|_| altered), version.schedule.class, new.effective_from) {
                (Some(table), Class::TimeRange, Some(from)) => {
                    _ = ranges.insert(table, Range::new(from, Range::ALL.end).into())
                }
                (Some(table), Class::Once, _) | (Some(table), Class::Whole, Some(_)) => {
                    self.add_debt(job, table, &self.progress(table).done.clone());
                }
                _ => {}
            }
        }
        self.redo(job, ranges);
    }

    /// Where each of prod's models has got to, counting what it owes.
    fn frontiers(&self) -> BTreeMap<String, Millis> {
        let versions =
            self.prod().into_iter().flat_map(Release::versions).map(|version| &self.versions[&version]);
        let frontier = |version: &std::sync::Arc<crate::Version>| {
            let progress = self.progress(version.table.filter(|_| version.schedule.class != Class::Once)?);
            let end = progress.loaded.union(&progress.outstanding()).hull()?.end;
            Some((version.model.clone(), end))
        };
        versions.filter_map(frontier).collect()
    }

    fn fill_plan(
        &mut self,
        job: JobId,
        release: &Release,
        frontiers: &BTreeMap<String, Millis>,
        switched: bool,
    ) {
        let (environment, execution_time) =
            (self.jobs[&job].environment.clone(), self.jobs[&job].options.execution_time);
        let graph = Graph::new(self, &environment, release);
        let own: BTreeMap<TableId, u64> =
            release.versions().filter_map(|id| Some((self.versions[&id].table?, id))).collect();
        // An ALTER waits for the switch, and so does all that reads the altered table.
        let altered =
            own.iter().filter(|(table, id)| graph.nodes[*table].version.shape != self.versions[*id].shape);
        let later = if switched || environment != PROD {
            BTreeSet::new()
        } else {
            graph.with_descendants(altered.map(|(t, _)| *t).collect())
        };
        let targets = graph.with_ancestors(
            own.keys().copied().filter(|t| environment == PROD || !self.is_in_prod(*t)).collect(),
        );
        let (latest, mut ticks) = (frontiers.values().max().copied(), Ticks::at(execution_time));
        let mut withheld = BTreeMap::new();
        for table in graph.order.iter().filter(|table| targets.contains(table) && !later.contains(table)) {
            let node = &graph.nodes[table];
            self.rebind(job, *table, node);
            if environment == PROD && own.get(table) != Some(&node.id) {
                continue;
            }
            let schedule = &node.version.schedule;
            let due = ticks.bound(schedule, false);
            let end = match (release.end, frontiers.get(&node.version.model)) {
                (Some(end), frontier) => {
                    // Prod's readers must not lose rows that they have now.
                    let least = frontier
                        .filter(|_| environment == PROD)
                        .map_or(end, |frontier| end.max(schedule.unit.floor(*frontier)));
                    schedule.unit.ceil(least).min(ticks.bound(schedule, true))
                }
                (None, Some(frontier)) => ticks.cap(
                    schedule,
                    if schedule.allow_partials { *frontier } else { schedule.unit.floor(*frontier) },
                ),
                (None, None) => latest.map_or(due, |latest| due.min(schedule.unit.floor(latest))),
            };
            let in_prod = self.is_in_prod(*table);
            let from = release.start.filter(|_| environment != PROD);
            withheld.extend(release.withheld.get(&node.version.model).map(|held| (*table, held.clone())));
            let wanted = self.wanted(*table, schedule, from, self.arrived(&graph, &node.version, end));
            let mut wanted = self.ready(*table, node, wanted, &mut withheld);
            if release.skip_backfill && schedule.class != Class::Once {
                wanted = RangeSet::new();
            }
            let progress = self.progress(*table);
            // A partial interval is never done: the plan loads it once, and leaves the rest to runs.
            let paid = progress.debt(job).map(|debt| debt.started.clone()).unwrap_or_default();
            if schedule.allow_partials
                && (in_prod || paid.overlaps(Range::new(schedule.unit.floor(end), end)))
            {
                wanted.remove(Range::new(schedule.unit.floor(end), Range::ALL.end));
            }
            let missing = self.missing(*table, schedule, &wanted);
            self.owe_chore(job, *table, node);
            if !self.is_visible(*table) || !in_prod && environment == PROD {
                self.join(job, *table, &wanted);
            }
            if !missing.is_empty() {
                self.fill(job, *table, node, &missing);
            }
        }
        // What the plan does not fill may hold rows of an unfinished batch, also of another job's.
        for table in own.into_keys() {
            if !self.progress(table).dirty.is_empty() && !self.progress(table).owes(job) {
                self.progress_mut(table).debt_mut(job).chore = Some(Work::Clear);
            }
        }
    }

    /// Makes what other jobs owe within `wanted` this job's too, with nothing computed twice.
    fn join(&mut self, job: JobId, table: TableId, wanted: &RangeSet) {
        let progress = self.progress(table);
        if !progress.outstanding().intersect(wanted).is_empty() {
            let owed: RangeSet = progress.debts.iter().flat_map(|debt| debt.owed.iter()).collect();
            let own = self.progress_mut(table).debt_mut(job).owed.clone();
            // With what children made of it, since the other jobs may be cancelled.
            self.owe(job, table, &owed.intersect(wanted).minus(&own));
            let others = self
                .progress_mut(table)
                .batches
                .iter_mut()
                .filter(|batch| wanted.overlaps(batch.range) && !batch.jobs.contains(&job));
            others.for_each(|batch| batch.jobs.push(job));
            // This plan may be what repairs them.
            self.revive(job, [table]);
        }
    }

    /// Binds an environment to a release. Debts on tables that it no longer uses gate nothing.
    pub(crate) fn switch(&mut self, name: &str, release: Release) {
        let id = self
            .environments
            .get(&name.to_string())
            .map(|environment| environment.id)
            .unwrap_or_else(|| self.next_id());
        let now = self.now;
        let environment = self.environments.entry(name.into());
        let replaced: Vec<u64> = environment.release.versions().collect();
        environment.expires_at = release.ttl.map(|ttl| now + ttl);
        (environment.id, environment.release, environment.updated_at, environment.retired) =
            (id, release, now, false);
        let bound: BTreeSet<u64> =
            self.environments.values().flat_map(|environment| environment.release.versions()).collect();
        for version in replaced.iter().filter(|version| !bound.contains(version)) {
            self.versions.get_mut(version).into_iter().for_each(|version| version.unused_since = Some(now));
        }
        self.relink();
        // A switch of prod also changes which of its tables other environments' jobs work on.
        let mut left = Vec::new();
        for (id, job) in self
            .jobs
            .iter()
            .filter(|(id, job)| (name == PROD || job.environment == name) && self.is_owed(**id))
        {
            let graph =
                Graph::new(self, &job.environment, self.release_of(*id).unwrap_or(&Release::default()));
            let owing =
                self.busy().filter(|(table, progress)| progress.owes(*id) && self.tables.contains(table));
            left.extend(
                owing.filter(|(table, _)| !graph.nodes.contains_key(table)).map(|(table, _)| (table, *id)),
            );
        }
        for (table, job) in left {
            let Some(debt) = self.progress(table).debt(job).cloned() else { continue };
            self.put_off(table, &debt.owed);
            self.withdraw(job, table);
            self.finish_jobs(&[job].into());
        }
    }
}
