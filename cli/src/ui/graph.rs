//! The models of an environment, or of the files: their graph, their details and their lineage.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use mesh_coordinator::{Error, Result};
use mesh_project::{Direction, Kind, Lineage, Model, Project};
use mesh_state::PROD;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;

use super::{Answer, App, Shared};

/// The kind of a table that no model writes.
pub const SOURCE: &str = "source";

#[derive(Serialize)]
pub struct GraphNode {
    pub name: String,
    pub kind: String,
    pub parents: Vec<String>,
    owner: Option<String>,
    tags: Vec<String>,
}

/// The selected models, or all, after the other tables that they read.
pub fn graph_nodes(project: &Project, selected: Option<&BTreeSet<String>>) -> Vec<GraphNode> {
    let is_shown = |name: &String| {
        project.get(name).is_some() && selected.is_none_or(|selected| selected.contains(name))
    };
    let models: Vec<_> = project.models.iter().filter(|model| is_shown(&model.key())).collect();
    let read: BTreeSet<_> =
        models.iter().flat_map(|model| &model.parents).filter(|parent| !is_shown(parent)).collect();
    let node = |name: String, parents| {
        let model = project.get(&name);
        let (owner, tags) = model.map(|model| (model.owner.clone(), model.tags.clone())).unwrap_or_default();
        GraphNode { kind: model.map_or(SOURCE.to_owned(), |model| kind(model)), name, parents, owner, tags }
    };
    let models = models.iter().map(|model| node(model.key(), model.parents.iter().cloned().collect()));
    read.into_iter().map(|name| node(name.clone(), Vec::new())).chain(models).collect()
}

fn kind(model: &Model) -> String {
    match model.kind {
        Kind::External => SOURCE.to_owned(),
        Kind::Scd2(_) => "SCD type 2".to_owned(),
        ref kind => kind
            .name()
            .trim_start_matches("INCREMENTAL_")
            .trim_start_matches("BY_")
            .to_lowercase()
            .replace('_', " "),
    }
}

struct Models {
    generation: u64,
    project: Project,
    lineage: Lineage,
}

/// By environment. The files are under None.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<Option<String>, Arc<Models>>>);

impl App {
    async fn models(&self, environment: Option<String>) -> Result<Arc<Models>> {
        let mut cache = self.graphs.0.lock().await;
        let known = cache.get(&environment).cloned();
        let (generation, deployed) = match (&environment, known) {
            (None, Some(known)) => return Ok(known),
            (None, None) => (0, None),
            (Some(name), known) => {
                let session = self.session().await?;
                cache.retain(|name, _| {
                    name.as_ref().is_none_or(|name| session.ledger().environment(name).is_some())
                });
                let generation = session.ledger().require_environment(name)?.release.generation;
                if let Some(known) = known.filter(|known| known.generation == generation) {
                    return Ok(known);
                }
                (generation, Some(session.deployed(name).await?))
            }
        };
        let models = tokio::task::block_in_place(|| -> Result<_> {
            let project = match deployed {
                Some(project) => project,
                None => Project::load(&self.context.config()?)?,
            };
            Ok(Arc::new(Models { generation, lineage: Lineage::new(&project.models), project }))
        })?;
        cache.insert(environment, models.clone());
        Ok(models)
    }
}

/// Reads the default environment's models before the page asks for them.
pub async fn prepare(app: Arc<App>) {
    // If it fails, the page's own request fails too and says why.
    _ = app.models(Some(app.default_environment.clone())).await;
}

#[derive(Deserialize)]
pub struct Subject {
    env: Option<String>,
    #[serde(default)]
    model: String,
    #[serde(default)]
    column: String,
}

/// Files are read afresh each time that their graph is asked for.
pub async fn graph(State(app): Shared, Query(Subject { env, .. }): Query<Subject>) -> Answer {
    if env.is_none() {
        app.graphs.0.lock().await.remove(&None);
    }
    Ok(Json(match app.models(env).await {
        Ok(models) => json!({"nodes": graph_nodes(&models.project, None)}),
        Err(Error::Usage(error)) => json!({"nodes": [], "error": error}),
        Err(error) => return Err(error.into()),
    }))
}

pub async fn model(State(app): Shared, Query(Subject { env, model: name, .. }): Query<Subject>) -> Answer {
    let models = app.models(env.clone()).await?;
    let model = models.project.get(&name);
    let mut known = model.and_then(|model| model.columns.clone()).unwrap_or_default();
    let mut has_table = false;
    if let Some(environment) = &env {
        let session = app.session().await?;
        let ledger = session.ledger();
        let table = ledger
            .version_in(&ledger.require_environment(environment)?.release, &name)
            .and_then(|version| version.table);
        has_table = table.is_some();
        known =
            table.and_then(|table| ledger.shapes.get(&table)).map_or(known, |shape| shape.columns.clone());
    }
    let names = if known.is_empty() {
        models.lineage.columns(&name)
    } else {
        known.iter().map(|column| column.name.clone()).collect()
    };
    let columns = names.iter().enumerate().map(|(at, column)| {
        json!({
            "name": column,
            "type": known.get(at).map(|known| known.data_type.clone()).or_else(|| models.lineage.cast_type(&name, column)),
            "description": model.and_then(|model| model.column_descriptions.get(column)),
        })
    });
    Ok(Json(json!({
        "name": name,
        "kind": model.map_or(SOURCE.to_owned(), |model| kind(model)),
        "description": model.map(|model| &model.description),
        "owner": model.map(|model| &model.owner),
        "cron": model.filter(|model| model.kind.has_table()).map(|model| model.cron.expression()),
        "tags": model.map_or(&[][..], |model| &model.tags),
        "audits": model.iter().flat_map(|model| &model.audits).map(|audit| &audit.name).collect::<Vec<_>>(),
        "path": model.map(|model| &model.path),
        "text": model.map(|model| model.text()),
        "columns": columns.collect::<Vec<_>>(),
        "has_table": has_table,
    })))
}

pub async fn lineage(State(app): Shared, Query(Subject { env, model, column }): Query<Subject>) -> Answer {
    let lineage = &app.models(env).await?.lineage;
    let id = lineage.find(&model, &column)?;
    let [upstream, downstream] =
        [Direction::Upstream, Direction::Downstream].map(|direction| lineage.trace(&id, direction));
    Ok(Json(json!({"sources": lineage.sources(&upstream), "upstream": upstream, "downstream": downstream})))
}

/// How a model's text in an environment differs from prod's.
pub async fn diff(State(app): Shared, Query(Subject { env, model, .. }): Query<Subject>) -> Answer {
    let text = |models: Arc<Models>| {
        models.project.get(&model).map(|model| format!("{}\n", model.text().trim_end())).unwrap_or_default()
    };
    let has_prod = app.session().await?.ledger().prod().is_some();
    let old = if has_prod { text(app.models(Some(PROD.to_owned())).await?) } else { String::new() };
    let new = text(app.models(env).await?);
    Ok(Json(json!({"text": similar::TextDiff::from_lines(&old, &new).unified_diff().to_string()})))
}
