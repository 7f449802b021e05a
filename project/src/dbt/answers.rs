//! Answers what a template asks about the warehouse.

use mesh_sql::{Column, Dialect, Relation, TableName, TokenKind, replace_tables, tokenize};

use super::jinja::Question;
use crate::{Model, RenderContext, Rows, Stage, seed};

pub fn only_reads(sql: &str, dialect: Dialect) -> bool {
    mesh_sql::split_statements(sql, dialect).unwrap_or_default().iter().all(|statement| {
        let tokens = tokenize(statement, dialect).unwrap_or_default();
        let mut words = tokens.iter().filter(|token| token.kind == TokenKind::Word);
        let verbs =
            ["select", "with", "values", "from", "table", "show", "describe", "desc", "summarize", "pivot"];
        let tables = mesh_sql::table_references(statement, dialect).unwrap_or_default();
        words.next().is_none_or(|verb| {
            verb.is_any(&verbs) && !(verb.is("with") && tables.iter().any(|table| table.is_target))
        })
    })
}

/// Rows arrive as text, and templates compute with their numbers and booleans.
fn typed(mut answer: Rows) -> Rows {
    for (at, Column { data_type, .. }) in answer.columns.iter().enumerate() {
        if seed::is_numeric(data_type) || data_type.eq_ignore_ascii_case("boolean") {
            for cell in answer.rows.iter_mut().map(|row| &mut row[at]) {
                if let Some(value) = cell.as_str().and_then(|text| serde_json::from_str(text).ok()) {
                    *cell = value;
                }
            }
        }
    }
    answer
}

pub fn answer(question: Question, model: &Model, context: &RenderContext) -> Result<Rows, String> {
    let dialect = model.dialect;
    let is_own = |table: &TableName| model.key_of(table) == model.key() && model.kind.has_table();
    let resolve = |table: &TableName| match is_own(table) {
        true => Some(Relation::Table(context.this.clone())),
        false => context.tables.resolve(&model.key_of(table)),
    };
    let query = |sql: &str| {
        context.tables.query(&replace_tables(sql, dialect, &resolve).map_err(|error| error.message)?)
    };
    // A hook or a test runs beside its table. A query is first rendered before there is one.
    let own_exists = context.incremental || context.stage == Stage::Auditing;
    let yes_if = |holds: bool| Ok(Rows { columns: Vec::new(), rows: vec![Vec::new(); usize::from(holds)] });
    match question {
        Question::Query(sql) if !only_reads(&sql, dialect) => {
            let cause = "a model is rendered more than once, so `run_query` may only read here";
            Err(format!("{cause}; move the statement to a hook"))
        }
        Question::Query(sql) if sql.trim().is_empty() => Ok(Rows::default()),
        Question::Query(sql) => query(&sql).map(typed),
        Question::Columns(relation) => {
            let table = relation.table_name(dialect);
            match context.tables.columns(&model.key_of(&table)) {
                Some(columns) => Ok(Rows { columns, rows: Vec::new() }),
                None if is_own(&table) && !own_exists => Ok(Rows::default()),
                None => query(&format!("SELECT * FROM {} LIMIT 0", relation.sql(dialect))),
            }
        }
        Question::Exists(relation) => match relation.table_name(dialect) {
            table if is_own(&table) => yes_if(own_exists),
            table if relation.location.is_some() || resolve(&table).is_some() => yes_if(true),
            table => query(&look_up(table, dialect)),
        },
    }
}

/// A query that has a row if the table exists.
fn look_up(table: TableName, dialect: Dialect) -> String {
    if dialect == Dialect::Spark {
        return format!("SHOW TABLES IN {} LIKE {}", table.schema_sql(dialect), dialect.string(&table.name));
    }
    let catalog =
        table.catalog.as_ref().filter(|_| dialect == Dialect::Trino).map(|name| dialect.ident(name) + ".");
    let parts = [("catalog", table.catalog), ("schema", Some(table.schema)), ("name", Some(table.name))];
    let equal = |(part, name): (&str, Option<String>)| {
        Some(format!("lower(table_{part}) = lower({})", dialect.string(&name?)))
    };
    let filter = parts.into_iter().filter_map(equal).collect::<Vec<_>>().join(" AND ");
    format!("SELECT 1 FROM {}information_schema.tables WHERE {filter}", catalog.unwrap_or_default())
}
