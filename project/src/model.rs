//! A model: everything needed to plan and render it, with no files at hand.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mesh_sql::{Column, Dialect, TableName};
use mesh_time::{Cron, Unit};
use serde::{Deserialize, Serialize};

use crate::{Kind, OnChange, dbt};

/// Stored in state as JSON, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// The catalog is `None` when it is the default one.
    pub name: TableName,
    pub project: String,
    /// The file, relative to its project's root.
    pub path: String,
    pub kind: Kind,
    pub dialect: Dialect,
    pub gateway: Option<String>,
    /// The catalog that table names leave out, as it was when the model was loaded.
    pub default_catalog: Option<String>,
    /// The catalog of names that have none, when the model's own gateway has another default.
    pub gateway_catalog: Option<String>,

    pub cron: Cron,
    pub unit: Unit,
    /// As written: it may be relative, like `1 month ago`.
    pub start: Option<String>,
    pub end: Option<String>,
    pub allow_partials: bool,
    pub batch_size: Option<u32>,
    pub batch_concurrency: Option<u32>,
    pub lookback: u32,
    pub forward_only: bool,
    pub disable_restatement: bool,
    pub on_destructive_change: OnChange,
    pub on_additive_change: OnChange,
    pub auto_restatement_cron: Option<Cron>,
    pub auto_restatement_intervals: Option<u32>,

    pub reads_itself: bool,
    /// The keys of the tables that its query, statements and audits read, be they models or not.
    pub parents: BTreeSet<String>,
    /// The parents that only its statements and audits read. They give way where they close a cycle.
    pub side_parents: BTreeSet<String>,
    /// The tables whose columns its macros ask for, as `@STAR` does.
    pub inspected: BTreeSet<String>,

    /// Declared columns, with types in the model's dialect.
    pub columns: Option<Vec<Column>>,
    pub column_descriptions: BTreeMap<String, String>,
    pub description: Option<String>,
    pub owner: Option<String>,
    pub stamp: Option<String>,
    pub tags: Vec<String>,
    /// Each grain is a list of columns that identifies a row.
    pub grains: Vec<Vec<String>>,
    pub references: Vec<String>,

    /// SQL expressions. The time column is not added here.
    pub partitioned_by: Vec<String>,
    pub clustered_by: Vec<String>,
    pub storage_format: Option<String>,
    pub table_format: Option<String>,
    /// Plain names, and values as SQL.
    pub physical_properties: Vec<(String, String)>,
    pub virtual_properties: Vec<(String, String)>,
    pub session_properties: Vec<(String, String)>,
    /// Pins the version in the table's name.
    pub physical_version: Option<String>,

    pub body: Body,
    pub pre_statements: Vec<Template>,
    pub post_statements: Vec<Template>,
    pub virtual_statements: Vec<Template>,
    pub audits: Vec<Audit>,
    pub signals: Vec<Call>,
    pub scope: Scope,

    /// The file as the user wrote it.
    pub text: String,
    /// The query with macros expanded at fixed times, and tables named as written.
    pub sample_query: Option<String>,
}

/// Where a model's rows come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Query(Template),
    /// A function that returns data frames, and runs on a worker.
    Python {
        entry: String,
    },
    /// Seeds, external tables and standalone audits.
    None,
}

/// One SQL statement before its macros are expanded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Template {
    /// SQL with `@` macros, and the line of its file where it starts.
    Sql {
        text: String,
        line: u32,
    },
    /// The inside of a `JINJA_QUERY_BEGIN` or `JINJA_STATEMENT_BEGIN` block.
    Jinja {
        text: String,
        line: u32,
    },
    /// A Python function that returns SQL.
    Python {
        entry: String,
    },
    Dbt(dbt::Template),
}

/// A name with keyword arguments, whose values are SQL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    pub arguments: Vec<(String, String)>,
}

/// One use of an audit by a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub name: String,
    pub arguments: Vec<(String, String)>,
    pub blocking: bool,
    pub dialect: Dialect,
    /// Returns the failing rows. `None` is the built-in audit of this name.
    pub query: Option<Template>,
}

/// The definitions from outside its own file that a model's templates use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub variables: BTreeMap<String, serde_json::Value>,
    /// A blueprint's variables, as SQL.
    pub blueprint: BTreeMap<String, String>,
    /// Whole `{% macro %}` blocks by name.
    pub jinja_macros: BTreeMap<String, String>,
    /// By entry: `@name` for a macro, or `model:`, `signal:` or `materialization:` and a name.
    pub python_names: BTreeMap<String, PythonName>,
    pub python_modules: BTreeMap<String, Arc<PythonModule>>,
    /// The keys of `variables`, `jinja_macros` and `python_names` that cannot change any row.
    pub metadata_only: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PythonName {
    pub module: String,
    /// Of its code and all the project's code that it reaches, without comments.
    pub digest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PythonModule {
    pub path: String,
    pub source: String,
}

impl Template {
    pub fn sql(text: impl Into<String>) -> Self {
        Template::Sql { text: text.into(), line: 1 }
    }
}

impl Model {
    /// A daily model with no query, and the defaults of its kind.
    pub fn new(name: TableName, kind: Kind, dialect: Dialect) -> Self {
        let keeps_history = matches!(kind, Kind::Scd2(_) | Kind::Unmanaged { .. });
        Self {
            name,
            project: String::new(),
            path: String::new(),
            dialect,
            gateway: None,
            default_catalog: None,
            gateway_catalog: None,
            cron: Cron::default(),
            unit: Unit::Day,
            start: None,
            end: None,
            allow_partials: false,
            batch_size: None,
            batch_concurrency: None,
            lookback: 0,
            forward_only: keeps_history || kind == Kind::Partition,
            disable_restatement: keeps_history,
            on_destructive_change: if kind.is_incremental() { OnChange::Error } else { OnChange::Allow },
            on_additive_change: OnChange::Allow,
            auto_restatement_cron: None,
            auto_restatement_intervals: None,
            reads_itself: false,
            parents: BTreeSet::new(),
            side_parents: BTreeSet::new(),
            inspected: BTreeSet::new(),
            columns: None,
            column_descriptions: BTreeMap::new(),
            description: None,
            owner: None,
            stamp: None,
            tags: Vec::new(),
            grains: Vec::new(),
            references: Vec::new(),
            partitioned_by: Vec::new(),
            clustered_by: Vec::new(),
            storage_format: None,
            table_format: None,
            physical_properties: Vec::new(),
            virtual_properties: Vec::new(),
            session_properties: Vec::new(),
            physical_version: None,
            body: Body::None,
            pre_statements: Vec::new(),
            post_statements: Vec::new(),
            virtual_statements: Vec::new(),
            audits: Vec::new(),
            signals: Vec::new(),
            scope: Scope::default(),
            text: String::new(),
            sample_query: None,
            kind,
        }
    }

    /// How environments, state and `parents` name this model.
    pub fn key(&self) -> String {
        self.name.to_string()
    }

    /// The key of a table that this model's SQL names.
    pub fn key_of(&self, table: &TableName) -> String {
        self.qualify(table.clone()).to_string()
    }

    pub(crate) fn qualify(&self, mut table: TableName) -> TableName {
        table.catalog = table.catalog.or_else(|| self.gateway_catalog.clone());
        table.relative_to(self.default_catalog.as_deref())
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn sample_query(&self) -> Option<&str> {
        self.sample_query.as_deref()
    }
}
