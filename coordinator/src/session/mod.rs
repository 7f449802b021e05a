//! One project's state and workers, and everything that can be asked of them.

mod audits;
mod check;
mod conclude;
mod draft;
mod explain;
mod hooks;
mod inspect;
mod janitor;
mod lost_days;
mod operate;
mod planning;
mod restate;
mod run;
mod table_diff;
mod takeover;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use mesh_connection::Connection;
use mesh_project::Config;
use mesh_sql::Dialect;
use mesh_state::store::{Location, SqlStore, Store};
use mesh_state::{JobOptions, Ledger, State};
use mesh_time::Millis;

pub use audits::AuditResult;
pub use conclude::Conclusion;
pub use explain::Explanation;
pub use inspect::fetch;
pub use janitor::Cleanup;
pub use run::RunRequest;
pub use table_diff::{TableDiff, TableDiffRequest};
pub use takeover::{SqlmeshExport, TakeOver};

use crate::definitions::Definitions;
use crate::dispatch::{Dispatcher, Event, Mission, Observer, Settings, Stop, Summary, Workers};
use crate::scripts::SqlScripts;
use crate::{Error, Result};

pub struct Session {
    pub config: Arc<Config>,
    /// Who is at work, as state records it.
    pub by: String,
    dispatcher: Dispatcher,
    scripts: Arc<SqlScripts>,
    /// The embedded database that the state describes.
    database: Option<PathBuf>,
}

impl Session {
    /// Connects to nothing until it is used.
    pub fn open(
        config: Arc<Config>,
        workers: Arc<Workers>,
        settings: Settings,
        observer: Observer,
        stop: Stop,
    ) -> Result<Session> {
        let (location, database) = state_location(&config)?;
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let user = ["MESH_USER", "USER", "USERNAME"]
            .iter()
            .find_map(|name| std::env::var(name).ok())
            .unwrap_or("mesh".into());
        let mut settings = Settings { seed: fastrand::u64(..), host, pid: std::process::id(), ..settings };
        settings.default_gateway = config.gateway().into();
        if !matches!(location, Location::Memory) && workers.names().is_empty() && forgets_its_tables(&config)
        {
            let cause = "an in-memory DuckDB loses its tables when mesh exits, and the state would not know";
            return Err(Error::Usage(format!(
                "{cause}\n  hint: give it a `database` file, or remove `state_connection`"
            )));
        }
        if !matches!(location, Location::Postgres(_)) {
            settings.has_ended = process_has_ended;
        }
        let store: Arc<dyn Store> = Arc::new(SqlStore::new(location));
        let definitions = Definitions::new(store.clone(), settings.patience);
        let scripts = Arc::new(SqlScripts::new(config.clone(), workers.clone(), definitions));
        let (by, database) =
            (format!("{user}@{}", settings.host), database.filter(|_| workers.names().is_empty()));
        let dispatcher = Dispatcher {
            state: State::new(store),
            workers,
            scripts: scripts.clone(),
            settings,
            observer,
            stop,
        };
        Ok(Session { config, by, dispatcher, scripts, database })
    }

    pub fn state(&mut self) -> &mut State {
        &mut self.dispatcher.state
    }

    pub fn store(&self) -> Arc<dyn Store> {
        self.dispatcher.state.store().clone()
    }

    /// The ledger as of the last [`Session::refresh`] or operation.
    pub fn ledger(&self) -> &Ledger {
        self.dispatcher.state.ledger()
    }

    pub async fn refresh(&mut self) -> Result<&Ledger> {
        let ledger = self.dispatcher.state.refresh().await?;
        match &self.database {
            Some(file) if !file.exists() && ledger.shapes.values().next().is_some() => {
                Err(Error::Failed(format!(
                    "{} is missing, but the state beside it says that it holds tables\n  hint: put it back, or delete {} to start again",
                    file.display(),
                    state_file(file).display()
                )))
            }
            _ => Ok(ledger),
        }
    }

    pub fn workers(&self) -> &Arc<Workers> {
        &self.dispatcher.workers
    }

    pub fn stop(&self) -> &Stop {
        &self.dispatcher.stop
    }

    /// The deployed model that a user means, in any letter case.
    pub fn model_name(&self, name: &str) -> Result<String> {
        let known = || self.ledger().tables.values().map(|table| table.model.as_str());
        let found = known()
            .find(|model| *model == name)
            .or_else(|| known().find(|model| model.eq_ignore_ascii_case(name)));
        let unknown = || {
            mesh_project::Error::new(format!("no model '{name}' is deployed"))
                .hint("`mesh status` lists them")
                .suggest(name, known())
        };
        Ok(found.ok_or_else(unknown)?.into())
    }

    /// The default gateway's `concurrent_tasks`.
    pub fn slots(&self) -> usize {
        self.config.warehouse(self.config.gateway()).map_or(1, |warehouse| warehouse.concurrent_tasks)
    }

    /// Where the state is, without credentials.
    pub fn state_address(&self) -> Result<String> {
        Ok(match (state_location(&self.config)?.0, self.config.state_connection()?) {
            (Location::File(file), _) => format!("sqlite {}", file.display()),
            (Location::Memory, _) => "in memory".into(),
            (_, Some(connection)) => format!("postgres {}", connection.address()),
            (_, None) => format!("postgres {}", self.config.connection(self.config.gateway())?.address()),
        })
    }

    pub fn job_options(&self, description: impl Into<String>, execution_time: Millis) -> JobOptions {
        JobOptions {
            execution_time,
            by: self.by.clone(),
            description: description.into(),
            ..JobOptions::default()
        }
    }

    async fn work(&mut self, mission: Mission) -> Result<Summary> {
        let named: BTreeSet<_> =
            self.ledger().tables.values().filter_map(|table| table.gateway.clone()).collect();
        for gateway in named.into_iter().map(Some).chain([None]) {
            let warehouse = self.config.warehouse(gateway.as_deref().unwrap_or(self.config.gateway()));
            // A gateway that this config lacks fails only the batches that need it.
            self.dispatcher
                .settings
                .slots
                .insert(gateway, warehouse.map_or(1, |warehouse| warehouse.concurrent_tasks));
        }
        self.dispatcher.work(mission).await
    }

    pub fn warn(&self, text: &str) {
        (self.dispatcher.observer)(Event::Warning(text));
    }
}

/// The state database, and the embedded database that it belongs to.
fn state_location(config: &Config) -> Result<(Location, Option<PathBuf>)> {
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

fn state_file(database: &std::path::Path) -> PathBuf {
    database.with_added_extension("mesh.sqlite")
}

/// With state in a file, all coordinators are on this machine, and a dead one need not be waited for.
fn process_has_ended(coordinator: &mesh_state::Coordinator) -> bool {
    // SAFETY: signal 0 is not sent. It only asks whether the process exists.
    let gone = cfg!(unix) && unsafe { libc::kill(coordinator.pid as libc::pid_t, 0) } != 0;
    gone && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

/// A setting such as `in 1 week`, as a length of time.
pub(crate) fn parse_ttl(text: &str) -> Result<Millis> {
    Ok(mesh_time::parse_time(text, 0)?.abs())
}
