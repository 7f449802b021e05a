//! The SQL steps that create, write, audit and drop tables. Every function here is pure.
//!
//! A model's kind says what a batch changes (`change.rs`), and the table's format says how that change
//! is committed (`write/`). Neither knows the other, so each kind is written once for all engines.

mod alter;
mod audit;
mod change;
mod columns;
mod comments;
mod convoy;
mod create;
mod deferred;
mod drop;
mod expand;
mod format;
mod hooks;
mod merge;
mod postgres;
mod scd2;
mod target;
mod time_column;
mod views;
mod write;

pub use alter::{alter, check_alter};
pub use audit::audit;
pub use columns::{SchemaChange, empty_rows, schema_change, table_columns};
pub use convoy::Convoy;
pub use create::create;
pub use deferred::{Deferred, audit_together, publish_together, verdicts};
pub use drop::{drop_schema, drop_tables};
pub use expand::expand;
pub use hooks::user_steps;
pub use target::Target;
pub use time_column::{lease_unit, written_range};
pub use views::{ViewChange, move_views};
pub use write::{Audits, Batch, Script, clear, write};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<mesh_project::Error> for Error {
    fn from(error: mesh_project::Error) -> Error {
        Error(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Joins the SQL that `each` gives for the items.
fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, each: impl FnMut(T) -> String) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}
