//! Turns claimed work into SQL steps, from the definitions in state.

mod load;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use mesh_connection::Warehouse;
use mesh_project::{Config, Kind, Model, OnChange, Rendered, Stage};
use mesh_proto::rows::TextRows;
use mesh_proto::{Finding, Step, StepResult, Upload};
use mesh_sql::{Column, TableName};
use mesh_state::{Ledger, Release, Shape, Storage, TableId, Version, Work};
use mesh_steps::{Deferred, Target};
use mesh_time::{Millis, Range};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::definitions::Definitions;
use crate::dispatch::{Journal, Scripts, Task, Workers};
use crate::scene::{Parent, Scene};
use crate::{Error, Result};

pub struct SqlScripts {
    pub config: Arc<Config>,
    pub workers: Arc<Workers>,
    pub definitions: Definitions,
    warehouses: Mutex<BTreeMap<String, Arc<OnceCell<Arc<Warehouse>>>>>,
    /// Only in these is a range that no attempt has claimed known to be empty.
    created_here: Mutex<BTreeSet<TableId>>,
}

/// Where and when a version is rendered.
pub struct Setting<'a> {
    pub ledger: &'a Ledger,
    pub release: &'a Release,
    pub environment: &'a str,
    pub shapes: &'a (dyn Fn(TableId) -> Option<Arc<Shape>> + Sync),
    pub range: Range,
    pub execution_time: Millis,
}

impl SqlScripts {
    pub fn new(config: Arc<Config>, workers: Arc<Workers>, definitions: Definitions) -> Self {
        Self { config, workers, definitions, warehouses: Mutex::default(), created_here: Mutex::default() }
    }

    /// A gateway's name, and what is known of its engine.
    pub async fn warehouse(&self, gateway: Option<&str>) -> Result<(String, Arc<Warehouse>)> {
        let gateway = gateway.unwrap_or(self.config.gateway()).to_string();
        let cell = self
            .warehouses
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(gateway.clone())
            .or_default()
            .clone();
        let learn = async || {
            let mut warehouse = self.config.warehouse(&gateway)?;
            if let Some(probe) = warehouse.probe() {
                warehouse.learn(&self.workers.query(&gateway, probe).await?);
            }
            Ok::<_, Error>(Arc::new(warehouse))
        };
        let warehouse = cell.get_or_try_init(learn).await?.clone();
        Ok((gateway, warehouse))
    }

    /// A version with its parents resolved, looking through embedded ones.
    pub async fn scene(&self, version: &Version, setting: &Setting<'_>) -> Result<Scene> {
        let model = self.definitions.get(&version.definition).await?;
        let (mut parents, mut waiting) = (BTreeMap::new(), model.parents.iter().cloned().collect::<Vec<_>>());
        while let Some(name) = waiting.pop() {
            let Some(parent) =
                setting.ledger.version_in(setting.release, &name).filter(|_| !parents.contains_key(&name))
            else {
                continue;
            };
            if let Some(table) = parent.table {
                parents.insert(
                    name,
                    Parent::Table(setting.ledger.tables[&table].name.clone(), (setting.shapes)(table)),
                );
                continue;
            }
            let model = self.definitions.get(&parent.definition).await?;
            if model.kind == Kind::Embedded {
                waiting.extend(model.parents.iter().cloned());
                parents.insert(name, Parent::Embedded(model));
            } else {
                parents.insert(name, Parent::External(model));
            }
        }
        let (gateway, warehouse) = self.warehouse(model.gateway.as_deref()).await?;
        // Work that is not about a range sees the last whole interval.
        let range = if setting.range == Range::ALL {
            model.unit.last_whole(setting.execution_time)
        } else {
            setting.range
        };
        Ok(Scene {
            this: version.table.map_or(&model.name, |table| &setting.ledger.tables[&table].name).clone(),
            workers: self.workers.clone(),
            environment: setting.environment.into(),
            execution_time: setting.execution_time,
            stage: Stage::Evaluating,
            incremental: false,
            model,
            gateway,
            warehouse,
            range,
            parents,
        })
    }

    async fn scene_of(&self, task: &Task) -> Result<Scene> {
        let (graph, ledger) = (&task.scope.graph, &task.scope.ledger);
        let node = graph
            .nodes
            .get(&task.table)
            .ok_or_else(|| Error::Failed(format!("{} is not in '{}'", task.subject, graph.environment)))?;
        if self.definitions.cached(&node.version.definition).is_none() {
            let owing = ledger.busy().filter_map(|(table, _)| graph.nodes.get(&table));
            self.definitions
                .load(owing.map(|node| node.version.definition.as_str()).collect::<Vec<_>>())
                .await?;
        }
        let setting = Setting {
            ledger,
            release: graph.release_for(node),
            environment: if node.from_prod { mesh_state::PROD } else { &graph.environment },
            shapes: &|table| task.shapes.get(&table).cloned(),
            range: match task.batch.work {
                Work::Load => node.version.schedule.rendered_range(task.batch.range, task.loaded),
                _ => task.batch.range,
            },
            execution_time: task.batch.execution_time,
        };
        let mut scene = self.scene(&node.version, &setting).await?;
        scene.parents.insert(
            node.version.model.clone(),
            Parent::Table(scene.this.clone(), task.shapes.get(&task.table).cloned()),
        );
        scene.incremental = task.attempt.incremental;
        Ok(scene)
    }

    /// The steps that create a table with these columns, or alter it to them.
    pub fn shape(
        scene: &Scene,
        rendered: &Rendered,
        mut columns: Vec<Column>,
        key: &str,
        old: Option<&Shape>,
    ) -> Result<Journal> {
        let model = &scene.model;
        let steps = match old.filter(|_| !matches!(model.kind, Kind::View { .. })) {
            _ if model.kind == Kind::Audit => Vec::new(),
            None => mesh_steps::create(&scene.target(&columns), rendered)?,
            Some(old) => {
                columns = altered_columns(model, &old.columns, columns);
                let change = mesh_steps::schema_change(&scene.warehouse, &old.columns, &columns);
                mesh_steps::alter(&scene.target(&old.columns), &change, rendered)?
            }
        };
        let lease_unit = mesh_steps::lease_unit(model, &scene.warehouse, &columns);
        Ok(Journal { shape: Some(Shape { key: key.into(), columns, lease_unit }), ..Journal::of(steps) })
    }

    pub async fn drop_tables(
        &self,
        gateway: Option<&str>,
        tables: &[(TableName, Storage)],
    ) -> Result<Vec<Step>> {
        let (gateway, warehouse) = self.warehouse(gateway).await?;
        let stored = tables.iter().filter(|(_, storage)| *storage != Storage::Nothing);
        let tables: Vec<_> =
            stored.map(|(name, storage)| (name.clone(), *storage == Storage::View)).collect();
        Ok(mesh_steps::drop_tables(&warehouse, &gateway, &tables))
    }

    async fn together<T>(
        &self,
        task: &Task,
        written: &[&Value],
        build: impl FnOnce(&Target, &[&Deferred]) -> Result<T>,
    ) -> Result<T> {
        let (scene, written) = (self.scene_of(task).await?, parse_deferred(written)?);
        build(&scene.target(&shape_of(task)?.columns), &written.iter().collect::<Vec<_>>())
    }
}

#[async_trait]
impl Scripts for SqlScripts {
    async fn journal(&self, task: &Task) -> Result<Journal> {
        if task.batch.work == Work::Views {
            let setting = Setting {
                ledger: &task.scope.ledger,
                release: task.scope.graph.release(),
                environment: &task.scope.graph.environment,
                shapes: &|table| task.shapes.get(&table).cloned(),
                range: Range::ALL,
                execution_time: task.batch.execution_time,
            };
            return Ok(Journal {
                views: task.views.clone(),
                ..Journal::of(self.move_views(&task.views, &setting).await?)
            });
        }
        let scene = self.scene_of(task).await?;
        let created_here = || self.created_here.lock().unwrap_or_else(PoisonError::into_inner);
        match task.batch.work {
            Work::Shape => {
                let (old, key) =
                    (task.shapes.get(&task.table), &task.scope.graph.nodes[&task.table].version.shape);
                // A name that the user chose may be that of a table with rows.
                if old.is_none() && scene.model.physical_version.is_none() && scene.this != scene.model.name {
                    created_here().insert(task.table);
                }
                let (rendered, columns) = scene.describe().await?;
                Self::shape(&scene, &rendered, columns, key, old.map(Arc::as_ref))
            }
            Work::Clear => {
                let shape = shape_of(task)?;
                let steps =
                    task.dirty.iter().map(|range| mesh_steps::clear(&scene.target(&shape.columns), *range));
                Ok(Journal::of(steps.collect::<Result<Vec<_>, _>>()?.concat()))
            }
            Work::Swap => Self::swap(scene, shape_of(task)?, &task.attempt).await,
            _ => {
                let is_new = created_here().contains(&task.table);
                Self::load_task(scene, task, is_new).await
            }
        }
    }

    async fn rows(&self, task: &Task) -> Result<Upload> {
        let version = task.scope.ledger.versions.get(&task.attempt.version);
        let key = &version
            .ok_or_else(|| Error::Failed(format!("the seed of {} is missing from state", task.subject)))?
            .definition;
        Ok(crate::seeds::upload(self.definitions.get(key).await?, self.definitions.seed_text(key)))
    }

    fn expand(&self, step: &Step, rows: &TextRows) -> Result<Vec<Step>> {
        Ok(mesh_steps::expand(step, rows)?)
    }

    async fn audit(&self, task: &Task, written: &[&Value]) -> Result<Vec<Step>> {
        self.together(task, written, |target, written| Ok(mesh_steps::audit_together(target, written)?)).await
    }

    fn verdicts(&self, written: &[&Value], result: &StepResult) -> Result<Vec<Vec<Finding>>> {
        Ok(mesh_steps::verdicts(&parse_deferred(written)?.iter().collect::<Vec<_>>(), result))
    }

    async fn publish(&self, task: &Task, written: &[&Value]) -> Result<Vec<Step>> {
        self.together(task, written, |target, written| Ok(mesh_steps::publish_together(target, written)?))
            .await
    }

    async fn drop_staging(&self, gateway: Option<&str>, tables: &[TableName]) -> Result<Vec<Step>> {
        self.drop_tables(
            gateway,
            &tables.iter().map(|table| (table.clone(), Storage::Table)).collect::<Vec<_>>(),
        )
        .await
    }
}

fn shape_of(task: &Task) -> Result<Arc<Shape>> {
    task.shapes
        .get(&task.table)
        .cloned()
        .ok_or_else(|| Error::Failed(format!("the table of {} has not been created", task.subject)))
}

fn parse_deferred(written: &[&Value]) -> Result<Vec<Deferred>> {
    let unreadable = |error| Error::Failed(format!("a written batch's journal cannot be read: {error}"));
    written.iter().map(|value| serde::Deserialize::deserialize(*value).map_err(unreadable)).collect()
}

/// The columns after an ALTER, less the changes that the model says to ignore.
pub fn altered_columns(model: &Model, old: &[Column], mut new: Vec<Column>) -> Vec<Column> {
    let named = |columns: &[Column], name: &str| columns.iter().position(|column| column.name == name);
    if model.on_additive_change == OnChange::Ignore {
        new.retain(|column| named(old, &column.name).is_some());
    }
    for column in old.iter().filter(|_| model.on_destructive_change == OnChange::Ignore) {
        match named(&new, &column.name) {
            Some(at) => new[at] = column.clone(),
            None => new.push(column.clone()),
        }
    }
    new
}
