//! Tables of files, whose smallest change is to overwrite a partition.
//!
//! An overwrite touches only the partitions that get rows. So rows that share a partition with replaced
//! ones are written again, and partitions that are left with none are dropped afterwards.

use mesh_proto::rows::TextRows;
use mesh_proto::{Statement, Step};
use mesh_sql::{Column, Dialect};
use serde::{Deserialize, Serialize};

use crate::change::{Keys, Old, derived};
use crate::expand::Expansion;
use crate::{Result, Target, join};

/// Trino drops one partition a statement, and forgets a statement that waits too long for its turn.
const DROPS_PER_STEP: usize = 20;

/// `rows` is read more than once.
pub fn replace(target: &Target, columns: &[Column], old: &Old, rows: &str) -> Result<Vec<Step>> {
    if matches!(old, Old::Matching(_)) {
        return Ok(vec![overwrite(target, rows)]);
    }
    let (table, new) = (target.sql(), derived(rows, "mesh_new"));
    let is_old = format!("coalesce({}, false)", old.condition(target, "target", rows)?);
    let keys = Keys {
        expressions: columns.iter().map(|column| target.ident(column)).collect(),
        null_is_value: true,
    };
    let names = keys.expressions.join(", ");
    let (mut written, mut within) =
        (rows.to_owned(), format!(" WHERE {}", old.condition(target, "target", rows)?));
    let is_shared = target.time_column()?.is_some_and(|time| !columns.contains(time));
    if is_shared {
        let touched =
            format!("SELECT {names} FROM {table} AS target{within}\nUNION ALL\nSELECT {names} FROM {new}");
        let is_touched = Old::Matching(keys).condition(target, "mesh_kept", &touched)?;
        let kept = derived(&format!("{} AS target WHERE NOT {is_old}", target.select(&table)), "mesh_kept");
        written = format!("{}\nUNION ALL\n{} WHERE {is_touched}", target.select(&new), target.select(&kept));
        within.clear();
    }
    let all = format!(
        "SELECT {names}, CASE WHEN {is_old} THEN 0 ELSE 1 END AS mesh_stays FROM {table} AS target{within}\n\
         UNION ALL\nSELECT {names}, 1 FROM {new}"
    );
    let text = target.dialect().text_type().to_lowercase();
    let values = join(columns, ", ", |column| format!("CAST({} AS {text})", target.ident(column)));
    let emptied = format!(
        "SELECT {values} FROM {} GROUP BY {names} HAVING max(mesh_stays) = 0",
        derived(&all, "mesh_all")
    );
    let expansion =
        Expansion::DropPartitions(Emptied { dialect: target.dialect(), table, columns: columns.to_vec() });
    Ok(vec![
        // One that broke off may have lost the very rows that a second would keep.
        Step { repeatable: !is_shared, ..overwrite(target, &written) },
        expansion.after(target.step("find emptied", vec![Statement::Query(emptied)])),
    ])
}

pub fn overwrite(target: &Target, rows: &str) -> Step {
    if target.dialect() == Dialect::Spark {
        // As an option of the statement, no session setting can undo it. The default wipes the table.
        let (table, names) = (target.sql(), target.names());
        let sql =
            format!("INSERT OVERWRITE {table} WITH ('partitionOverwriteMode' = 'dynamic') ({names})\n{rows}");
        // Only the setting lets the statement read the table too.
        let session = vec![("spark.sql.sources.partitionOverwriteMode".to_owned(), "dynamic".to_owned())];
        return Step { session, ..target.step("publish", vec![Statement::Execute(sql)]) };
    }
    let catalog = target.warehouse.catalog_of(target.table).unwrap_or_default();
    Step {
        session: vec![(format!("{catalog}.insert_existing_partitions_behavior"), "OVERWRITE".to_owned())],
        ..target.step("publish", vec![Statement::Execute(target.insert(&target.sql(), rows))])
    }
}

#[derive(Serialize, Deserialize)]
pub struct Emptied {
    dialect: Dialect,
    table: String,
    columns: Vec<Column>,
}

impl Emptied {
    /// Each row has the values of one partition.
    pub fn drop_steps(&self, gateway: &str, partitions: &TextRows) -> Vec<Step> {
        let Emptied { dialect, table, columns } = self;
        let each = |row: &Vec<Option<String>>,
                    separator,
                    equals: &dyn Fn(String, &Column, Option<String>) -> String| {
            let literals = row.iter().map(|value| value.as_ref().map(|text| dialect.string(text)));
            join(columns.iter().zip(literals), separator, |(column, value)| {
                equals(dialect.ident(&column.name), column, value)
            })
        };
        let statements = |rows: &[Vec<Option<String>>]| match dialect {
            Dialect::Spark => {
                let equals = |name, _: &Column, value: Option<String>| {
                    format!("{name} = {}", value.as_deref().unwrap_or("NULL"))
                };
                let list = join(rows, ", ", |row| format!("PARTITION ({})", each(row, ", ", &equals)));
                vec![Statement::Execute(format!("ALTER TABLE {table} DROP IF EXISTS {list}"))]
            }
            _ => {
                let equals = |name, column: &Column, value: Option<String>| match value {
                    Some(value) => format!("{name} = CAST({value} AS {})", column.data_type),
                    None => format!("{name} IS NULL"),
                };
                let delete = |row| {
                    Statement::Execute(format!("DELETE FROM {table} WHERE {}", each(row, " AND ", &equals)))
                };
                rows.iter().map(delete).collect()
            }
        };
        partitions
            .chunks(DROPS_PER_STEP)
            .map(|rows| Step::new(gateway, "drop emptied", statements(rows)))
            .collect()
    }
}
