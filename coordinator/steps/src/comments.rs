//! Descriptions of models and columns, as the engine's comments.

use mesh_connection::Warehouse;
use mesh_project::Model;
use mesh_proto::Statement;
use mesh_sql::Column;

/// A model's or a column's description, as a literal.
pub(crate) fn description(warehouse: &Warehouse, model: &Model, column: Option<&Column>) -> Option<String> {
    let dialect = warehouse.dialect;
    let text = match column {
        Some(column) => model.column_descriptions.get(&dialect.normalize(&column.name, true)),
        None => model.description.as_ref(),
    };
    // Hive's metastore has room for 256 characters a column, and no line breaks.
    let fit = |text: &String| match warehouse.has_transactions() {
        true => text.clone(),
        false => text.replace('\n', " ").chars().take(if column.is_some() { 256 } else { 4000 }).collect(),
    };
    text.filter(|_| warehouse.register_comments).map(|text| dialect.string(&fit(text)))
}

pub(crate) fn comments(
    warehouse: &Warehouse,
    model: &Model,
    kind: &str,
    name: &str,
    columns: &[Column],
) -> Vec<Statement> {
    let own = description(warehouse, model, None)
        .map(|text| Statement::Execute(format!("COMMENT ON {kind} {name} IS {text}")));
    own.into_iter().chain(column_comments(warehouse, model, name, columns)).collect()
}

pub(crate) fn column_comments(
    warehouse: &Warehouse,
    model: &Model,
    table: &str,
    columns: &[Column],
) -> impl Iterator<Item = Statement> {
    columns.iter().filter_map(move |column| {
        let (name, text) =
            (warehouse.dialect.ident(&column.name), description(warehouse, model, Some(column))?);
        Some(Statement::Execute(format!("COMMENT ON COLUMN {table}.{name} IS {text}")))
    })
}
