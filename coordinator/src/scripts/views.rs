//! The steps that move an environment's views.

use std::collections::BTreeSet;

use mesh_project::{Model, Stage};
use mesh_proto::Step;
use mesh_sql::TableName;
use mesh_state::{Version, ViewMove};
use mesh_steps::ViewChange;

use super::{Setting, SqlScripts};
use crate::Result;
use crate::scene::{Parent, Scene};

impl SqlScripts {
    /// The steps that move views, with each model's virtual statements.
    pub async fn move_views(&self, moves: &[ViewMove], setting: &Setting<'_>) -> Result<Vec<Step>> {
        let versions = moves.iter().filter_map(|change| setting.ledger.versions.get(&change.to?));
        self.definitions
            .load(versions.map(|version| version.definition.as_str()).collect::<Vec<_>>())
            .await?;
        let mut steps = Vec::new();
        for gateway in moves.iter().map(|change| change.gateway.as_deref()).collect::<BTreeSet<_>>() {
            let mut targets = Vec::new();
            for change in moves.iter().filter(|change| change.gateway.as_deref() == gateway) {
                let version = change.to.and_then(|version| setting.ledger.versions.get(&version));
                let Some((version, table)) = version.and_then(|version| Some((version, version.table?)))
                else {
                    targets.push((change, None, Vec::new()));
                    continue;
                };
                let model = self.definitions.get(&version.definition).await?;
                let statements = self.virtual_statements(version, &model, &change.view, setting).await?;
                targets.push((
                    change,
                    Some((
                        &setting.ledger.tables[&table].name,
                        (setting.shapes)(table).unwrap_or_default(),
                        model,
                    )),
                    statements,
                ));
            }
            let changes = targets.iter().map(|(change, to, statements)| ViewChange {
                view: change.view.clone(),
                to: to
                    .as_ref()
                    .map(|(table, shape, model)| ((*table).clone(), shape.columns.as_slice(), &**model)),
                statements: statements.clone(),
            });
            let (gateway, warehouse) = self.warehouse(gateway).await?;
            steps.extend(mesh_steps::move_views(&warehouse, &gateway, &changes.collect::<Vec<_>>()));
        }
        Ok(steps)
    }

    async fn virtual_statements(
        &self,
        version: &Version,
        model: &Model,
        view: &TableName,
        setting: &Setting<'_>,
    ) -> Result<Vec<String>> {
        if model.virtual_statements.is_empty() {
            return Ok(Vec::new());
        }
        let mut scene =
            Scene { this: view.clone(), stage: Stage::Promoting, ..self.scene(version, setting).await? };
        for (name, parent) in &mut scene.parents {
            if let (Parent::Table(table, _), Some(view)) =
                (parent, setting.release.models.get(name).and_then(|entry| entry.view.as_ref()))
            {
                *table = view.clone();
            }
        }
        scene.with(|scene| Ok(scene.model.render_virtual_statements(&scene.context())?)).await
    }
}
