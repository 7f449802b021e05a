//! How a model's rows reach its table.
//!
//! Fields that hold one column are plain, normalized names. Fields that hold SQL are in the model's
//! dialect on a [`Model`](crate::Model), and in the engine's on a [`Rendered`](crate::Rendered).

use serde::{Deserialize, Serialize};

use crate::seed::Seed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A batch replaces the rows of its range.
    TimeRange {
        time_column: String,
        /// The `strftime` pattern of a text or integer time column.
        format: String,
        partition_by_time_column: bool,
    },
    /// A batch is merged into the table.
    UniqueKey {
        /// SQL expressions, most often bare columns.
        unique_key: Vec<String>,
        /// `WHEN MATCHED ...` clauses, over the aliases `source` and `target`.
        when_matched: Option<String>,
        /// A further condition of the merge, over the same aliases.
        merge_filter: Option<String>,
    },
    /// A batch replaces the partitions that it has rows for.
    Partition,
    /// A batch is appended, or with `insert_overwrite` replaces the partitions that it has rows for.
    Unmanaged {
        insert_overwrite: bool,
    },
    /// A batch closes the versions of rows that changed, and opens new ones.
    Scd2(Scd2),
    /// A batch replaces every row.
    Full,
    View {
        materialized: bool,
    },
    /// The rows of a CSV file.
    Seed(Seed),
    /// No table: the query is spliced into its children.
    Embedded,
    /// A table that something else writes.
    External,
    /// A standalone audit: no table, only a check on a schedule.
    Audit,
    /// A Python class decides how to write. It renders as one of the other kinds.
    Custom {
        materialization: String,
        properties: Vec<(String, String)>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scd2 {
    /// SQL expressions, most often bare columns.
    pub unique_key: Vec<String>,
    pub valid_from: String,
    pub valid_to: String,
    /// The SQL type of `valid_from` and `valid_to`.
    pub time_data_type: String,
    pub invalidate_hard_deletes: bool,
    pub by: Scd2By,
}

/// How a slowly changing dimension tells that a row has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scd2By {
    Time {
        updated_at: String,
        updated_at_as_valid_from: bool,
    },
    Column {
        /// SQL expressions to compare; `None` is `*`.
        columns: Option<Vec<String>>,
        execution_time_as_valid_from: bool,
        /// The column that dates a change, in place of the execution time.
        updated_at: Option<String>,
    },
}

/// What to do when a forward-only change alters a table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    Error,
    Warn,
    Allow,
    /// Leave the table's columns as they are.
    Ignore,
}

impl Kind {
    /// The name as written after `kind`.
    pub fn name(&self) -> &'static str {
        match self {
            Kind::TimeRange { .. } => "INCREMENTAL_BY_TIME_RANGE",
            Kind::UniqueKey { .. } => "INCREMENTAL_BY_UNIQUE_KEY",
            Kind::Partition => "INCREMENTAL_BY_PARTITION",
            Kind::Unmanaged { .. } => "INCREMENTAL_UNMANAGED",
            Kind::Scd2(Scd2 { by: Scd2By::Time { .. }, .. }) => "SCD_TYPE_2_BY_TIME",
            Kind::Scd2(_) => "SCD_TYPE_2_BY_COLUMN",
            Kind::Full => "FULL",
            Kind::View { .. } => "VIEW",
            Kind::Seed(_) => "SEED",
            Kind::Embedded => "EMBEDDED",
            Kind::External => "EXTERNAL",
            Kind::Audit => "AUDIT",
            Kind::Custom { .. } => "CUSTOM",
        }
    }

    /// Whether the model gets a physical table or view of its own.
    pub fn has_table(&self) -> bool {
        !matches!(self, Kind::Embedded | Kind::External | Kind::Audit)
    }

    /// Whether a batch builds on the rows that earlier batches left.
    pub fn is_incremental(&self) -> bool {
        matches!(
            self,
            Kind::TimeRange { .. }
                | Kind::UniqueKey { .. }
                | Kind::Partition
                | Kind::Unmanaged { .. }
                | Kind::Scd2(_)
                | Kind::Custom { .. }
        )
    }

    pub fn time_column(&self) -> Option<&str> {
        match self {
            Kind::TimeRange { time_column, .. } => Some(time_column),
            _ => None,
        }
    }
}
