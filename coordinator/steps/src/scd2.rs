//! Slowly changing dimensions. A batch replaces the open versions, and never touches closed ones.

use mesh_project::{Kind, Rendered, Scd2, Scd2By};
use mesh_sql::Column;

use crate::change::{Keys, derived};
use crate::time_column::time_literal;
use crate::{Batch, Result, Target, join};

/// The table's columns that the model's query gives.
pub(crate) fn source_columns(target: &Target, rendered: &Rendered) -> Vec<Column> {
    let managed = match &rendered.kind {
        Kind::Scd2(kind) => [target.find(&kind.valid_from), target.find(&kind.valid_to)],
        _ => [None, None],
    };
    target.columns.iter().filter(|column| !managed.contains(&Some(column))).cloned().collect()
}

/// When a version changes, in SQL over `mesh_old` (an open version), `mesh_new` (a source row),
/// `mesh_gone` (the last closed version of its key) and `mesh_history`.
struct Rules {
    has_changed: String,
    changed_at: String,
    /// The start of a version whose key has no open one.
    appeared_at: String,
    /// Which of several source rows for one key counts.
    order: Option<String>,
}

fn rules(target: &Target, kind: &Scd2, data: &[Column], now: &str, time_type: &str) -> Result<Rules> {
    let epoch = time_literal(0, time_type);
    let name = |column: &String| target.column(column, "updated_at_name").map(|column| target.ident(column));
    let time = |alias: &str, name: &str| format!("CAST({alias}.{name} AS {time_type})");
    let latest_first = |name: &String| format!("{name} DESC NULLS LAST");
    Ok(match &kind.by {
        Scd2By::Time { updated_at, updated_at_as_valid_from } => {
            let updated_at = name(updated_at)?;
            let changed_at = time("mesh_new", &updated_at);
            let first = if *updated_at_as_valid_from { &changed_at } else { &epoch };
            Rules {
                has_changed: format!("{changed_at} > {}", time("mesh_old", &updated_at)),
                appeared_at: format!(
                    "CASE WHEN mesh_gone.closed IS NULL THEN {first} \
                     WHEN mesh_gone.closed > {changed_at} THEN mesh_gone.closed ELSE {changed_at} END"
                ),
                changed_at,
                order: Some(latest_first(&updated_at)),
            }
        }
        Scd2By::Column { columns, execution_time_as_valid_from, updated_at } => {
            let updated_at = updated_at.as_ref().map(name).transpose()?;
            let changed_at = updated_at.as_ref().map_or(now.to_owned(), |name| time("mesh_new", name));
            let compared =
                columns.clone().unwrap_or_else(|| data.iter().map(|column| target.ident(column)).collect());
            let differs = |sql: &String| {
                format!(
                    "{} IS DISTINCT FROM {}",
                    target.qualify(sql, "mesh_new"),
                    target.qualify(sql, "mesh_old")
                )
            };
            Rules {
                has_changed: join(&compared, " OR ", differs),
                appeared_at: match execution_time_as_valid_from {
                    true => changed_at.clone(),
                    false => format!("CASE WHEN mesh_history.size = 0 THEN {epoch} ELSE {changed_at} END"),
                },
                changed_at,
                order: updated_at.as_ref().map(latest_first),
            }
        }
    })
}

/// The rows that replace the open versions: each of those, closed or still open, and the new ones.
pub(crate) fn versions(target: &Target, batch: &Batch, kind: &Scd2, source: &str) -> Result<String> {
    let (from, to) =
        (target.column(&kind.valid_from, "valid_from")?, target.column(&kind.valid_to, "valid_to")?);
    let (valid_to, time_type) = (target.ident(to), &to.data_type);
    let data = source_columns(target, batch.rendered);
    let now = time_literal(batch.execution_time / 1000 * 1000, time_type);
    let Rules { has_changed, changed_at, appeared_at, order } = rules(target, kind, &data, &now, time_type)?;
    // A NULL key that matched nothing would open one more version on every run.
    let keys = Keys { null_is_value: true, ..Keys::unique(target, &kind.unique_key)? };

    let stored = |condition: &str| {
        let condition = if batch.reset { "1 = 0" } else { condition };
        format!("FROM {} WHERE {condition}", target.sql())
    };
    let names = join(&data, ", ", |column| target.ident(column));
    let latest = derived(&keys.one_row_each(target, &names, source, order.as_deref()), "mesh_latest");
    let new = derived(&format!("SELECT *, true AS mesh_found FROM {latest}"), "mesh_new");
    let old = derived(
        &format!("SELECT *, true AS mesh_found {}", stored(&format!("{valid_to} IS NULL"))),
        "mesh_old",
    );
    let same_key = keys.join(target, "mesh_old", "mesh_new");
    let context = match kind.by {
        Scd2By::Time { .. } => {
            let (closed, by) = (stored(&format!("{valid_to} IS NOT NULL")), keys.expressions.join(", "));
            let gone = format!("SELECT {}, max({valid_to}) AS closed {closed} GROUP BY {by}", keys.aliased());
            let on = keys.equal(
                target,
                |index| keys.of(target, index, "mesh_new"),
                |index| format!("mesh_gone.mesh_key_{index}"),
            );
            format!("LEFT JOIN {} ON {on}", derived(&gone, "mesh_gone"))
        }
        Scd2By::Column { .. } => {
            let any = derived(&format!("SELECT 1 AS one {} LIMIT 1", stored("true")), "mesh_any");
            format!("CROSS JOIN {}", derived(&format!("SELECT count(*) AS size FROM {any}"), "mesh_history"))
        }
    };

    let row = |alias: &str, start: &str, end: &str| {
        join(target.columns, ", ", |column| match target.ident(column) {
            name if column == from => format!("{start} AS {name}"),
            name if column == to => format!("{end} AS {name}"),
            name => format!("{alias}.{name}"),
        })
    };
    let never = format!("CAST(NULL AS {time_type})");
    let deleted_at = if kind.invalidate_hard_deletes { &now } else { &never };
    let carried = row(
        "mesh_old",
        &format!("mesh_old.{}", target.ident(from)),
        &format!(
            "CASE WHEN mesh_new.mesh_found IS NULL THEN {deleted_at} WHEN {has_changed} THEN {changed_at} END"
        ),
    );
    let opened = row(
        "mesh_new",
        &format!("CASE WHEN mesh_old.mesh_found THEN {changed_at} ELSE {appeared_at} END"),
        &never,
    );
    Ok(format!(
        "SELECT {carried} FROM {old} LEFT JOIN {new} ON {same_key}\nUNION ALL\n\
         SELECT {opened} FROM {new} LEFT JOIN {old} ON {same_key} {context}\n\
         WHERE mesh_old.mesh_found IS NULL OR {has_changed}"
    ))
}
