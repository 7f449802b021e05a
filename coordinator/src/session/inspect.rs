//! Commands that only read: a model's SQL, its rows, its audits, and any query.

use std::sync::Arc;

use mesh_project::{Audit, Config, Model, Project, Rendered, Rows, Source, Stage, Template};
use mesh_proto::{Batches, CallError, Finding};
use mesh_sql::Column;
use mesh_state::{Shape, TableChoice};
use mesh_time::{Millis, Range};

use super::Session;
use super::draft::Draft;
use crate::dispatch::Workers;
use crate::plan::{Plan, Request};
use crate::scene::{Parent, Scene, fetch_rows};
use crate::{Error, Result};

#[derive(Clone, Debug, serde::Serialize)]
pub struct AuditResult {
    pub model: String,
    pub audits: usize,
    /// The audits that found rows.
    pub findings: Vec<Finding>,
}

/// Runs any statement, once, and needs no state. Casts and the like that SQLMesh forgives work too.
pub async fn fetch(config: &Config, workers: &Arc<Workers>, sql: &str) -> Result<Batches> {
    let dialect = config.warehouse(config.gateway())?.dialect;
    let sql = mesh_sql::translate(sql, dialect, dialect).unwrap_or_else(|_| sql.into());
    Ok(workers.any().await?.fetch(config.gateway(), &sql).await?)
}

impl Session {
    /// The whole result of a small query, in the engine's dialect.
    pub async fn rows(&self, sql: &str) -> Result<Rows> {
        Ok(fetch_rows(self.workers(), self.config.gateway(), sql).await?)
    }

    /// The columns of a query, without running it.
    pub async fn describe(&self, gateway: Option<&str>, query: &str) -> Result<Vec<Column>> {
        let gateway = gateway.unwrap_or(self.config.gateway());
        let describing = self.workers().read(|api| {
            let (gateway, query) = (gateway.to_owned(), query.to_owned());
            async move { api.describe(&gateway, &[], &query).await }
        });
        Ok(describing.await?.columns)
    }

    /// A model as its file has it now, over the tables that a plan would give it.
    pub async fn render(
        &mut self,
        project: &Project,
        model: &Model,
        at: &Request,
        range: Range,
    ) -> Result<Rendered> {
        let draft = self.draft_of(project, at).await?;
        self.local_scene(&draft, model, range).await?.with(Scene::render).await
    }

    /// The rows of a model's query, with nothing written. Parents that are not built are inlined.
    pub async fn evaluate(
        &mut self,
        project: &Project,
        model: &Model,
        at: &Request,
        range: Range,
        limit: u64,
    ) -> Result<Batches> {
        let draft = self.draft_of(project, at).await?;
        let mut scene = self.local_scene(&draft, model, range).await?;
        let is_filled = |name: &str| {
            draft.version(name).is_none_or(|v| {
                draft.is_built(v) && v.table.is_none_or(|t| !draft.ledger.progress(t).loaded.is_empty())
            })
        };
        let mut unbuilt: Vec<String> =
            scene.parents.keys().filter(|name| !is_filled(name)).cloned().collect();
        while let Some(parent) = unbuilt.pop().and_then(|name| project.get(&name)) {
            if parent.sample_query().is_none() || parent.reads_itself {
                return Err(Error::Usage(format!(
                    "{} reads {}, which is not built yet\n  hint: `mesh plan` builds it",
                    model.key(),
                    parent.key()
                )));
            }
            for (name, above) in self.local_scene(&draft, parent, range).await?.parents {
                scene.parents.entry(name).or_insert_with_key(|name| {
                    unbuilt.extend((!is_filled(name)).then(|| name.clone()));
                    above
                });
            }
            scene.parents.insert(parent.key(), Parent::Embedded(parent.clone()));
        }
        let (gateway, stored) = (scene.gateway.clone(), scene.this.sql(scene.warehouse.dialect));
        let from = match scene.with(Scene::render).await?.source {
            Source::Query(query) => format!("(\n{query}\n) AS evaluated"),
            Source::Seed if is_filled(&model.key()) => stored,
            _ => {
                return Err(Error::Usage(format!(
                    "{} has no query to evaluate\n  hint: `mesh plan dev` builds it, and `mesh fetchdf` reads it",
                    model.key()
                )));
            }
        };
        Ok(self
            .workers()
            .any()
            .await?
            .fetch(&gateway, &format!("SELECT * FROM {from} LIMIT {limit}"))
            .await?)
    }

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

    async fn draft_of(&mut self, project: &Project, at: &Request) -> Result<Draft> {
        let plan = self.plan(project, at).await?;
        self.draft(&plan)
    }

    async fn local_scene(&self, draft: &Draft, model: &Model, range: Range) -> Result<Scene> {
        let version = draft
            .version(&model.key())
            .ok_or_else(|| Error::Usage(format!("{} is not part of the plan", model.key())))?;
        let incremental = version.table.is_some_and(|table| !draft.ledger.progress(table).loaded.is_empty());
        Ok(Scene { incremental, ..self.draft_scene(draft, version, range).await? })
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

impl Request {
    /// A request that only says where and when.
    pub fn at(environment: &str, execution_time: Millis) -> Request {
        Request { environment: environment.into(), execution_time, ..Request::default() }
    }
}
