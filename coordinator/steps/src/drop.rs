//! Dropping tables, views and schemas. Nothing cascades: what others have built on them stops the drop.

use mesh_connection::Warehouse;
use mesh_proto::{Statement, Step};
use mesh_sql::{Dialect, TableName};

use crate::postgres;
use crate::target::{name_sql, qualified};
use crate::write::generations;

pub(crate) const STAGING_PREFIX: &str = "mesh__stage__";

/// Each table comes with whether it is a view. One that is not there is no error.
pub fn drop_tables(warehouse: &Warehouse, gateway: &str, tables: &[(TableName, bool)]) -> Vec<Step> {
    let step = |statement| Step::new(gateway, "drop", vec![statement]);
    let drop =
        |kind: &str, table: &TableName| format!("DROP {kind} IF EXISTS {}", name_sql(warehouse, table));
    let (views, tables): (Vec<_>, Vec<_>) = tables.iter().partition(|(_, is_view)| *is_view);
    // A later view may read an earlier one.
    let mut steps: Vec<Step> = views.iter().rev().map(|(view, _)| step(drop_view(warehouse, view))).collect();
    let (staging, tables): (Vec<_>, Vec<_>) =
        tables.into_iter().map(|(table, _)| table).partition(|table| table.name.starts_with(STAGING_PREFIX));
    let together =
        |tables: &[&TableName]| tables.iter().map(|table| Statement::Execute(drop("TABLE", table))).collect();
    steps.extend(staging.chunks(32).map(|tables| Step::new(gateway, "drop", together(tables))));
    for table in &tables {
        let connector = warehouse.connector_of(table);
        if warehouse.has_transactions() || connector.is_some_and(|connector| connector != "hive") {
            steps.push(step(Statement::Execute(drop("TABLE", table))));
        } else {
            steps.push(step(Statement::FirstOf(vec![drop("VIEW", table), drop("TABLE", table)])));
            steps.push(generations::drop_all(warehouse.dialect, gateway, table));
        }
    }
    steps
}

pub(crate) fn drop_view(warehouse: &Warehouse, view: &TableName) -> Statement {
    let view = name_sql(warehouse, view);
    let drop = |kind| format!("DROP {kind} IF EXISTS {view}");
    match warehouse.dialect {
        Dialect::Postgres => postgres::drop_view(&view),
        Dialect::Trino => Statement::FirstOf(vec![drop("VIEW"), drop("MATERIALIZED VIEW")]),
        Dialect::DuckDb | Dialect::Spark => Statement::Execute(drop("VIEW")),
    }
}

/// Drops the schema of `table`. It fails if the schema holds anything.
pub fn drop_schema(warehouse: &Warehouse, gateway: &str, table: &TableName) -> Vec<Step> {
    let schema = match warehouse.dialect {
        Dialect::Postgres => Dialect::Postgres.ident(&table.schema),
        dialect => qualified(warehouse, table).schema_sql(dialect),
    };
    vec![Step::new(gateway, "drop", vec![Statement::Execute(format!("DROP SCHEMA IF EXISTS {schema}"))])]
}
