//! Views: those of VIEW models, and those by which an environment shows its tables.

use std::collections::{BTreeMap, BTreeSet};

use mesh_connection::Warehouse;
use mesh_project::{Kind, Model, Rendered, Source};
use mesh_proto::{Statement, Step};
use mesh_sql::{Column, Dialect, TableName};

use crate::comments::{comments, description};
use crate::create::create_schema;
use crate::drop::drop_view;
use crate::format::Format;
use crate::target::name_sql;
use crate::{Target, hooks, join, postgres};

/// Each view takes a few of the locks that a Postgres transaction can hold.
const VIEWS_PER_TRANSACTION: usize = 500;
/// Trino forgets a statement that waits too long for its turn.
const VIEWS_PER_STEP: usize = 25;

#[derive(Clone, Debug)]
pub struct ViewChange<'a> {
    pub view: TableName,
    /// The table to show, its columns and its model. `None` drops the view.
    pub to: Option<(TableName, &'a [Column], &'a Model)>,
    /// The model's virtual statements.
    pub statements: Vec<String>,
}

/// Creates, repoints and drops an environment's views, with the schemas that they need.
pub fn move_views(warehouse: &Warehouse, gateway: &str, changes: &[ViewChange]) -> Vec<Step> {
    // A DuckDB transaction can write to only one catalog.
    let mut by_catalog: BTreeMap<_, Vec<&ViewChange>> = BTreeMap::new();
    for change in changes {
        by_catalog.entry(&change.view.catalog).or_default().push(change);
    }
    let size = if warehouse.has_transactions() { VIEWS_PER_TRANSACTION } else { VIEWS_PER_STEP };
    let mut schemas = BTreeSet::new();
    let mut steps = Vec::new();
    for chunk in by_catalog.values().flat_map(|changes| changes.chunks(size)) {
        let mut statements = Vec::from_iter(postgres::helper(warehouse));
        for ViewChange { view, to, .. } in chunk {
            let Some((table, columns, model)) = to else {
                statements.push(drop_view(warehouse, view));
                continue;
            };
            if schemas.insert((&view.catalog, &view.schema)) {
                statements.push(create_schema(warehouse, view));
            }
            let names = join(*columns, ", ", |column| warehouse.dialect.ident(&column.name));
            let query = format!(
                "SELECT {} FROM {}",
                if columns.is_empty() { "*" } else { &names },
                name_sql(warehouse, table)
            );
            statements.extend(replace_view(warehouse, view, &query, Some((model, columns))));
        }
        steps.push(Step::new(gateway, "move views", statements));
    }
    // These come last, because they may name any of the views.
    for change in changes {
        steps.extend(hooks::user_steps(warehouse, gateway, "virtual statement", &change.statements));
    }
    steps
}

/// The statements that define a VIEW model, and fill it if it is materialized. None for other kinds.
pub(crate) fn define(target: &Target, rendered: &Rendered) -> Vec<Statement> {
    let (Kind::View { materialized }, Source::Query(query)) = (&rendered.kind, &rendered.source) else {
        return Vec::new();
    };
    let (warehouse, view) = (target.warehouse, target.sql());
    let mut statements = Vec::from_iter(postgres::helper(warehouse));
    match warehouse.dialect {
        Dialect::Postgres if *materialized => {
            statements.push(postgres::replace_view(&view, "MATERIALIZED VIEW", query));
            statements.extend(comments(warehouse, target.model, "MATERIALIZED VIEW", &view, target.columns));
        }
        Dialect::Trino if *materialized && target.format() == Ok(Format::Iceberg) => statements.extend([
            Statement::Execute(format!("CREATE OR REPLACE MATERIALIZED VIEW {view} AS\n{query}")),
            Statement::Execute(format!("REFRESH MATERIALIZED VIEW {view}")),
        ]),
        _ => statements.extend(replace_view(
            warehouse,
            target.table,
            query,
            Some((target.model, target.columns)),
        )),
    }
    statements
}

/// Creates or replaces a view, so that readers see the old one or the new. On Postgres,
/// [`postgres::helper`] must come first.
pub(crate) fn replace_view(
    warehouse: &Warehouse,
    view: &TableName,
    query: &str,
    described: Option<(&Model, &[Column])>,
) -> Vec<Statement> {
    let view = name_sql(warehouse, view);
    let comment = described.and_then(|(model, _)| description(warehouse, model, None));
    let comment = comment
        .filter(|_| !warehouse.has_transactions())
        .map_or(String::new(), |text| format!(" COMMENT {text}"));
    let create = format!("CREATE OR REPLACE VIEW {view}{comment} AS\n{query}");
    let mut statements = vec![match warehouse.dialect {
        Dialect::Postgres => postgres::replace_view(&view, "VIEW", query),
        // Spark's OR REPLACE drops the view first.
        Dialect::Spark => Statement::FirstOf(vec![format!("ALTER VIEW {view} AS\n{query}"), create]),
        Dialect::DuckDb | Dialect::Trino => Statement::Execute(create),
    }];
    if let Some((model, columns)) = described.filter(|_| warehouse.has_transactions()) {
        statements.extend(comments(warehouse, model, "VIEW", &view, columns));
    }
    statements
}
