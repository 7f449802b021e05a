//! Commands that only read: a model's SQL, its rows, and any query.

use std::sync::Arc;

use mesh_project::{Config, Model, Project, Rendered, Source};
use mesh_proto::Batches;
use mesh_sql::Column;
use mesh_time::Range;

use super::Session;
use super::draft::Draft;
use crate::dispatch::Workers;
use crate::plan::Request;
use crate::scene::{Parent, Scene, describe};
use crate::{Error, Result};

/// Runs any statement, once, and needs no state. Casts and the like that SQLMesh forgives work too.
pub async fn fetch(config: &Config, workers: &Arc<Workers>, sql: &str) -> Result<Batches> {
    let dialect = config.warehouse(config.gateway())?.dialect;
    let sql = mesh_sql::translate(sql, dialect, dialect).unwrap_or_else(|_| sql.into());
    Ok(workers.any().await?.fetch(config.gateway(), &sql).await?)
}

impl Session {
    /// The columns of a query, without running it.
    pub async fn describe(&self, gateway: Option<&str>, query: &str) -> Result<Vec<Column>> {
        let gateway = gateway.unwrap_or(self.config.gateway());
        Ok(describe(self.workers(), gateway, &[], query).await?)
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

    pub(super) async fn draft_of(&mut self, project: &Project, at: &Request) -> Result<Draft> {
        let plan = self.plan(project, at).await?;
        self.draft(&plan)
    }

    pub(super) async fn local_scene(&self, draft: &Draft, model: &Model, range: Range) -> Result<Scene> {
        let version = draft
            .version(&model.key())
            .ok_or_else(|| Error::Usage(format!("{} is not part of the plan", model.key())))?;
        let incremental = version.table.is_some_and(|table| !draft.ledger.progress(table).loaded.is_empty());
        Ok(Scene { incremental, ..self.draft_scene(draft, version, range).await? })
    }
}
