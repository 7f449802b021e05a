//! `before_all` and `after_all`: the user's code around a plan or run.

use std::collections::BTreeMap;
use std::sync::Arc;

use mesh_project::{Hooks, Stage};
use mesh_state::Release;
use mesh_time::{Millis, Unit};

use super::Session;
use crate::scene::{Parent, Scene};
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
                range: Unit::Day.last_whole(time),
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
}
