//! A plan as it would be once begun, in a copy of the ledger: for looking ahead without touching.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mesh_sql::Column;
use mesh_state::{Attempt, Class, JobId, Ledger, Release, Shape, TableId, Version, ViewMove};
use mesh_time::Range;
use serde::Serialize;

use super::Session;
use crate::Result;
use crate::plan::Plan;
use crate::report::Span;
use crate::scene::{Parent, Scene};
use crate::scripts::{Setting, SqlScripts};

pub(super) struct Draft {
    pub ledger: Ledger,
    pub job: JobId,
    pub release: Release,
    /// What tables that are not built, or not yet altered, will look like.
    described: BTreeMap<TableId, Arc<Shape>>,
}

/// The statements for one model, or for the environment's views.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    pub subject: String,
    /// The batch whose statements are shown. The others differ only in their dates.
    pub first_batch: Option<Span>,
    /// The parents that it waits for whole, each with the reason.
    pub waits: Vec<(String, String)>,
    /// Each step's label and SQL.
    pub steps: Vec<(String, String)>,
}

impl Draft {
    pub fn new(ledger: Ledger, job: JobId) -> Draft {
        Draft {
            release: ledger.release_of(job).cloned().unwrap_or_default(),
            ledger,
            job,
            described: BTreeMap::new(),
        }
    }

    pub fn version(&self, model: &str) -> Option<&Arc<Version>> {
        self.ledger.version_in(&self.release, model)
    }

    pub fn version_of(&self, table: TableId) -> Option<&Arc<Version>> {
        self.version(&self.ledger.tables.get(&table)?.model).filter(|version| version.table == Some(table))
    }

    pub fn columns(&self, model: &str) -> Option<&[Column]> {
        let table = self.version(model)?.table?;
        self.described.get(&table).or(self.ledger.shapes.get(&table)).map(|shape| shape.columns.as_slice())
    }

    /// Its table exists, with the columns that this version gives it.
    pub fn is_built(&self, version: &Version) -> bool {
        version.table.is_none_or(|table| {
            self.ledger.shapes.get(&table).is_some_and(|shape| shape.key == version.shape)
        })
    }

    fn shape(&self, table: TableId) -> Option<Arc<Shape>> {
        self.described.get(&table).or(self.ledger.shapes.get(&table)).cloned()
    }
}

impl Session {
    pub(super) fn draft(&self, plan: &Plan) -> Result<Draft> {
        let mut ledger = self.ledger().clone();
        let job = ledger.begin_plan(&plan.proposal, self.job_options("", plan.request.execution_time))?;
        ledger.catch_up(job, true);
        Ok(Draft::new(ledger, job))
    }

    pub(super) async fn draft_scene(&self, draft: &Draft, version: &Version, range: Range) -> Result<Scene> {
        let job = &draft.ledger.jobs[&draft.job];
        let setting = Setting {
            ledger: &draft.ledger,
            release: &draft.release,
            environment: &job.environment,
            shapes: &|table| draft.shape(table),
            range,
            execution_time: job.options.execution_time,
        };
        self.scripts.scene(version, &setting).await
    }

    /// Asks the engine for the columns of these models. Unbuilt parents stand in as typed empty rows.
    pub(super) async fn describe_draft(
        &self,
        draft: &mut Draft,
        plan: &Plan,
        mut models: BTreeSet<String>,
    ) -> Result<()> {
        for model in plan.models.iter().rev() {
            if models.contains(&model.key())
                && draft.version(&model.key()).is_some_and(|v| v.table.is_none() || !draft.is_built(v))
            {
                models.extend(model.parents.iter().cloned());
            }
        }
        for model in plan.models.iter().filter(|model| models.contains(&model.key())) {
            let Some(version) =
                draft.version(&model.key()).filter(|version| !draft.is_built(version)).cloned()
            else {
                continue;
            };
            if version.table.is_some_and(|table| draft.described.contains_key(&table)) {
                continue;
            }
            let mut scene = self.draft_scene(draft, &version, Range::ALL).await?;
            for (name, parent) in &mut scene.parents {
                if let Some(columns) = draft
                    .columns(name)
                    .filter(|_| draft.version(name).is_some_and(|parent| !draft.is_built(parent)))
                {
                    *parent = Parent::Empty(columns.to_vec());
                }
            }
            let (_, columns) = scene.describe().await.map_err(|error| match error {
                crate::Error::Failed(cause) => crate::Error::Usage(format!(
                    "{}: the engine refuses the query of {}: {cause}",
                    model.path,
                    model.key()
                )),
                other => other,
            })?;
            let shape = Arc::new(Shape { columns, ..Shape::default() });
            draft.described.extend(version.table.map(|table| (table, shape)));
        }
        Ok(())
    }

    /// The statements that applying a plan would send, with only reads sent.
    pub async fn explain(&self, plan: &Plan) -> Result<Vec<Explanation>> {
        let mut draft = self.draft(plan)?;
        self.describe_draft(&mut draft, plan, plan.models.iter().map(|model| model.key()).collect()).await?;
        let mut explanations = self.explain_job(&draft).await?;
        let shown = self
            .ledger()
            .environments
            .get(&plan.request.environment)
            .map(|e| e.shown.clone())
            .unwrap_or_default();
        let wanted: BTreeMap<_, _> = draft.release.views().map(|shown| (shown.view.clone(), shown)).collect();
        let moved =
            wanted.values().filter(|view| !shown.contains(view)).map(|view| (view, Some(view.version)));
        let dropped = shown.iter().filter(|view| !wanted.contains_key(&view.view)).map(|view| (view, None));
        let gateway =
            |version| draft.ledger.tables.get(&draft.ledger.versions.get(version)?.table?)?.gateway.clone();
        let moves: Vec<_> = moved
            .chain(dropped)
            .map(|(shown, to)| ViewMove { view: shown.view.clone(), to, gateway: gateway(&shown.version) })
            .collect();
        let setting = Setting {
            ledger: &draft.ledger,
            release: &draft.release,
            environment: &plan.request.environment,
            shapes: &|table| draft.shape(table),
            range: Range::ALL,
            execution_time: plan.request.execution_time,
        };
        let steps = self
            .scripts
            .move_views(&moves, &setting)
            .await?
            .iter()
            .map(|step| (step.label.clone(), step.sql()))
            .collect();
        explanations.push(Explanation {
            subject: format!("views of {}", plan.request.environment),
            steps,
            ..Explanation::default()
        });
        Ok(explanations)
    }

    pub async fn explain_restatement(&self, request: &mesh_state::Restatement) -> Result<Vec<Explanation>> {
        let mut ledger = self.ledger().clone();
        let job = ledger.restate(request)?;
        self.explain_job(&Draft::new(ledger, job)).await
    }

    async fn explain_job(&self, draft: &Draft) -> Result<Vec<Explanation>> {
        let mut explanations = Vec::new();
        for (table, progress) in draft.ledger.busy() {
            let Some((version, debt)) = draft.version_of(table).zip(progress.debt(draft.job)) else {
                continue;
            };
            let first = debt.owed.iter().next().map(|owed| version.schedule.cut(owed.start, owed.end));
            let scene = self.draft_scene(draft, version, first.unwrap_or(Range::ALL)).await?;
            let mut explanation = Explanation { subject: version.model.clone(), ..Explanation::default() };
            let mut entries = Vec::new();
            if let Some(shape) = draft.described.get(&table) {
                let creating = Scene { stage: mesh_project::Stage::Creating, ..scene.clone() };
                let (rendered, old) =
                    (creating.with(Scene::render).await?, draft.ledger.shapes.get(&table).map(Arc::as_ref));
                entries = SqlScripts::shape(&scene, &rendered, shape.columns.clone(), "", old)?.entries;
            }
            for name in scene
                .model
                .parents
                .iter()
                .filter(|_| matches!(version.schedule.class, Class::TimeRange | Class::Sequential))
            {
                let Some(parent) =
                    draft.version(name).filter(|parent| parent.table.is_some() || !parent.reads.is_empty())
                else {
                    continue;
                };
                let window = scene.model.window(&*self.scripts.definitions.get(&parent.definition).await?);
                explanation.waits.extend(window.err().map(|why| (name.clone(), why)));
            }
            if let Some((first, shape)) = first.zip(draft.shape(table)) {
                explanation.first_batch = (first != Range::ALL).then(|| first.into());
                let incremental = !progress.loaded.is_empty() && progress.reset.is_none();
                let attempt = Attempt {
                    token: "attempt".into(),
                    direct: !draft.ledger.is_visible(table),
                    ..Attempt::default()
                };
                let (untouched, scene) =
                    (!draft.ledger.shapes.contains(&table), Scene { incremental, ..scene });
                let journal = SqlScripts::load(
                    scene.clone(),
                    shape.clone(),
                    &attempt,
                    untouched,
                    progress.reset.is_some(),
                )
                .await?;
                entries.extend(journal.entries);
                entries.extend(
                    SqlScripts::finish_alone(&scene, &shape, journal.deferred.as_ref())?
                        .into_iter()
                        .map(Into::into),
                );
            }
            explanation.steps =
                entries.into_iter().map(|entry| (entry.step.label.clone(), entry.step.sql())).collect();
            explanations.push(explanation);
        }
        Ok(explanations)
    }
}
