//! `before_all` and `after_all`, and signals: the user's code around a plan or run.

use std::collections::BTreeMap;
use std::sync::Arc;

use mesh_project::{Hooks, Stage};
use mesh_state::{Ledger, Release, Version};
use mesh_time::{Millis, Range, RangeSet, Unit};

use super::Session;
use crate::scene::{Parent, Scene};
use crate::scripts::Setting;
use crate::{Error, Result};

impl Session {
    pub(super) async fn run_hooks(
        &self,
        stage: Stage,
        environment: &str,
        release: &Release,
        time: Millis,
    ) -> Result<()> {
        for text in release.hooks.values() {
            let hooks: Hooks = serde_json::from_str(text)
                .map_err(|error| Error::Failed(format!("stored hooks cannot be read: {error}")))?;
            let (gateway, warehouse) = self.scripts.warehouse(None).await?;
            let shown =
                release.models.iter().filter_map(|(name, entry)| Some((name.clone(), entry.view.clone()?)));
            let shown: BTreeMap<_, _> = shown.collect();
            let scene = Scene {
                model: Arc::new(hooks.0.clone()),
                gateway: gateway.clone(),
                warehouse: warehouse.clone(),
                workers: self.workers().clone(),
                environment: environment.into(),
                this: hooks.0.name.clone(),
                range: Range::new(Unit::Day.add(Unit::Day.floor(time), -1), Unit::Day.floor(time)),
                execution_time: time,
                stage,
                incremental: false,
                parents: shown
                    .iter()
                    .map(|(name, view)| (name.clone(), Parent::Table(view.clone(), None)))
                    .collect(),
            };
            let views: Vec<_> = shown.into_values().collect();
            let statements = scene.blocking(move |scene| Ok(hooks.render(&scene.context(), &views)?)).await?;
            let steps = mesh_steps::user_steps(&warehouse, &gateway, stage.name(), &statements);
            self.workers().run_unleased(&steps, &mut fastrand::Rng::new()).await.map_err(
                |error| match error {
                    Error::Failed(cause) => {
                        Error::Failed(format!("{} failed\n  cause: {cause}", stage.name()))
                    }
                    other => other,
                },
            )?;
        }
        Ok(())
    }

    /// The part of `ranges` that the model's signals hold back.
    pub(super) async fn withheld(
        &self,
        version: &Version,
        ranges: RangeSet,
        at: (&Ledger, &Release, &str),
        time: Millis,
    ) -> Result<RangeSet> {
        let (ledger, release, environment) = at;
        let Some(range) = ranges.hull() else { return Ok(ranges) };
        let setting = Setting {
            ledger,
            release,
            environment,
            shapes: &|table| ledger.shapes.get(&table).cloned(),
            range,
            execution_time: time,
        };
        let scene = self.scripts.scene(version, &setting).await?;
        scene
            .blocking(move |scene| Ok(ranges.minus(&scene.model.ready_ranges(&ranges, &scene.context())?)))
            .await
    }
}
