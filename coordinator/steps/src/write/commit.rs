//! A change to an Iceberg or Delta table, as one statement. Two would be two commits, with a gap between.

use mesh_proto::Evidence;
use mesh_sql::Dialect;

use crate::change::{Change, Old, derived};
use crate::format::Format;
use crate::merge::merge_statement;
use crate::{Result, Target, join};

pub fn statement(target: &Target, change: &Change, rows: &str) -> Result<String> {
    Ok(match change {
        Change::Append => target.insert(&target.sql(), rows),
        Change::Merge(merge) => merge.statement(target, rows),
        Change::Replace(old) => replace(target, old, rows)?,
    })
}

/// A MERGE whose source is the new rows and some markers. Only markers match, and delete what they
/// match. The join is always on an equality, or engines would compare every row with every other.
fn replace(target: &Target, old: &Old, rows: &str) -> Result<String> {
    let nulls = join(target.columns, ", ", |column| format!("CAST(NULL AS {})", column.data_type));
    let (names, new) = (target.names(), derived(rows, "mesh_new"));
    let (source, on) = match old {
        Old::Matching(keys) => {
            let same = keys.equal(
                target,
                |index| keys.of(target, index, "target"),
                |index| format!("source.mesh_key_{index}"),
            );
            let (aliased, markers) = (keys.aliased(), derived(&keys.distinct(rows), "mesh_keys"));
            let source = format!(
                "SELECT {names}, 0 AS mesh_marker, {aliased} FROM {new}\nUNION ALL\nSELECT {nulls}, 1, mesh_keys.* FROM {markers}"
            );
            (source, format!("source.mesh_marker = 1 AND {same}"))
        }
        _ => {
            let is_old = old.condition(target, "target", rows)?;
            let source = format!("SELECT {names}, 0 AS mesh_marker FROM {new}\nUNION ALL\nSELECT {nulls}, 1");
            (source, format!("{is_old} AND source.mesh_marker = CASE WHEN {is_old} THEN 1 ELSE 2 END"))
        }
    };
    Ok(merge_statement(target, &source, &on, "WHEN MATCHED THEN DELETE", " AND source.mesh_marker = 0"))
}

/// Trino notes each commit's query in Iceberg's snapshots.
pub fn evidence(target: &Target) -> Option<Evidence> {
    let snapshots = target.sibling(&format!("{}$snapshots", target.table.name)).sql(target.dialect());
    let sql = format!("SELECT element_at(summary, 'trino_query_id') FROM {snapshots}");
    (target.dialect() == Dialect::Trino && target.format() == Ok(Format::Iceberg))
        .then_some(Evidence::QueryIds { sql })
}
