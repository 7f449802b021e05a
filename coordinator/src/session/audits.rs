//! Audits of rows that tables hold already: on request, and when a plan adds them.

use std::sync::Arc;

use mesh_project::{Audit, Model, Project, Stage, Template};
use mesh_proto::{CallError, Finding};
use mesh_state::{Shape, TableChoice};
use mesh_time::Range;

use super::Session;
use crate::plan::{Plan, Request};
use crate::scene::Scene;
use crate::{Error, Result};

#[derive(Clone, Debug, serde::Serialize)]
pub struct AuditResult {
    pub model: String,
    pub audits: usize,
    /// The audits that found rows.
    pub findings: Vec<Finding>,
}

impl Session {
    /// Runs the files' audits on what the environment's tables hold within `range`.
    pub async fn audit(
        &mut self,
        project: &Project,
        models: &[&Model],
        at: &Request,
        range: Range,
    ) -> Result<Vec<AuditResult>> {
        let draft = self.draft_of(project, at).await?;
        let mut results = Vec::new();
        for model in models.iter().filter(|model| !model.audits.is_empty()) {
            let table = draft
                .version(&model.key())
                .filter(|version| draft.is_built(version))
                .and_then(|version| version.table);
            let Some((table, shape)) =
                table.and_then(|table| Some((table, draft.ledger.shapes.get(&table)?.clone())))
            else {
                return Err(Error::Usage(format!(
                    "{} is not built as its file has it now\n  hint: `mesh plan` builds it",
                    model.key()
                )));
            };
            let loaded = draft
                .ledger
                .progress(table)
                .touched
                .hull()
                .unwrap_or(range)
                .intersect(model.unit.outward(range));
            let scene =
                self.local_scene(&draft, model, if loaded.is_empty() { range } else { loaded }).await?;
            let findings = self.findings(scene, shape).await?;
            results.push(AuditResult { model: model.key(), audits: model.audits.len(), findings });
        }
        Ok(results)
    }

    /// Runs audits that a plan adds or changes on the rows that their tables hold already, batch by batch.
    pub(super) async fn run_new_audits(&self, plan: &Plan) -> Result<()> {
        let mut draft = None;
        for (model, proposed) in plan.models.iter().zip(&plan.proposal.models) {
            let (TableChoice::Keep(table), version, ledger) =
                (&proposed.table, &proposed.version, self.ledger())
            else {
                continue;
            };
            let before = ledger
                .version_of(*table)
                .filter(|before| before.definition != version.definition && before.shape == version.shape);
            let Some((before, shape)) =
                before.zip(ledger.shapes.get(table)).filter(|_| !plan.request.skip_backfill)
            else {
                continue;
            };
            let (before, mut model) =
                (self.scripts.definitions.get(&before.definition).await?, Model::clone(model));
            model.audits.retain(|audit| !before.audits.iter().any(|old| is_same_audit(old, audit)));
            let Some(all) = ledger.progress(*table).done.hull().filter(|_| !model.audits.is_empty()) else {
                continue;
            };
            let draft = match &draft {
                Some(draft) => draft,
                None => draft.insert(self.draft(plan)?),
            };
            let scene = self.local_scene(draft, &model, all).await?;
            let scene = Scene { model: Arc::new(model), ..scene };
            let mut left = ledger.progress(*table).done.clone();
            while let Some(first) = left.ranges().first().copied() {
                let by_batch = scene.model.kind.time_column().is_some();
                let range = if by_batch { version.schedule.cut(first.start, first.end) } else { all };
                left.remove(range);
                let scene = Scene { range: if by_batch { range } else { scene.range }, ..scene.clone() };
                for found in self.findings(scene, shape.clone()).await? {
                    let text = format!(
                        "audit {} fails for {} rows that {} holds for {range}",
                        found.audit, found.count, version.model
                    );
                    if found.blocking {
                        let hint = format!(
                            "`mesh audit --model {}` shows them; repair and restate them, then plan again",
                            version.model
                        );
                        return Err(Error::Audit(format!("{text}\n  hint: {hint}")));
                    }
                    self.warn(&text);
                }
            }
        }
        Ok(())
    }

    async fn findings(&self, scene: Scene, shape: Arc<Shape>) -> Result<Vec<Finding>> {
        let model = scene.model.clone();
        let step = Scene { stage: Stage::Auditing, ..scene }.with(move |scene| {
            let audits = |this: &str| Ok(scene.model.render_audits(&scene.context(), this)?);
            Ok(mesh_steps::audit(&scene.target(&shape.columns), scene.range, &audits)?)
        });
        let Some(step) = step.await? else { return Ok(Vec::new()) };
        let result = self.workers().run_once(&step, &mut fastrand::Rng::new()).await;
        Ok(result.map_err(|error| in_model(&model, error))?.findings)
    }
}

/// The line on which its query stands is no part of it.
fn is_same_audit(a: &Audit, b: &Audit) -> bool {
    let query = |audit: &Audit| match &audit.query {
        Some(Template::Sql { text, .. } | Template::Jinja { text, .. }) => Some(Template::sql(text)),
        other => other.clone(),
    };
    (&a.name, &a.arguments, a.blocking, query(a)) == (&b.name, &b.arguments, b.blocking, query(b))
}

fn in_model(model: &Model, error: CallError) -> Error {
    match Error::from(error) {
        Error::Failed(cause) => {
            Error::Failed(format!("{}: an audit of {} could not run: {cause}", model.path, model.key()))
        }
        other => other,
    }
}
