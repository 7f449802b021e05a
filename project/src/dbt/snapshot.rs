//! Snapshots, as slowly changing dimensions.

use mesh_sql::Dialect;

use super::settings::{Layered, column_name};
use super::template::Template;
use crate::{Error, Result, Scd2, Scd2By};

pub fn history(config: &Layered, dialect: Dialect) -> Result<Scd2> {
    config.need("unique_key", "a snapshot")?;
    let by = match &*config.need("strategy", "a snapshot")? {
        "timestamp" => {
            config.need("updated_at", "the `timestamp` strategy")?;
            Scd2By::Time {
                updated_at: snapshot_column(config, "dbt_updated_at"),
                updated_at_as_valid_from: true,
            }
        }
        "check" if config.need("check_cols", "the `check` strategy")? == "all" => Scd2By::Column {
            columns: None,
            execution_time_as_valid_from: true,
            updated_at: config.text("updated_at").map(|column| column_name(&column, dialect)),
        },
        "check" => Scd2By::Column {
            columns: Some(config.list("check_cols")),
            execution_time_as_valid_from: true,
            updated_at: Some(snapshot_column(config, "dbt_updated_at")),
        },
        other => {
            return Err(Error::new(format!("the snapshot strategy `{other}` is not supported"))
                .hint("use timestamp or check"));
        }
    };
    let invalidate_hard_deletes = match config.text("hard_deletes").as_deref() {
        None => config.flag("invalidate_hard_deletes")?.unwrap_or(false),
        Some("ignore") => false,
        Some("invalidate") => true,
        Some(other) => {
            return Err(Error::new(format!(
                "`hard_deletes` may be ignore or invalidate; `{other}` is not supported"
            )));
        }
    };
    Ok(Scd2 {
        unique_key: config.unique_key(dialect)?,
        valid_from: snapshot_column(config, "dbt_valid_from"),
        valid_to: snapshot_column(config, "dbt_valid_to"),
        time_data_type: if dialect == Dialect::Trino { "TIMESTAMP(6)" } else { "TIMESTAMP" }.to_owned(),
        invalidate_hard_deletes,
        by,
    })
}

/// Adds `dbt_scd_id` and `dbt_updated_at`, unless every column is compared: they would always differ.
pub fn with_columns(query: Template, history: &Scd2, config: &Layered, dialect: Dialect) -> Template {
    if matches!(history.by, Scd2By::Column { columns: None, .. }) {
        return query;
    }
    let updated_at = config
        .text("updated_at")
        .unwrap_or_else(|| format!("cast(current_timestamp as {})", history.time_data_type));
    let text = dialect.text_type().to_lowercase();
    let parts = history
        .unique_key
        .iter()
        .chain([&updated_at])
        .map(|part| format!("coalesce(cast({part} as {text}), '')"));
    let joined = parts.collect::<Vec<_>>().join(" || '|' || ");
    let id = if dialect == Dialect::Trino {
        format!("lower(to_hex(md5(to_utf8({joined}))))")
    } else {
        format!("md5({joined})")
    };
    let [id_column, column] =
        ["dbt_scd_id", "dbt_updated_at"].map(|column| dialect.ident(&snapshot_column(config, column)));
    query.wrapped(
        &format!("select *, {id} as {id_column}, {updated_at} as {column} from (\n"),
        "\n) as snapshot_query",
    )
}

fn snapshot_column(config: &Layered, default: &str) -> String {
    config
        .get("snapshot_meta_column_names")
        .and_then(|names| names[default].as_str())
        .unwrap_or(default)
        .to_lowercase()
}
