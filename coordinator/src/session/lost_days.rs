//! The warning about a timestamp that is filtered by dates, which needs the engine's types.

use std::collections::BTreeMap;

use mesh_project::Model;
use mesh_sql::table_references;

use super::Session;
use super::draft::Draft;
use crate::plan::{ChangeKind, Plan};

/// Each parent that is not built yet costs a round trip, so only this many models have theirs described.
const MOST_DESCRIBED: usize = 200;

impl Session {
    /// A table that the engine cannot describe yet gives no warning, and no error.
    pub(super) async fn lost_day_warnings(&self, draft: &mut Draft, plan: &Plan) -> Vec<String> {
        let edited = plan
            .changes
            .iter()
            .filter(|change| matches!(change.change, ChangeKind::Added | ChangeKind::DirectlyModified));
        let suspects: Vec<&Model> = edited
            .filter_map(|change| change.new.as_deref())
            .filter(|model| !model.day_bounded_columns().is_empty())
            .collect();
        _ = self
            .describe_draft(
                draft,
                plan,
                suspects.iter().take(MOST_DESCRIBED).flat_map(|model| model.parents.clone()).collect(),
            )
            .await;
        let (mut sources, mut warnings) = (BTreeMap::new(), Vec::new());
        for model in suspects {
            let mut columns = Vec::new();
            for table in
                table_references(model.sample_query().unwrap_or_default(), model.dialect).unwrap_or_default()
            {
                let key = model.key_of(&table.name);
                let is_source = draft.version(&key).is_none_or(|version| version.table.is_none());
                if is_source && !sources.contains_key(&key) {
                    let dialect = self
                        .scripts
                        .warehouse(model.gateway.as_deref())
                        .await
                        .map_or(model.dialect, |(_, w)| w.dialect);
                    match self
                        .describe(
                            model.gateway.as_deref(),
                            &format!("SELECT * FROM {}", table.name.sql(dialect)),
                        )
                        .await
                    {
                        Err(crate::Error::Unreachable(_)) => return warnings,
                        described => sources.insert(key.clone(), described.unwrap_or_default()),
                    };
                }
                columns.extend_from_slice(
                    draft.columns(&key).or(sources.get(&key).map(Vec::as_slice)).unwrap_or_default(),
                );
            }
            warnings.extend(model.lost_day_warning(&columns));
        }
        warnings
    }
}
