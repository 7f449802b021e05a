//! What a coordinator is there for, and so which tables and jobs it works on.

use std::collections::BTreeSet;
use std::sync::Arc;

use mesh_state::{Due, Graph, JobId, JobKind, Ledger, Promotion, Release, Result, TableId};

use super::Scope;

#[derive(Clone, Debug)]
pub enum Mission {
    /// Load what is due, of these models and their ancestors or of all, then finish abandoned jobs.
    Run { environment: String, due: Due, models: Option<BTreeSet<String>> },
    /// Finish one job; a plan up to its promotion and views. With tables, only those and what reads them.
    Job { job: JobId, tables: Option<BTreeSet<TableId>> },
}

/// A mission under way.
#[derive(Clone, Debug)]
pub(super) struct Course {
    pub mission: Mission,
    pub scope: Arc<Scope>,
    /// The jobs that it works on and waits for.
    pub jobs: BTreeSet<JobId>,
    /// It also waits for the batches of cancelled jobs. Their ranges are missing once they stop.
    pub strays: bool,
    /// Those of its jobs that were open at the last turn.
    open: BTreeSet<JobId>,
    /// The strays are those of a job of its own, so their ranges are not asked for again.
    is_cancelled: bool,
    /// What the scope was built from: the generations of its release and of prod, and whether the
    /// release was still a plan.
    built_from: Option<(u64, u64, bool)>,
}

impl Course {
    pub fn new(mission: Mission) -> Self {
        Self {
            mission,
            scope: Arc::default(),
            jobs: BTreeSet::new(),
            strays: false,
            open: BTreeSet::new(),
            is_cancelled: false,
            built_from: None,
        }
    }

    /// Its plan has not been promoted yet.
    pub fn is_pending(&self, ledger: &Ledger) -> bool {
        matches!(&self.mission, Mission::Job { job, .. } if ledger.jobs.get(job).is_some_and(|job| job.release.is_some()))
    }

    /// Brings the scope and the jobs up to date with the ledger, and promotes a plan that is filled.
    pub fn advance(&mut self, ledger: &mut Ledger) -> Result<()> {
        if let Mission::Job { job, .. } = self.mission {
            if self.built_from.is_none() {
                self.jobs.insert(job);
            }
            if self.is_pending(ledger) {
                ledger.check_plan(job)?;
                if !ledger.is_owed(job) && ledger.promote(job)? == Promotion::CatchingUp {
                    self.built_from = None;
                }
            }
        }
        let had_strays = std::mem::replace(&mut self.strays, ledger.has_strays(&self.scope.graph));
        self.is_cancelled |=
            !had_strays && self.strays && self.open.iter().any(|job| ledger.jobs.get(job).is_none());
        if had_strays && !self.strays && !self.is_cancelled {
            self.built_from = None;
        }
        let (environment, release) = match &self.mission {
            Mission::Run { environment, .. } => {
                (environment.as_str(), &ledger.require_environment(environment)?.release)
            }
            Mission::Job { job, .. } => match ledger.jobs.get(job).zip(ledger.release_of(*job)) {
                Some((job, release)) => (job.environment.as_str(), release),
                None => return Ok(()),
            },
        };
        let basis = Some((
            release.generation,
            ledger.prod().map_or(0, |prod| prod.generation),
            self.is_pending(ledger),
        ));
        if self.built_from != basis {
            let graph = self.graph(ledger, environment, release);
            if let Mission::Run { due, .. } = &self.mission {
                let due_jobs = ledger.enqueue(&graph, due);
                due_jobs.into_iter().for_each(|job| self.attend(ledger, &graph, job));
            }
            (self.scope, self.built_from) = (Arc::new(Scope { graph, ledger: ledger.clone() }), basis);
        }
        self.strays = ledger.has_strays(&self.scope.graph);
        self.adopt(ledger);
        self.open = self.jobs.iter().copied().filter(|job| ledger.jobs.get(job).is_some()).collect();
        Ok(())
    }

    fn graph(&self, ledger: &Ledger, environment: &str, release: &Release) -> Graph {
        let mut graph = Graph::new(ledger, environment, release);
        let kept = match &self.mission {
            Mission::Run { models: None, .. } => return graph,
            Mission::Run { models: Some(models), .. } => graph.with_ancestors(
                models.iter().filter_map(|model| ledger.version_in(release, model)?.table).collect(),
            ),
            Mission::Job { tables: Some(tables), .. } if !self.is_pending(ledger) => {
                graph.with_descendants(tables.clone())
            }
            Mission::Job { job, .. } => ledger.tables_for(*job, &graph),
        };
        graph.retain(&kept);
        graph
    }

    /// Takes on jobs that nobody attends: a run all of them, others only those that hold them up.
    fn adopt(&mut self, ledger: &mut Ledger) {
        let scope = self.scope.clone();
        let candidates = ledger
            .jobs
            .iter()
            .filter(|(id, job)| !self.jobs.contains(id) && !job.paused && !ledger.is_attended(**id));
        let wanted = candidates.filter(|(id, job)| match &self.mission {
            Mission::Run { environment, .. } => {
                let owes_here = || {
                    ledger.busy().any(|(table, progress)| {
                        scope.graph.nodes.contains_key(&table) && progress.owes(**id)
                    })
                };
                job.release.is_none()
                    && job.kind != JobKind::Janitor
                    && (job.environment == *environment || owes_here())
            }
            Mission::Job { tables: Some(_), .. } => false,
            Mission::Job { job: own, .. } => ledger.holds_up(**id, *own, &scope.graph),
        });
        wanted
            .map(|(id, _)| *id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|job| self.attend(ledger, &scope.graph, job));
    }

    /// Failed batches of a job that nobody attended get one more try.
    fn attend(&mut self, ledger: &mut Ledger, graph: &Graph, job: JobId) {
        if self.jobs.insert(job) && !ledger.is_attended(job) {
            let views = ledger.environments.get(&graph.environment).map(|environment| environment.id);
            ledger.revive(job, graph.nodes.keys().copied().chain(views));
        }
    }
}
