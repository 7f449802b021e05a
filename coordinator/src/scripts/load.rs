//! The steps that put rows into a table.

use std::sync::Arc;

use mesh_project::{Kind, RenderContext, Rendered, Stage};
use mesh_proto::Step;
use mesh_state::{Attempt, Shape};
use mesh_steps::{Convoy, Target};
use serde_json::Value;

use super::{SqlScripts, parse_deferred, shape_of};
use crate::Result;
use crate::dispatch::{Journal, Task};
use crate::scene::Scene;

impl SqlScripts {
    /// `is_new` says that this process created the table.
    pub(super) async fn load_task(scene: Scene, task: &Task, is_new: bool) -> Result<Journal> {
        if !task.followers.is_empty() {
            return Self::convoy(scene, task, is_new).await;
        }
        let (shape, rebuild) = (shape_of(task)?, task.attempt.rebuild.clone());
        let scene = Scene { this: rebuild.clone().unwrap_or(scene.this), ..scene };
        let mut entries = Vec::new();
        if rebuild.is_some() && task.batch.reset {
            let rendered = Scene { stage: Stage::Creating, ..scene.clone() }.with(Scene::render).await?;
            entries = Self::shape(&scene, &rendered, shape.columns.clone(), "", None)?.entries;
        }
        let untouched = is_new && task.attempt.first;
        let mut journal = Self::load(scene, shape, &task.attempt, untouched, task.batch.reset).await?;
        journal.entries.splice(..0, entries);
        Ok(journal)
    }

    /// The steps of one batch, into a table with these columns.
    pub async fn load(
        scene: Scene,
        shape: Arc<Shape>,
        attempt: &Attempt,
        untouched: bool,
        reset: bool,
    ) -> Result<Journal> {
        let attempt = attempt.clone();
        let script = scene
            .with(move |scene| {
                with_batch(scene.clone(), &shape, &attempt, untouched, reset, mesh_steps::write)
            })
            .await?;
        let deferred = script.deferred.map(|deferred| serde_json::to_value(deferred).expect("plain data"));
        Ok(Journal {
            staging: script.staging,
            deferred,
            can_join_convoy: script.can_join_convoy,
            ..Journal::of(script.steps)
        })
    }

    async fn convoy(scene: Scene, task: &Task, is_new: bool) -> Result<Journal> {
        let shape = shape_of(task)?;
        let members = [&[(task.batch.clone(), task.attempt.clone())], task.followers.as_slice()].concat();
        let build = move |scene: &Scene| {
            let mut convoy = Convoy::default();
            for (batch, attempt) in &members {
                let (range, execution_time, incremental) =
                    (batch.range, batch.execution_time, attempt.incremental);
                let scene = Scene { range, execution_time, incremental, ..scene.clone() };
                with_batch(scene, &shape, attempt, is_new && attempt.first, batch.reset, |target, batch| {
                    convoy.add(target, batch)
                })?;
            }
            let (parts, audits) = convoy.finish(&scene.target(&shape.columns))?;
            Ok(Journal::of_convoy(parts, audits))
        };
        scene.with(build).await
    }

    /// The steps that replace a table's rows with those of its rebuild, which have passed their audits.
    pub(super) async fn swap(scene: Scene, shape: Arc<Shape>, attempt: &Attempt) -> Result<Journal> {
        let rebuild = attempt.rebuild.as_ref().map(|rebuild| rebuild.sql(scene.warehouse.dialect));
        let source = mesh_project::Source::Query(format!("SELECT * FROM {}", rebuild.unwrap_or_default()));
        let rendered = Rendered {
            kind: Kind::Full,
            source,
            pre: Vec::new(),
            post: Vec::new(),
            ..scene.clone().with(Scene::render).await?
        };
        let batch = mesh_steps::Batch {
            attempt: &attempt.token,
            range: scene.range,
            execution_time: scene.execution_time,
            rendered: &rendered,
            visible: true,
            untouched: false,
            reset: true,
            audits: &|_| Ok(Vec::new()),
        };
        let script = mesh_steps::write(&scene.target(&shape.columns), &batch)?;
        Ok(Journal { staging: script.staging, ..Journal::of(script.steps) })
    }

    /// The steps that would audit and publish a written batch with no others.
    pub fn finish_alone(scene: &Scene, shape: &Shape, deferred: Option<&Value>) -> Result<Vec<Step>> {
        let Some(written) = deferred.map(|deferred| parse_deferred(&[deferred])).transpose()? else {
            return Ok(Vec::new());
        };
        let (target, written) = (scene.target(&shape.columns), [&written[0]]);
        Ok(mesh_steps::audit_together(&target, &written)?
            .into_iter()
            .chain(mesh_steps::publish_together(&target, &written)?)
            .collect())
    }
}

/// Renders one batch, and hands it to `write`.
fn with_batch<T>(
    scene: Scene,
    shape: &Shape,
    attempt: &Attempt,
    untouched: bool,
    reset: bool,
    write: impl FnOnce(&Target, &mesh_steps::Batch) -> mesh_steps::Result<T>,
) -> Result<T> {
    let scene =
        Scene { range: mesh_steps::written_range(&scene.model, &shape.columns, scene.range), ..scene };
    let auditing = RenderContext { stage: Stage::Auditing, ..scene.context() };
    let batch = mesh_steps::Batch {
        attempt: &attempt.token,
        range: scene.range,
        execution_time: scene.execution_time,
        rendered: &scene.render()?,
        visible: !attempt.direct,
        untouched,
        reset,
        audits: &|this| Ok(scene.model.render_audits(&auditing, this)?),
    };
    Ok(write(&scene.target(&shape.columns), &batch)?)
}
