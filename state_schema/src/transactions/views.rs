//! Moving an environment's views, under a lease like any other write.

use std::collections::{BTreeMap, BTreeSet};

use mesh_sql::TableName;
use mesh_time::Millis;
use serde::{Deserialize, Serialize};

use super::Claimer;
use crate::{BatchState, Environment, JobId, Ledger, Release, Shown, TableId, VersionId, Work};

/// One view to point at a version's table, or with none, to drop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewMove {
    pub view: TableName,
    pub to: Option<VersionId>,
    pub gateway: Option<String>,
}

impl Ledger {
    /// The views that differ from the environment's release, and whose tables are ready for them.
    pub fn view_moves(&self, environment: &Environment) -> Vec<ViewMove> {
        let (changes, mut moves) = (view_changes(environment), Vec::new());
        for (view, (to, from)) in changes {
            let table_of = |version: &VersionId| self.table_shown(version);
            let table = to.as_ref().and_then(table_of);
            let ready = table.is_none_or(|table| {
                let progress = self.progress(table);
                let unshaped = progress
                    .debts
                    .iter()
                    .filter_map(|debt| debt.chore)
                    .chain(progress.batches.iter().map(|batch| batch.work))
                    .any(|work| matches!(work, Work::Shape | Work::Clear));
                let planned = |job: &JobId| {
                    self.jobs
                        .get(job)
                        .is_some_and(|job| job.kind == crate::JobKind::Plan && job.release.is_none())
                };
                let filling = progress.debts.iter().any(|debt| planned(&debt.job) && progress.owes(debt.job));
                let shown_already =
                    from.iter().all(|version| table_of(version) == Some(table)) && !from.is_empty();
                self.shapes.contains(&table) && !unshaped && (shown_already || !filling)
            });
            if ready {
                moves.push(self.view_move(view, (to, from)));
            }
        }
        moves
    }

    /// Every move that switching an environment to `release` takes.
    pub fn view_moves_to(&self, environment: &str, release: &Release) -> Vec<ViewMove> {
        let shown =
            self.environments.get(&environment.to_string()).into_iter().flat_map(|found| &found.shown);
        changes_to(release, shown).into_iter().map(|(view, change)| self.view_move(view, change)).collect()
    }

    fn view_move(&self, view: &TableName, (to, from): Change) -> ViewMove {
        let table = to.iter().chain(&from).find_map(|version| self.table_shown(version));
        ViewMove {
            view: view.clone(),
            to,
            gateway: table.and_then(|table| self.tables.get(&table)?.gateway.clone()),
        }
    }

    fn table_shown(&self, version: &VersionId) -> Option<TableId> {
        self.versions.get(version)?.table
    }

    pub(crate) fn views_can_move(&self, job: JobId, environment: &str, now: Millis) -> bool {
        let Some(environment) = self.environments.get(&environment.to_string()) else { return false };
        let progress = self.progress(environment.id);
        match progress.batches.first() {
            Some(batch) => matches!(batch.state, BatchState::Queued { not_before } if not_before <= now),
            None => {
                progress.owes(job)
                    && (view_changes(environment).is_empty() || !self.view_moves(environment).is_empty())
            }
        }
    }

    pub(crate) fn claim_views(&mut self, claimer: &Claimer) {
        let name = &claimer.graph.environment;
        let Some((id, generation)) = self.environments.get(name).map(|e| (e.id, e.release.generation)) else {
            return;
        };
        let Some(job) = claimer.jobs.iter().copied().find(|job| self.progress(id).owes(*job)) else { return };
        // Views move together, once the job has done all that it can.
        let working = self.batches().any(|(_, batch)| {
            batch.jobs.contains(&job) && batch.attempt().is_some() && batch.fault().is_none()
        });
        if working || !self.views_can_move(job, name, self.now) {
            return;
        }
        let batch = self.progress(id).batches.first().map(|batch| batch.id);
        let batch = batch.unwrap_or_else(|| self.cut_chore(job, id, Work::Views));
        self.start(claimer.me, id, batch, generation);
    }

    /// Records that views are about to move, or have. Until they have, each refers to both ends.
    pub(crate) fn show(&mut self, environment_id: u64, moves: &[ViewMove], finished: bool) {
        let Some(name) =
            self.environments.iter().find(|(_, e)| e.id == environment_id).map(|(name, _)| name.clone())
        else {
            return;
        };
        self.relink();
        let Some(environment) = self.environments.get_mut(&name) else { return };
        if finished {
            let moved: BTreeSet<&TableName> = moves.iter().map(|change| &change.view).collect();
            environment.shown.retain(|shown| !moved.contains(&shown.view));
        } else {
            // Version 0 is "nothing known": the view counts as unmoved whatever else stands here.
            environment
                .shown
                .extend(moves.iter().map(|change| Shown { view: change.view.clone(), version: 0 }));
        }
        environment.shown.extend(
            moves.iter().filter_map(|change| Some(Shown { view: change.view.clone(), version: change.to? })),
        );
    }

    /// Keeps the debt open while any view differs, and removes a retired environment after its last.
    pub(crate) fn after_views(&mut self, environment_id: u64, jobs: &[JobId]) {
        let Some((name, environment)) = self.environments.iter().find(|(_, e)| e.id == environment_id) else {
            return;
        };
        if !view_changes(environment).is_empty() {
            jobs.iter()
                .for_each(|job| self.progress_mut(environment_id).debt_mut(*job).chore = Some(Work::Views));
        } else if environment.retired {
            self.environments.remove(&name.clone());
            self.progress.remove(&environment_id);
            self.relink();
        }
    }
}

type Change = (Option<VersionId>, Vec<VersionId>);

fn view_changes(environment: &Environment) -> BTreeMap<&TableName, Change> {
    changes_to(&environment.release, &environment.shown)
}

/// For each view that is not as the release asks: where it should point, and where it may now.
fn changes_to<'a>(
    release: &'a Release,
    shown: impl IntoIterator<Item = &'a Shown>,
) -> BTreeMap<&'a TableName, Change> {
    let mut views: BTreeMap<&TableName, Change> = BTreeMap::new();
    for entry in release.models.values() {
        views.extend(entry.view.as_ref().map(|view| (view, (Some(entry.version), Vec::new()))));
    }
    for shown in shown {
        views.entry(&shown.view).or_default().1.push(shown.version);
    }
    views.retain(|_, (to, from)| to.as_slice() != from.as_slice());
    views
}
