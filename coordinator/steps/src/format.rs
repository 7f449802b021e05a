//! Where a table is stored, and so how a change to it can be committed.

use mesh_connection::Warehouse;
use mesh_project::{Kind, Model};
use mesh_sql::{Column, Dialect, TableName};

use crate::columns::base_type;
use crate::{Result, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// DuckDB's and Postgres's own tables.
    Native,
    Iceberg,
    Delta,
    /// Files in folders: Trino's Hive connector, and Spark's Parquet tables.
    Files,
}

impl Format {
    /// Gives the connector's name where it is one that tables cannot be written to.
    pub fn of(
        warehouse: &Warehouse,
        model: &Model,
        table: &TableName,
    ) -> std::result::Result<Format, String> {
        let connector = warehouse.connector_of(table);
        let named = |name: &String| match name.to_lowercase().as_str() {
            "iceberg" => Some(Format::Iceberg),
            "delta" | "delta_lake" | "delta-lake" => Some(Format::Delta),
            "hive" | "parquet" | "orc" => Some(Format::Files),
            _ => None,
        };
        let chosen = model.table_format.as_ref().or(warehouse.table_format.as_ref());
        match warehouse.dialect {
            Dialect::DuckDb | Dialect::Postgres => Ok(Format::Native),
            // On Trino the catalog decides, whatever the model says.
            Dialect::Trino => {
                let name = connector.or(chosen).cloned().unwrap_or("unknown".to_owned());
                named(&name).ok_or(name)
            }
            Dialect::Spark => match chosen.or(connector) {
                Some(name) => named(name).ok_or(name.clone()),
                None => Ok(model.storage_format.as_ref().and_then(named).unwrap_or(Format::Files)),
            },
        }
    }
}

/// How a change reaches a table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Layout {
    /// Any statements, in one transaction.
    Transaction,
    /// One statement, which is one commit.
    Commit,
    /// Whole partitions of these columns are overwritten.
    Partitions(Vec<Column>),
    /// The table is a view of its latest generation, and each change writes a new one.
    Generations,
}

impl Target<'_> {
    pub(crate) fn format(&self) -> Result<Format> {
        Format::of(self.warehouse, self.model, self.table).map_err(|name| {
            self.error(
                format!("tables cannot be written in its catalog, whose format is {name}"),
                "the supported formats are iceberg, delta and hive; check that the catalog exists, \
                 or name its format in the connection's catalog_type_overrides",
            )
        })
    }

    /// `partitioned_by` is the model's own, without the time column.
    pub(crate) fn layout(&self, partitioned_by: &[String]) -> Result<Layout> {
        match self.format()? {
            Format::Native => return Ok(Layout::Transaction),
            Format::Iceberg | Format::Delta => return Ok(Layout::Commit),
            Format::Files => {}
        }
        let columns = self.partition_columns(partitioned_by)?;
        // An overwrite of a whole table drops it first, so one that fails would leave no rows.
        let is_in_place = !columns.is_empty()
            && matches!(
                self.model.kind,
                Kind::TimeRange { .. } | Kind::Partition | Kind::Unmanaged { insert_overwrite: true }
            );
        Ok(if is_in_place { Layout::Partitions(columns) } else { Layout::Generations })
    }

    /// The model's `partitioned_by` where it has not been rendered. Only bare columns are translated,
    /// which is all that [`Target::layout`] reads.
    pub(crate) fn own_partitions(&self) -> Vec<String> {
        let requote = |sql: &String| {
            TableName::parse(sql, self.model.dialect).map_or(sql.clone(), |name| name.sql(self.dialect()))
        };
        self.model.partitioned_by.iter().map(requote).collect()
    }

    /// The model's own partitions, after its time column unless they already use that.
    pub(crate) fn partitions(&self, partitioned_by: &[String]) -> Result<Vec<String>> {
        let mut partitions = partitioned_by.to_vec();
        if let Kind::TimeRange { time_column, partition_by_time_column: true, .. } = &self.model.kind {
            let column = self.column(time_column, "time_column")?;
            let is_used = partitions.iter().any(|sql| self.mentions(sql, column));
            let (name, is_timestamp) =
                (self.ident(column), base_type(&column.data_type).starts_with("timestamp"));
            match (self.format()?, self.dialect()) {
                _ if is_used => {}
                (Format::Iceberg, Dialect::Spark) if is_timestamp => {
                    partitions.insert(0, format!("days({name})"))
                }
                (Format::Iceberg, _) if is_timestamp => partitions.insert(0, format!("day({name})")),
                (Format::Delta, _) if is_timestamp => {}
                _ => partitions.insert(0, name),
            }
        }
        Ok(partitions)
    }

    /// The partitions of a format that has no transforms.
    pub(crate) fn partition_columns(&self, partitioned_by: &[String]) -> Result<Vec<Column>> {
        let column = |expression: &String| {
            self.bare_column(expression).cloned().ok_or_else(|| {
                let cause = format!("partitioned_by has `{expression}`, which is not one of its columns");
                self.error(
                    cause,
                    "only Iceberg partitions by expressions: select it as a column, and name that",
                )
            })
        };
        self.partitions(partitioned_by)?.iter().map(column).collect()
    }
}
