//! The statements that a plan or a restatement would send.

use std::sync::Arc;

use mesh_state::{Attempt, Class};
use mesh_time::Range;
use serde::Serialize;

use super::Session;
use super::draft::Draft;
use crate::Result;
use crate::plan::Plan;
use crate::report::Span;
use crate::scene::Scene;
use crate::scripts::SqlScripts;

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

impl Session {
    /// The statements that applying a plan would send, with only reads sent.
    pub async fn explain(&self, plan: &Plan) -> Result<Vec<Explanation>> {
        let mut draft = self.draft(plan)?;
        self.describe_draft(&mut draft, plan, plan.models.iter().map(|model| model.key()).collect()).await?;
        let mut explanations = self.explain_job(&draft).await?;
        let moves = draft.ledger.view_moves_to(&plan.request.environment, &draft.release);
        let shapes = |table| draft.shape(table);
        let steps = self
            .scripts
            .move_views(&moves, &draft.setting(&shapes, Range::ALL))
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
