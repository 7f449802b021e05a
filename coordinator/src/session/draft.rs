//! A plan as it would be once begun, in a copy of the ledger: for looking ahead without touching.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mesh_sql::Column;
use mesh_state::{JobId, Ledger, Release, Shape, TableId, Version};
use mesh_time::Range;

use super::Session;
use crate::Result;
use crate::plan::Plan;
use crate::scene::{Parent, Scene};
use crate::scripts::Setting;

pub(super) struct Draft {
    pub ledger: Ledger,
    pub job: JobId,
    pub release: Release,
    /// What tables that are not built, or not yet altered, will look like.
    pub described: BTreeMap<TableId, Arc<Shape>>,
}

impl Draft {
    pub fn new(ledger: Ledger, job: JobId) -> Draft {
        Draft {
            release: ledger.release_of(job).cloned().unwrap_or_default(),
            ledger,
            job,
            described: BTreeMap::new(),
        }
    }

    pub fn version(&self, model: &str) -> Option<&Arc<Version>> {
        self.ledger.version_in(&self.release, model)
    }

    pub fn version_of(&self, table: TableId) -> Option<&Arc<Version>> {
        self.version(&self.ledger.tables.get(&table)?.model).filter(|version| version.table == Some(table))
    }

    pub fn columns(&self, model: &str) -> Option<&[Column]> {
        let table = self.version(model)?.table?;
        self.described.get(&table).or(self.ledger.shapes.get(&table)).map(|shape| shape.columns.as_slice())
    }

    /// Its table exists, with the columns that this version gives it.
    pub fn is_built(&self, version: &Version) -> bool {
        version.table.is_none_or(|table| {
            self.ledger.shapes.get(&table).is_some_and(|shape| shape.key == version.shape)
        })
    }

    pub fn shape(&self, table: TableId) -> Option<Arc<Shape>> {
        self.described.get(&table).or(self.ledger.shapes.get(&table)).cloned()
    }

    pub fn setting<'a>(
        &'a self,
        shapes: &'a (dyn Fn(TableId) -> Option<Arc<Shape>> + Sync),
        range: Range,
    ) -> Setting<'a> {
        let (ledger, release, job) = (&self.ledger, &self.release, &self.ledger.jobs[&self.job]);
        let execution_time = job.options.execution_time;
        Setting { ledger, release, environment: &job.environment, shapes, range, execution_time }
    }
}

impl Session {
    pub(super) fn draft(&self, plan: &Plan) -> Result<Draft> {
        let mut ledger = self.ledger().clone();
        let job = ledger.begin_plan(&plan.proposal, self.job_options("", plan.request.execution_time))?;
        ledger.catch_up(job, true);
        Ok(Draft::new(ledger, job))
    }

    pub(super) async fn draft_scene(&self, draft: &Draft, version: &Version, range: Range) -> Result<Scene> {
        self.scripts.scene(version, &draft.setting(&|table| draft.shape(table), range)).await
    }

    /// Asks the engine for the columns of these models. Unbuilt parents stand in as typed empty rows.
    pub(super) async fn describe_draft(
        &self,
        draft: &mut Draft,
        plan: &Plan,
        mut models: BTreeSet<String>,
    ) -> Result<()> {
        for model in plan.models.iter().rev() {
            if models.contains(&model.key())
                && draft.version(&model.key()).is_some_and(|v| v.table.is_none() || !draft.is_built(v))
            {
                models.extend(model.parents.iter().cloned());
            }
        }
        for model in plan.models.iter().filter(|model| models.contains(&model.key())) {
            let Some(version) =
                draft.version(&model.key()).filter(|version| !draft.is_built(version)).cloned()
            else {
                continue;
            };
            if version.table.is_some_and(|table| draft.described.contains_key(&table)) {
                continue;
            }
            let mut scene = self.draft_scene(draft, &version, Range::ALL).await?;
            for (name, parent) in &mut scene.parents {
                if let Some(columns) = draft
                    .columns(name)
                    .filter(|_| draft.version(name).is_some_and(|parent| !draft.is_built(parent)))
                {
                    *parent = Parent::Empty(columns.to_vec());
                }
            }
            let (_, columns) = scene.describe().await.map_err(|error| match error {
                crate::Error::Failed(cause) => crate::Error::Usage(format!(
                    "{}: the engine refuses the query of {}: {cause}",
                    model.path,
                    model.key()
                )),
                other => other,
            })?;
            let shape = Arc::new(Shape { columns, ..Shape::default() });
            draft.described.extend(version.table.map(|table| (table, shape)));
        }
        Ok(())
    }
}
