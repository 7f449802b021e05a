//! What goes into a render, and what comes out.

use mesh_sql::{Column, Dialect, Relation, TableName};
use mesh_time::{Millis, Range};
use serde::{Deserialize, Serialize};

use crate::Kind;

#[derive(Clone, Copy)]
pub struct RenderContext<'a> {
    pub engine: Dialect,
    pub range: Range,
    pub execution_time: Millis,
    pub stage: Stage,
    pub environment: &'a str,
    /// The physical table; for virtual statements, the environment's view.
    pub this: &'a TableName,
    pub default_catalog: Option<&'a str>,
    /// The table has rows: dbt's `is_incremental()`.
    pub incremental: bool,
    pub tables: &'a dyn Tables,
}

/// The value of `@runtime_stage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The project is being read, and no engine can be asked.
    Loading,
    Creating,
    Evaluating,
    Auditing,
    Promoting,
    Testing,
    BeforeAll,
    AfterAll,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Stage::Loading => "loading",
            Stage::Creating => "creating",
            Stage::Evaluating => "evaluating",
            Stage::Auditing => "auditing",
            Stage::Promoting => "promoting",
            Stage::Testing => "testing",
            Stage::BeforeAll => "before_all",
            Stage::AfterAll => "after_all",
        }
    }
}

/// The other tables, as a render sees them. All SQL and types are in the engine's dialect.
pub trait Tables {
    /// What stands for a model in SQL. `None` leaves the name as it is written.
    fn resolve(&self, model_key: &str) -> Option<Relation>;
    fn columns(&self, model_key: &str) -> Option<Vec<Column>>;
    /// A round trip to the engine. Each value is text, or null.
    fn query(&self, sql: &str) -> Result<Rows, String>;
}

/// Leaves every table as it is written, and has no engine.
pub struct NoTables;

impl Tables for NoTables {
    fn resolve(&self, _: &str) -> Option<Relation> {
        None
    }

    fn columns(&self, _: &str) -> Option<Vec<Column>> {
        None
    }

    fn query(&self, _: &str) -> Result<Rows, String> {
        Err("no engine can be queried at this stage".into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<serde_json::Value>>,
}

/// A model for one range: macros expanded, tables resolved, all SQL in the engine's dialect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    /// How to write `source`. Never `Custom`.
    pub kind: Kind,
    pub source: Source,
    pub pre: Vec<String>,
    pub post: Vec<String>,
    /// Declared columns, or a seed's.
    pub columns: Option<Vec<Column>>,
    pub partitioned_by: Vec<String>,
    pub clustered_by: Vec<String>,
    /// Plain names, and values as SQL.
    pub physical_properties: Vec<(String, String)>,
    pub virtual_properties: Vec<(String, String)>,
    pub session_properties: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Has no trailing comment or semicolon, so it can be put in parentheses.
    Query(String),
    /// The rows are uploaded.
    Seed,
    /// A self-contained call for the Python host of a worker.
    Python(String),
    /// There are no rows to write, though there may be statements and audits.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RenderedAudit {
    pub name: String,
    pub blocking: bool,
    /// Returns the failing rows.
    pub query: String,
    /// Set when the query is just this `WHERE` on the audited rows, so that many can share one scan.
    pub row_condition: Option<String>,
    /// Columns that `row_condition` reads besides the table's. Each has a name and an expression, and
    /// numbers the audited rows that have the same value of it, from 1.
    #[serde(default)]
    pub ranks: Vec<(String, String)>,
}

/// What an edit means for a model's table and for its descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// No row can differ.
    Metadata,
    /// What descendants read stays the same.
    NonBreaking,
    Breaking,
}
