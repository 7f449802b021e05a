//! Models' columns as far as their files tell, with no engine to ask.

use std::collections::HashMap;

use mesh_sql::{Column, Dialect, Output, Relation, TableName};

use crate::{Kind, Model, NoTables, Rows, Tables};

/// The type of a column that is neither declared nor cast.
pub(crate) const UNKNOWN: &str = "UNKNOWN";

/// Each model's types are in its own dialect.
#[derive(Default)]
pub(crate) struct KnownColumns(HashMap<String, (Dialect, Vec<Column>)>);

impl Tables for KnownColumns {
    fn resolve(&self, _: &str) -> Option<Relation> {
        None
    }

    fn columns(&self, model_key: &str) -> Option<Vec<Column>> {
        self.0.get(model_key).map(|(_, columns)| columns.clone())
    }

    fn query(&self, sql: &str) -> Result<Rows, String> {
        NoTables.query(sql)
    }
}

impl KnownColumns {
    /// Works out a model's columns from those of its parents, which must have come first.
    pub fn learn(&mut self, model: &Model) -> Option<&[Column]> {
        let columns = model.with_validity(model.columns.clone().or_else(|| self.selected(model))?);
        Some(&self.0.entry(model.key()).insert_entry((model.dialect, columns)).into_mut().1)
    }

    /// A model's columns with types in `dialect`.
    pub fn get(&self, key: &str, dialect: Dialect) -> Option<Vec<Column>> {
        let (own, columns) = self.0.get(key)?;
        Some(columns.iter().map(|column| Column::new(&column.name, type_in(column, *own, dialect))).collect())
    }

    fn selected(&self, model: &Model) -> Option<Vec<Column>> {
        let of = |table: &TableName| self.0.get(&model.key_of(table));
        let names = |table: &TableName| Some(of(table)?.1.iter().map(|column| column.name.clone()).collect());
        let passed_along = |output: &Output| {
            let origins = &output.inputs.origins;
            let origin = origins.first().filter(|_| origins.len() == 1 && output.expression.is_none())?;
            let (dialect, columns) = of(&origin.table)?;
            Some(type_in(
                columns.iter().find(|column| column.name == origin.column)?,
                *dialect,
                model.dialect,
            ))
        };
        let column = |output: &Output| {
            let data_type = output.data_type.clone().or_else(|| passed_along(output));
            Some(Column::new(output.name.clone()?, data_type.unwrap_or(UNKNOWN.into())))
        };
        mesh_sql::analyze_with(model.sample_query()?, model.dialect, &names)
            .ok()?
            .outputs
            .iter()
            .map(column)
            .collect()
    }
}

fn type_in(column: &Column, from: Dialect, to: Dialect) -> String {
    let known = Some(&column.data_type).filter(|data_type| *data_type != UNKNOWN);
    known.and_then(|data_type| mesh_sql::translate_type(data_type, from, to).ok()).unwrap_or(UNKNOWN.into())
}

impl Model {
    /// The columns of its query, and those that an SCD2 table has besides.
    pub(crate) fn with_validity(&self, mut columns: Vec<Column>) -> Vec<Column> {
        if let Kind::Scd2(history) = &self.kind {
            let validity = [&history.valid_from, &history.valid_to];
            columns.retain(|column| !validity.contains(&&column.name));
            columns.extend(validity.map(|name| Column::new(name, &history.time_data_type)));
        }
        columns
    }

    /// Its columns in the engine's types, if its own file states them all.
    pub(crate) fn written_columns(&self, engine: Dialect) -> Option<Vec<Column>> {
        let mut known = KnownColumns::default();
        known.learn(self)?;
        known
            .get(&self.key(), engine)
            .filter(|columns| columns.iter().all(|column| column.data_type != UNKNOWN))
    }
}
