//! Typed settings of engine and state connections.
//!
//! A [`Connection`] holds credentials, and only workers and the state store parse one. A
//! [`Warehouse`] is the part of the same settings that a coordinator may know.

mod duckdb;
mod postgres;
mod secret;
mod settings;
mod spark;
mod trino;
mod warehouse;

use std::path::Path;

use mesh_sql::Dialect;
use serde_json::Value;

pub use duckdb::{Attachment, DuckDb, Extension};
pub use postgres::Postgres;
pub use secret::Secret;
pub use spark::Spark;
pub use trino::{Trino, TrinoAuth};
pub use warehouse::Warehouse;

use settings::Settings;

/// A wrong setting. It names the key, and never repeats the value of a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{cause}\n  hint: {hint}")]
pub struct Error {
    /// The key to point at in the config file.
    pub key: String,
    pub cause: String,
    pub hint: String,
}

impl Error {
    fn new(key: &str, cause: impl Into<String>, hint: impl Into<String>) -> Error {
        Error { key: key.to_owned(), cause: cause.into(), hint: hint.into() }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// How to reach an engine or a state database.
#[derive(Clone, Debug, PartialEq)]
pub enum Connection {
    DuckDb(DuckDb),
    Postgres(Postgres),
    Trino(Trino),
    Spark(Spark),
}

impl Connection {
    /// Reads a `connection:` block. Relative paths in it start at `base_dir`.
    pub fn parse(value: &Value, base_dir: &Path) -> Result<Connection> {
        let warehouse = Warehouse::parse(value, base_dir)?;
        let settings = Settings::new(value, base_dir)?;
        let (keys, no_effect) = keys(warehouse.dialect);
        settings.refuse_other_keys(&[warehouse::KEYS, warehouse::NO_EFFECT, keys, no_effect].concat())?;
        Ok(match warehouse.dialect {
            Dialect::DuckDb => Connection::DuckDb(DuckDb::parse(&settings, warehouse)?),
            Dialect::Postgres => Connection::Postgres(Postgres::parse(&settings, warehouse)?),
            Dialect::Trino => Connection::Trino(Trino::parse(&settings, warehouse)?),
            Dialect::Spark => Connection::Spark(Spark::parse(&settings, warehouse)?),
        })
    }

    pub fn warehouse(&self) -> Warehouse {
        match self {
            Connection::DuckDb(settings) => settings.warehouse.clone(),
            Connection::Postgres(settings) => settings.warehouse.clone(),
            Connection::Trino(settings) => settings.warehouse.clone(),
            Connection::Spark(settings) => settings.warehouse.clone(),
        }
    }

    /// Where the connection leads, without credentials.
    pub fn address(&self) -> String {
        match self {
            Connection::DuckDb(settings) => {
                settings.file().map_or(":memory:".to_owned(), |file| file.display().to_string())
            }
            Connection::Postgres(settings) => {
                format!("{}:{}/{}", settings.host, settings.port, settings.database)
            }
            Connection::Trino(settings) => settings.url.origin().ascii_serialization(),
            Connection::Spark(settings) => format!("sc://{}:{}", settings.host, settings.port),
        }
    }

    /// The credentials, so that they can be struck out of what an engine says.
    pub fn secrets(&self) -> Vec<Secret> {
        match self {
            Connection::DuckDb(settings) => settings.credentials(),
            Connection::Postgres(settings) => settings.password.iter().cloned().collect(),
            Connection::Trino(settings) => settings.credentials(),
            Connection::Spark(settings) => settings.credentials(),
        }
    }

    /// The keys of a `connection:` block that are accepted and change nothing.
    pub fn unused_settings(value: &Value) -> Vec<String> {
        let Ok(settings) = Settings::new(value, Path::new("")) else { return Vec::new() };
        let Ok(dialect) = warehouse::dialect(&settings) else { return Vec::new() };
        let no_effect = warehouse::NO_EFFECT.iter().chain(keys(dialect).1);
        no_effect.filter(|key| settings.get(key).is_some()).map(|key| key.to_string()).collect()
    }
}

/// An engine's own keys: those that it reads, and those that have no effect.
fn keys(dialect: Dialect) -> (&'static [&'static str], &'static [&'static str]) {
    match dialect {
        Dialect::DuckDb => (duckdb::KEYS, &[]),
        Dialect::Postgres => (postgres::KEYS, postgres::NO_EFFECT),
        Dialect::Trino => (trino::KEYS, trino::NO_EFFECT),
        Dialect::Spark => (spark::KEYS, spark::NO_EFFECT),
    }
}
