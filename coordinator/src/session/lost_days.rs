//! The warning about a timestamp that is filtered by dates, which needs the column's type.
//!
//! A column is followed up through the models that only pass it along. So the engine is asked about
//! sources, and about unbuilt models that compute it, and no others.

use std::collections::{BTreeSet, HashMap};

use mesh_project::{Kind, Model};
use mesh_sql::{Column, TableName, analyze, table_references};

use super::Session;
use super::draft::Draft;
use crate::plan::{ChangeKind, Plan};

/// Where a column's type is to be had.
#[derive(Clone)]
enum Origin<'a> {
    /// A file declares it, or casts to it.
    Stated(String),
    Model {
        key: String,
        column: String,
    },
    Source {
        reader: &'a Model,
        table: TableName,
        column: String,
    },
    Nowhere,
}

struct Tracer<'a> {
    models: HashMap<String, &'a Model>,
    /// By table and column.
    found: HashMap<(String, String), Origin<'a>>,
}

impl<'a> Tracer<'a> {
    fn origin(
        &mut self,
        draft: &Draft,
        mut reader: &'a Model,
        mut table: TableName,
        mut column: String,
    ) -> Origin<'a> {
        let mut passed = Vec::new();
        let origin = loop {
            let key = reader.key_of(&table);
            let place = (key.clone(), column.clone());
            if let Some(origin) = self.found.get(&place) {
                break origin.clone();
            }
            passed.push(place);
            let Some(&model) = self.models.get(&key).filter(|model| model.kind != Kind::External) else {
                break Origin::Source { reader, table, column };
            };
            if draft.version(&key).is_some_and(|version| version.table.is_some() && draft.is_built(version)) {
                break Origin::Model { key, column };
            }
            if let Some(declared) = &model.columns {
                break type_of(declared, &column).map_or(Origin::Nowhere, Origin::Stated);
            }
            let analysis = model.sample_query().and_then(|query| analyze(query, model.dialect).ok());
            let output = match analysis.map(|analysis| analysis.column(&column)) {
                Some(Some(output)) => output,
                Some(None) if model.is_cheap_to_render() => break Origin::Nowhere,
                _ => break Origin::Model { key, column },
            };
            match (output.data_type, &Vec::from_iter(output.inputs.origins)[..]) {
                (Some(cast), _) => break Origin::Stated(cast),
                (None, [only]) if output.expression.is_none() && model.key_of(&only.table) != key => {
                    (reader, table, column) = (model, only.table.clone(), only.column.clone());
                }
                _ => break Origin::Model { key, column },
            }
        };
        self.found.extend(passed.into_iter().map(|place| (place, origin.clone())));
        origin
    }

    /// Each column that a model bounds by dates, as each of the tables that it reads may have it.
    fn bounded(&mut self, draft: &Draft, model: &'a Model) -> Vec<(String, Origin<'a>)> {
        let (columns, mut found) = (model.day_bounded_columns(), Vec::new());
        let query = model.sample_query().filter(|_| !columns.is_empty());
        for table in query.and_then(|query| table_references(query, model.dialect).ok()).unwrap_or_default() {
            for column in &columns {
                found.push((column.clone(), self.origin(draft, model, table.name.clone(), column.clone())));
            }
        }
        found
    }
}

fn type_of(columns: &[Column], name: &str) -> Option<String> {
    Some(columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))?.data_type.clone())
}

impl Session {
    /// A table that the engine cannot describe yet gives no warning, and no error.
    pub(super) async fn lost_day_warnings(&self, draft: &mut Draft, plan: &Plan) -> Vec<String> {
        let edited = plan
            .changes
            .iter()
            .filter(|change| matches!(change.change, ChangeKind::Added | ChangeKind::DirectlyModified));
        let models = plan.models.iter().map(|model| (model.key(), &**model)).collect();
        let mut tracer = Tracer { models, found: HashMap::new() };
        let suspects: Vec<_> = edited
            .filter_map(|change| change.new.as_deref())
            .map(|model| (model, tracer.bounded(draft, model)))
            .collect();
        let computing: BTreeSet<String> = (tracer.found.into_values())
            .filter_map(|origin| if let Origin::Model { key, .. } = origin { Some(key) } else { None })
            .collect();
        _ = self.describe_draft(draft, plan, computing).await;

        let (mut sources, mut warnings) = (HashMap::new(), Vec::new());
        for (model, bounded) in suspects {
            let mut columns = Vec::new();
            for (name, origin) in bounded {
                let data_type = match origin {
                    Origin::Stated(data_type) => Some(data_type),
                    Origin::Model { key, column } => {
                        draft.columns(&key).and_then(|all| type_of(all, &column))
                    }
                    Origin::Source { reader, table, column } => {
                        let key = reader.key_of(&table);
                        if !sources.contains_key(&key) {
                            match self.describe_source(reader, &table).await {
                                Err(crate::Error::Unreachable(_)) => return warnings,
                                described => sources.insert(key.clone(), described.unwrap_or_default()),
                            };
                        }
                        type_of(&sources[&key], &column)
                    }
                    Origin::Nowhere => None,
                };
                columns.extend(data_type.map(|data_type| Column::new(name, data_type)));
            }
            if !columns.is_empty() {
                warnings.extend(model.lost_day_warning(&columns));
            }
        }
        warnings
    }

    async fn describe_source(&self, reader: &Model, table: &TableName) -> crate::Result<Vec<Column>> {
        let gateway = reader.gateway.as_deref();
        let (_, warehouse) = self.scripts.warehouse(gateway).await?;
        self.describe(gateway, &format!("SELECT * FROM {}", table.sql(warehouse.dialect))).await
    }
}
