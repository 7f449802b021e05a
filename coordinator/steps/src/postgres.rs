//! Statements that Postgres needs procedures for, mostly because its views pin what they read.

use mesh_connection::Warehouse;
use mesh_proto::Statement;
use mesh_sql::Dialect;

const SQL: Dialect = Dialect::Postgres;

/// Defines the temporary functions that [`replace_view`] and [`alter_table`] call.
pub fn helper(warehouse: &Warehouse) -> Option<Statement> {
    (warehouse.dialect == SQL)
        .then(|| Statement::Execute(include_str!("postgres.sql").trim_end_matches([';', '\n']).to_owned()))
}

/// `kind` is `VIEW` or `MATERIALIZED VIEW`.
pub fn replace_view(view: &str, kind: &str, query: &str) -> Statement {
    let [view, kind, query] = [view, kind, query].map(|text| SQL.string(text));
    Statement::Execute(format!("SELECT pg_temp.mesh_replace_view({view}, {kind}, {query})"))
}

pub fn alter_table(table: &str, alter: &str) -> Statement {
    Statement::Execute(format!("SELECT pg_temp.mesh_change({}, {})", SQL.string(table), SQL.string(alter)))
}

/// `IF NOT EXISTS` would need the right to create schemas even when this one is there, and fails if
/// another session is creating it. After losing that race, a lock on any further table makes this
/// session forget that the schema was missing.
pub fn create_schema(schema: &str) -> Statement {
    let (ident, name) = (SQL.ident(schema), SQL.string(schema));
    block(&format!(
        "IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = {name}) THEN CREATE SCHEMA {ident}; END IF; \
         EXCEPTION WHEN duplicate_schema OR unique_violation THEN PERFORM FROM pg_am;"
    ))
}

/// Drops a view, be it materialized or not.
pub fn drop_view(view: &str) -> Statement {
    block(&format!(
        "DROP VIEW IF EXISTS {view}; EXCEPTION WHEN wrong_object_type THEN DROP MATERIALIZED VIEW {view};"
    ))
}

fn block(body: &str) -> Statement {
    Statement::Execute(format!("DO {}", SQL.string(&format!("BEGIN {body} END"))))
}
