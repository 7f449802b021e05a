//! Checks that the columns which a model's properties name are among those that it has.

use mesh_sql::TokenKind;

use super::Properties;
use crate::{Error, Kind, Model, Result, Scd2By, syntax};

/// `written` tells on which line each property stands.
pub(super) fn check(model: &Model, written: &Properties) -> Result<()> {
    let named = named_columns(model);
    let known = if named.is_empty() { None } else { own_columns(model) };
    let Some(mut known) = known else { return Ok(()) };
    if let Kind::Scd2(history) = &model.kind {
        known.extend([history.valid_from.clone(), history.valid_to.clone()]);
    }
    let is_known = |name: &str| known.iter().any(|column| column.to_lowercase() == name.to_lowercase());
    let Some((property, user, name)) = named.into_iter().find(|(_, _, name)| !is_known(name)) else {
        return Ok(());
    };
    let error = Error::new(format!("{user} names the column `{name}`, which the model does not have"))
        .hint(format!("its columns are: {}", known.join(", ")))
        .suggest(&name, known.iter().map(String::as_str));
    Err(Error { line: written.line_of(property), ..error })
}

/// `None` where a batch could have other columns than the sample.
fn own_columns(model: &Model) -> Option<Vec<String>> {
    if let Some(columns) = &model.columns {
        return Some(columns.iter().map(|column| column.name.clone()).collect());
    }
    let varies = !model.scope.python_names.is_empty()
        || !model.scope.jinja_macros.is_empty()
        || !model.inspected.is_empty()
        || model.text.to_lowercase().contains("runtime_stage");
    mesh_sql::analyze(model.sample_query().filter(|_| !varies)?, model.dialect).ok()?.names()
}

/// Each bare column, with the property that it is in and the setting that names it.
fn named_columns(model: &Model) -> Vec<(&'static str, String, String)> {
    let bare = |sql: &String| match syntax::significant(sql, model.dialect).ok()?[..] {
        [token] if token.kind == TokenKind::QuotedIdent || !token.is_any(&["null", "true", "false"]) => {
            token.name(model.dialect)
        }
        _ => None,
    };
    let mut named = Vec::new();
    let mut add = |property, user: &str, names: Vec<String>| {
        named.extend(names.into_iter().map(|name| (property, user.to_owned(), name)));
    };
    let all_bare = |list: &[String]| list.iter().filter_map(bare).collect();
    match &model.kind {
        Kind::TimeRange { time_column, .. } => add("kind", "`time_column`", vec![time_column.clone()]),
        Kind::UniqueKey { unique_key, .. } => add("kind", "`unique_key`", all_bare(unique_key)),
        Kind::Scd2(history) => {
            add("kind", "`unique_key`", all_bare(&history.unique_key));
            match &history.by {
                Scd2By::Time { updated_at, .. } => add("kind", "`updated_at_name`", vec![updated_at.clone()]),
                Scd2By::Column { columns, .. } => {
                    add("kind", "`columns`", all_bare(columns.as_deref().unwrap_or_default()))
                }
            }
        }
        _ => {}
    }
    add("partitioned_by", "`partitioned_by`", all_bare(&model.partitioned_by));
    // A table can have more columns than an external model declares, or than a forward-only one still selects.
    let is_whole = model.kind != Kind::External && model.on_destructive_change != crate::OnChange::Ignore;
    for audit in model.audits.iter().filter(|audit| audit.query.is_none() && is_whole) {
        for (_, sql) in audit.arguments.iter().filter(|(name, _)| name.contains("column")) {
            let columns = syntax::items(sql, model.dialect).unwrap_or_default();
            add("audits", &format!("the audit {}", audit.name), all_bare(&columns));
        }
    }
    named
}
