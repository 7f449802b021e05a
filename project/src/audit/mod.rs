//! Audits as queries that return the failing rows.

mod built_in;

use std::cell::Cell;

use mesh_sql::{Relation, TableName};

use built_in::{Arguments, BUILT_IN, Check};

use crate::analysis::single_query;
use crate::macros::Expander;
use crate::{Audit, Error, Model, RenderContext, RenderedAudit, Result, syntax};

/// The schema of the name that `@this_model` expands to, until the audited rows take its place.
const AUDITED: &str = "__audited__";

pub(crate) fn built_in_names<'a>() -> impl Iterator<Item = &'a str> {
    BUILT_IN.iter().map(|audit| audit.name)
}

pub(crate) fn is_built_in(name: &str) -> bool {
    built_in_names().any(|known| known == name)
}

fn built_in(audit: &Audit) -> Result<&'static built_in::BuiltIn> {
    let name = audit.name.strip_suffix("_non_blocking").unwrap_or(&audit.name);
    BUILT_IN
        .iter()
        .find(|known| known.name == name)
        .ok_or_else(|| Error::new(format!("there is no audit {name}")))
}

/// Checks the names of a built-in audit's arguments.
pub(crate) fn check(audit: &Audit) -> Result<()> {
    if audit.query.is_some() {
        return Ok(());
    }
    let known = built_in(audit)?;
    let all = || known.required.iter().chain(known.optional).copied().chain(["condition"]);
    let usage = || format!("it takes {}", all().collect::<Vec<_>>().join(", "));
    if let Some((name, _)) = audit.arguments.iter().find(|(name, _)| !all().any(|known| known == name)) {
        return Err(Error::new(format!("the audit {} has no argument `{name}`", audit.name))
            .hint(usage())
            .suggest(name, all()));
    }
    match known.required.iter().find(|name| !audit.arguments.iter().any(|(given, _)| given == *name)) {
        Some(name) => {
            Err(Error::new(format!("the audit {} needs the argument `{name}`", audit.name)).hint(usage()))
        }
        None => Ok(()),
    }
}

/// SQL that names every table that the audit reads, with macros expanded.
pub(crate) fn sample(audit: &Audit, expander: &mut Expander) -> Result<String> {
    let outer = expander.bindings.len();
    let values = bind_arguments(audit, expander)?;
    let sql = match &audit.query {
        Some(template) => {
            expander.dialect = audit.dialect;
            expander.template(template).map_err(|error| in_audit(audit, error))?
        }
        None => format!("SELECT {}", values.into_iter().map(|(_, sql)| sql).collect::<Vec<_>>().join(", ")),
    };
    expander.dialect = expander.model.dialect;
    expander.bindings.truncate(outer);
    Ok(sql)
}

fn bind_arguments(audit: &Audit, expander: &mut Expander) -> Result<Vec<(String, String)>> {
    let expand = |(name, value): &(String, String)| Ok((name.clone(), expander.expand(value)?));
    let values: Vec<_> =
        audit.arguments.iter().map(expand).collect::<Result<_>>().map_err(|error| in_audit(audit, error))?;
    values.iter().for_each(|(name, sql)| expander.bind(name, sql.clone()));
    Ok(values)
}

/// The audit's lines are not those of the model's file.
fn in_audit(audit: &Audit, error: Error) -> Error {
    let place = error.line.map(|line| format!(" (line {line} of its file)")).unwrap_or_default();
    Error { line: None, cause: format!("the audit {}{place}: {}", audit.name, error.cause), ..error }
}

pub(crate) fn render(
    model: &Model,
    audit: &Audit,
    context: &RenderContext,
    this: &str,
) -> Result<RenderedAudit> {
    let stand_in = TableName::new(None, AUDITED, &model.name.name);
    let mut expander = Expander::with_definitions(model, context)?;
    expander.this = &stand_in;
    let values = bind_arguments(audit, &mut expander)?;
    let rows = format!("SELECT * FROM {this} AS audited_rows");
    let mut ranks = Vec::new();
    let (query, row_condition) = match &audit.query {
        Some(template) => {
            expander.dialect = audit.dialect;
            let sql = expander.template(template);
            let query = sql.and_then(|sql| custom(&expander, single_query(&sql, audit.dialect)?, &rows));
            (query.map_err(|error| in_audit(audit, error))?, None)
        }
        None => {
            let arguments =
                Arguments::new(&expander, values, &rows).map_err(|error| in_audit(audit, error))?;
            match (built_in(audit)?.check)(&arguments) {
                Check::Query(query) => (query, None),
                Check::Repeats(query, columns) => {
                    let name =
                        |column: &str| format!("mesh_rank_{}", &crate::fingerprint::digest(column)[..12]);
                    ranks = columns.into_iter().map(|column| (name(&column), column)).collect();
                    let repeated: Vec<String> = ranks.iter().map(|(name, _)| format!("{name} > 1")).collect();
                    (query, Some(repeated.join(" OR ")))
                }
                Check::Rows(fails) => {
                    let condition = arguments.limited(&fails);
                    (format!("{rows} WHERE {condition}"), Some(condition))
                }
            }
        }
    };
    Ok(RenderedAudit { name: audit.name.clone(), blocking: audit.blocking, query, row_condition, ranks })
}

/// Beside `@this_model`, the model's own name is its whole table. Alone, it is the audited rows,
/// which may not be in the table yet.
fn custom(expander: &Expander, sql: &str, rows: &str) -> Result<String> {
    let names_this = Cell::new(false);
    mesh_sql::replace_tables(sql, expander.dialect, &|table| {
        names_this.set(names_this.get() || table.schema == AUDITED);
        None
    })?;
    let own_key = expander.model.key();
    expander.finish(sql, &|table| {
        let audited =
            table.schema == AUDITED || (!names_this.get() && expander.model.key_of(table) == own_key);
        audited.then(|| Relation::Query(rows.to_owned()))
    })
}

impl Arguments {
    fn new(expander: &Expander, values: Vec<(String, String)>, rows: &str) -> Result<Arguments> {
        let mut arguments =
            Arguments { values: Vec::new(), engine: expander.context.engine, rows: rows.to_owned() };
        for (name, sql) in values.into_iter().filter(|(_, sql)| !syntax::is_null(sql)) {
            let items = match name.as_str() {
                "columns" | "is_in" | "criteria" | "patterns" => syntax::items(&sql, expander.dialect)?,
                // It stands in a window, and is no expression.
                "partition_clause" => {
                    let clause = syntax::plain(&sql, expander.dialect);
                    let has_keywords = clause.to_lowercase().starts_with("partition by");
                    syntax::items(
                        if has_keywords { &clause["partition by".len()..] } else { &clause },
                        expander.dialect,
                    )?
                }
                _ => vec![sql],
            };
            if items.is_empty() {
                return Err(Error::new(format!("`{name}` is empty")));
            }
            let items = items.iter().map(|item| expander.expression(item)).collect::<Result<_>>()?;
            arguments.values.push((name, items));
        }
        Ok(arguments)
    }
}
