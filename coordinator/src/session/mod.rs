//! One project's state and workers, and everything that can be asked of them.

mod audits;
mod check;
mod conclude;
mod draft;
mod explain;
mod hooks;
mod inspect;
mod janitor;
mod location;
mod lost_days;
mod operate;
mod planning;
mod restate;
mod run;
mod signals;
mod table_diff;
mod takeover;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use mesh_project::Config;
use mesh_state::store::{Location, SqlStore, Store};
use mesh_state::{JobOptions, Ledger, State};
use mesh_time::Millis;

pub use audits::AuditResult;
pub use conclude::Conclusion;
pub use explain::Explanation;
pub use inspect::fetch;
pub use janitor::Cleanup;
pub use location::forgets_its_tables;
pub use run::RunRequest;
pub use table_diff::{TableDiff, TableDiffRequest};
pub use takeover::{SqlmeshExport, TakeOver};

use self::location::{state_file, state_location};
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
