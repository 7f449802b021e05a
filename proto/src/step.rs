use std::collections::BTreeMap;

use mesh_sql::{Column, Dialect, TableName, tokenize};
use serde::{Deserialize, Serialize};

/// Statements that run in order on one session. A step carries all that it needs, so any worker can
/// run it. On Postgres and DuckDB it is one transaction.
///
/// Unknown fields are refused: a worker must not run a step that it understands only in part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub gateway: String,
    /// What it is for, in a word: `create`, `write`, `stage`, `audit`, `publish`, ...
    pub label: String,
    pub statements: Vec<Statement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub session: Vec<(String, String)>,
    /// Whether its batch may start again from the first step after this one has committed.
    pub repeatable: bool,
    /// How to tell afterwards that it committed, when the engine no longer remembers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// What `mesh_steps::expand` makes of this step's rows. Workers do not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expansion: Option<String>,
    /// Shown with each statement in the engine's query log.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Statement {
    Execute(String),
    /// The user's own statement. It may change the session, which is therefore not used again.
    User(String),
    /// Tries each in turn until one works. Only for engines without transactions.
    FirstOf(Vec<String>),
    /// A read whose rows come back in the step's result.
    Query(String),
    /// `sql` gives one row, with each audit's number of failing rows. If a blocking audit has any, the
    /// step rolls back and ends.
    Check {
        sql: String,
        audits: Vec<Audit>,
    },
    /// Inserts rows into `table`, casting their cells, in order, to `columns`. Without transactions a
    /// load is not fenced, so there the table must be private to the attempt.
    Load {
        table: TableName,
        columns: Vec<Column>,
        source: LoadSource,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub name: String,
    pub blocking: bool,
    /// Gives a few of the failing rows. It runs only when there are some.
    pub sample: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadSource {
    /// The rows that are passed to `run`.
    Uploaded,
    /// A self-contained call of a Python model.
    Python(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The worker adds a row to this table, which it creates, in the step's own transaction.
    Marker { table: String },
    /// The step committed if this query's rows hold the engine's id of the step's last write.
    QueryIds { sql: String },
    /// The step committed if this query's rows hold `text`.
    Mentions { sql: String, text: String },
}

impl Step {
    /// A repeatable step.
    pub fn new(gateway: &str, label: &str, statements: Vec<Statement>) -> Step {
        let (gateway, label) = (gateway.to_owned(), label.to_owned());
        Step { gateway, label, statements, repeatable: true, ..Step::default() }
    }

    /// Whether its handle must be durable before it runs.
    pub fn writes(&self) -> bool {
        self.statements.iter().any(Statement::writes)
    }

    /// Whether `run` must be given rows.
    pub fn needs_rows(&self) -> bool {
        let is_upload =
            |statement| matches!(statement, &Statement::Load { source: LoadSource::Uploaded, .. });
        self.statements.iter().any(is_upload)
    }

    /// Whether its rows must go to `mesh_steps::expand`, for the steps that come next.
    pub fn expands(&self) -> bool {
        self.expansion.is_some()
    }

    /// Its statements, for people to read.
    pub fn sql(&self) -> String {
        self.statements.iter().map(Statement::sql).collect::<Vec<_>>().join(";\n")
    }

    pub fn tag(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.tags.insert(key.into(), value.into());
    }
}

impl Statement {
    pub fn writes(&self) -> bool {
        !matches!(self, Statement::Query(_) | Statement::Check { .. })
    }

    fn sql(&self) -> String {
        match self {
            Statement::Execute(sql)
            | Statement::User(sql)
            | Statement::Query(sql)
            | Statement::Check { sql, .. } => sql.clone(),
            Statement::FirstOf(choices) => choices.join("\n-- or else\n"),
            Statement::Load { table, source: LoadSource::Uploaded, .. } => {
                format!("-- load uploaded rows into {table}")
            }
            Statement::Load { table, source: LoadSource::Python(_), .. } => {
                format!("-- load the Python model's rows into {table}")
            }
        }
    }
}

/// Whether a user's statement changes nothing but its session. Steps do not share sessions, so such a
/// statement runs again in each step that needs it.
pub fn only_changes_session(sql: &str, dialect: Dialect) -> bool {
    let tokens = tokenize(sql, dialect).unwrap_or_default();
    let mut words = tokens.iter().filter(|token| !token.is_trivia() && !token.is_any(&["or", "replace"]));
    match (words.next(), words.next()) {
        (Some(first), Some(second)) if first.is("create") => second.is_any(&["temp", "temporary"]),
        (Some(first), _) => first.is_any(&["set", "reset", "use", "declare", "add", "cache"]),
        (None, _) => false,
    }
}
