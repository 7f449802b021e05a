//! The options that all commands share, and the session that they add up to.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mesh_connection::{Connection, Secret};
use mesh_coordinator::dispatch::{Dns, Fixed, Observer, Settings, Stop, Workers};
use mesh_coordinator::{Error, Result, Session};
use mesh_project::Config;
use mesh_proto::{ClientOptions, ClientTls, WorkerApi};
use tokio::signal::unix::{SignalKind, signal};

/// Gateways limit the embedded worker, so its own capacity never does.
const EMBEDDED_CAPACITY: usize = 1_024;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Context {
    /// The project's folder; repeat it for several projects
    #[arg(
        short,
        long = "paths",
        visible_alias = "path",
        global = true,
        value_name = "DIR",
        env = "MESH_PROJECT"
    )]
    pub paths: Vec<PathBuf>,
    /// The gateway to use instead of the config's default
    #[arg(long, global = true, env = "MESH_GATEWAY")]
    pub gateway: Option<String>,
    /// Workers to dial; a name with many addresses means all of them. With none, one runs in this process
    #[arg(long, global = true, env = "MESH_WORKERS", value_delimiter = ',', value_name = "HOST:PORT,...")]
    pub workers: Vec<String>,
    /// How long a silent coordinator's leases hold, and a silent worker is waited for
    #[arg(long, global = true, env = "MESH_LEASE_TTL", default_value = "30s", value_parser = duration, value_name = "TIME")]
    lease_ttl: Duration,
    /// How long one batch may run
    #[arg(long, global = true, env = "MESH_BATCH_TIMEOUT", default_value = "12h", value_parser = duration, value_name = "TIME")]
    batch_timeout: Duration,
    /// Batches on DuckDB and Postgres that take less than this together share a transaction; with 0, none do
    #[arg(long, global = true, env = "MESH_CONVOY_TIME", default_value = "100ms", value_parser = duration_or_zero, value_name = "TIME")]
    convoy_time: Duration,
    /// How long workers, an engine or the state database that have answered before may stay away
    #[arg(long, global = true, env = "MESH_PATIENCE", default_value = "10m", value_parser = duration, value_name = "TIME")]
    patience: Duration,
    /// Use TLS between coordinators and workers, trusting the system's authorities
    #[arg(long, global = true, env = "MESH_TLS", value_parser = clap::builder::BoolishValueParser::new())]
    pub tls: bool,
    /// Use TLS, and trust this authority; a worker then requires client certificates from it
    #[arg(long, global = true, env = "MESH_TLS_CA", value_name = "PEM")]
    pub tls_ca: Option<PathBuf>,
    /// This process's certificate
    #[arg(long, global = true, env = "MESH_TLS_CERT", value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, global = true, env = "MESH_TLS_KEY", value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The name in the workers' certificate, where it is not the one that is dialled
    #[arg(long, global = true, env = "MESH_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// How progress and errors are written to stderr
    #[arg(long, global = true, env = "MESH_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[arg(skip)]
    embedded: Arc<std::sync::OnceLock<Arc<mesh_worker::Worker>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Context {
    pub fn config(&self) -> Result<Config> {
        let here = [PathBuf::from(".")];
        Ok(Config::load(if self.paths.is_empty() { &here } else { &self.paths }, self.gateway.as_deref())?)
    }

    /// The token comes only from the environment, since arguments show in process lists.
    pub fn token(&self) -> Option<Secret> {
        std::env::var("MESH_TOKEN")
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty())
            .map(Secret::new)
    }

    /// A session that shows its progress, and that Ctrl-C and SIGTERM stop.
    pub fn session(&self) -> Result<Session> {
        Ok(self.session_in(None)?.0)
    }

    /// The same, with the environment that the user named or else the default one.
    pub fn session_in(&self, environment: Option<&str>) -> Result<(Session, String)> {
        let config = self.config()?;
        let environment = environment_name(environment.unwrap_or(&config.default_target_environment))?;
        let (config, stop) = (Arc::new(config.for_environment(&environment)?), Stop::default());
        stop_on_signals(&stop, self.workers.iter().any(|name| !name.trim().is_empty()));
        let session = self.open(
            config.clone(),
            self.dial(&config, &self.workers)?,
            crate::progress::observer(self.log_format),
            stop,
        )?;
        Ok((session, environment))
    }

    pub fn open(
        &self,
        config: Arc<Config>,
        workers: Arc<Workers>,
        observer: Observer,
        stop: Stop,
    ) -> Result<Session> {
        let Context { lease_ttl, patience, batch_timeout, convoy_time, .. } = *self;
        Session::open(
            config,
            workers,
            Settings { lease_ttl, patience, batch_timeout, convoy_time, ..Settings::default() },
            observer,
            stop,
        )
    }

    /// Closes the embedded worker's engines, so that DuckDB's file holds all that was written.
    pub async fn close(&self) {
        if let Some(worker) = self.embedded.get() {
            worker.drain(Duration::ZERO).await;
        }
    }

    /// The same options, with an embedded worker of its own.
    pub fn detached(&self) -> Context {
        Context { embedded: Arc::default(), ..self.clone() }
    }

    /// The workers, for a command that queries the engine and needs no session.
    pub async fn workers_alone(&self, config: &Arc<Config>) -> Result<Arc<Workers>> {
        if let Ok(Connection::DuckDb(duckdb)) = config.connection(config.gateway())
            && duckdb.file().is_some_and(|file| !file.exists())
        {
            // Opening it would create it, and hide from state that it had gone missing.
            self.session()?.refresh().await?;
        }
        self.dial(config, &self.workers)
    }

    /// These workers, or with none, one in this process.
    pub fn dial(&self, config: &Arc<Config>, names: &[String]) -> Result<Arc<Workers>> {
        let names: Vec<String> =
            names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect();
        if names.is_empty() {
            let worker: Arc<dyn WorkerApi> =
                self.embedded.get_or_init(|| Arc::new(worker(config.clone(), EMBEDDED_CAPACITY))).clone();
            return Ok(Workers::new(Fixed([("embedded".into(), worker)].into()), self.patience));
        }
        if let Some(name) = names.iter().find(|name| {
            name.contains('/') || name.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err())
        }) {
            return Err(Error::Usage(format!(
                "'{name}' is not a worker's address\n  hint: write HOST:PORT, such as 10.0.3.7:7070"
            )));
        }
        let tls = (self.tls || self.tls_ca.is_some() || self.tls_cert.is_some()).then(|| ClientTls {
            ca: self.tls_ca.clone(),
            cert: self.tls_cert.clone(),
            key: self.tls_key.clone(),
            server_name: self.tls_server_name.clone(),
        });
        let options = ClientOptions { token: self.token(), tls, patience: self.lease_ttl };
        Ok(Workers::new(Dns { names, options }, self.patience))
    }
}

/// A worker on the config's gateways. Engines are opened when they are first used.
pub fn worker(config: Arc<Config>, capacity: usize) -> mesh_worker::Worker {
    mesh_worker::Worker::new(
        move |gateway| config.connection(gateway).map_err(|error| error.to_string()),
        capacity,
    )
}

/// Ctrl-C stops statements at the engine. SIGTERM, as from an eviction, leaves those on other
/// machines running for a successor. A second signal, or one with nothing running, exits.
fn stop_on_signals(stop: &Stop, has_workers: bool) {
    let (Ok(mut interrupt), Ok(mut terminate)) =
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    else {
        return;
    };
    let stop = stop.clone();
    tokio::spawn(async move {
        loop {
            let evicted = tokio::select! { _ = interrupt.recv() => false, _ = terminate.recv() => true };
            if stop.working.is_empty() || stop.now.is_cancelled() || stop.hand_over.is_cancelled() {
                std::process::exit(130);
            }
            if evicted && has_workers {
                stop.hand_over.cancel();
                continue;
            }
            tracing::warn!("stopping the running statements; interrupt again to leave them to the next run");
            stop.now.cancel();
        }
    });
}

/// Lower case, with `_` for anything that cannot stand in a schema's name, as in SQLMesh.
pub fn environment_name(name: &str) -> Result<String> {
    match name.trim().to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_") {
        name if name.is_empty() || name.len() > 40 => {
            Err(Error::Usage("an environment's name has 1 to 40 characters".into()))
        }
        name => Ok(name),
    }
}

pub fn duration(text: &str) -> Result<Duration, mesh_time::Error> {
    mesh_time::parse_duration(text).map(|millis| Duration::from_millis(millis as u64))
}

/// Zero needs no unit.
fn duration_or_zero(text: &str) -> Result<Duration, mesh_time::Error> {
    if matches!(text.trim(), "0" | "0ms" | "0s" | "0m" | "0h") { Ok(Duration::ZERO) } else { duration(text) }
}
