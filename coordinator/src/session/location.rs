//! Where a project's state is kept.

use std::path::{Path, PathBuf};

use mesh_connection::Connection;
use mesh_project::Config;
use mesh_sql::Dialect;
use mesh_state::store::Location;

use super::Session;
use crate::{Error, Result};

impl Session {
    /// Where the state is, without credentials.
    pub fn state_address(&self) -> Result<String> {
        Ok(match (state_location(&self.config)?.0, self.config.state_connection()?) {
            (Location::File(file), _) => format!("sqlite {}", file.display()),
            (Location::Memory, _) => "in memory".into(),
            (_, Some(connection)) => format!("postgres {}", connection.address()),
            (_, None) => format!("postgres {}", self.config.connection(self.config.gateway())?.address()),
        })
    }
}

/// The state database, and the embedded database that it belongs to.
pub(super) fn state_location(config: &Config) -> Result<(Location, Option<PathBuf>)> {
    let (named, dialect) = (config.state_connection()?, config.warehouse(config.gateway())?.dialect);
    let beside_engine = named.is_none();
    let connection = match named {
        None if matches!(dialect, Dialect::DuckDb | Dialect::Postgres) => {
            Some(config.connection(config.gateway())?)
        }
        named => named,
    };
    match connection {
        Some(Connection::Postgres(postgres)) => {
            Ok((Location::Postgres(postgres.url().expose().into()), None))
        }
        Some(Connection::DuckDb(duckdb)) => Ok(match duckdb.file() {
            Some(file) => (Location::File(state_file(file)), beside_engine.then(|| file.into())),
            None => (Location::Memory, None),
        }),
        _ => Err(Error::Usage(format!(
            "gateway '{}' needs a `state_connection`: {dialect} cannot hold state\n  hint: add one with `type: postgres`, or with `type: duckdb` and a `database` file for one machine",
            config.gateway()
        ))),
    }
}

/// The engine is a DuckDB with no file.
pub fn forgets_its_tables(config: &Config) -> bool {
    let Ok(Connection::DuckDb(duckdb)) = config.connection(config.gateway()) else { return false };
    duckdb.catalogs.iter().all(|catalog| {
        catalog.kind == "duckdb" && catalog.file.is_none() && catalog.location.expose().contains(":memory:")
    })
}

pub(super) fn state_file(database: &Path) -> PathBuf {
    database.with_added_extension("mesh.sqlite")
}
