//! The engines of a worker. Each is opened when a call first names its gateway.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use mesh_connection::{Connection, Secret, Warehouse};
use mesh_proto::rows::{TextRows, collect_text};
use mesh_proto::{Batches, CallError, Failure};
use tokio::sync::Mutex;

use crate::engine::{self, Engine};

pub(crate) type Connect = Box<dyn Fn(&str) -> Result<Connection, String> + Send + Sync>;

pub(crate) struct Gateways {
    connect: Connect,
    open: Mutex<HashMap<String, Arc<Gateway>>>,
}

pub(crate) struct Gateway {
    pub engine: Arc<dyn Engine>,
    pub warehouse: Warehouse,
    /// The marker tables that are known to exist.
    pub marker_tables: Mutex<HashSet<String>>,
    connection: Connection,
    secrets: Vec<Secret>,
}

impl Gateways {
    pub fn new(connect: Connect) -> Gateways {
        Gateways { connect, open: Mutex::default() }
    }

    pub async fn get(&self, name: &str) -> Result<Arc<Gateway>, CallError> {
        let mut open = self.open.lock().await;
        if let Some(gateway) = open.get(name) {
            return Ok(gateway.clone());
        }
        let connection = (self.connect)(name).map_err(CallError::Refused)?;
        let gateway = match open.values().find(|gateway| same_database(&gateway.connection, &connection)) {
            Some(gateway) => gateway.clone(),
            None => {
                let secrets = connection.secrets();
                let engine =
                    engine::open(connection.clone()).await.map_err(|failure| redact(&secrets, failure))?;
                let warehouse = connection.warehouse();
                Arc::new(Gateway { engine, warehouse, marker_tables: Mutex::default(), connection, secrets })
            }
        };
        Ok(open.entry(name.to_owned()).or_insert(gateway).clone())
    }

    /// The names of the open engines, without waiting for one that is being opened.
    pub fn engine_names(&self) -> String {
        let Ok(open) = self.open.try_lock() else { return String::new() };
        let mut names: Vec<&str> = open.values().map(|gateway| gateway.warehouse.dialect.name()).collect();
        names.sort_unstable();
        names.dedup();
        names.join(", ")
    }

    pub async fn close(&self) {
        self.open.lock().await.clear();
    }
}

/// A DuckDB file's lock does not keep out its own process, so gateways on one file must share it.
fn same_database(a: &Connection, b: &Connection) -> bool {
    matches!((a, b), (Connection::DuckDb(a), Connection::DuckDb(b)) if a.file().is_some() && a.catalogs == b.catalogs)
}

fn redact(secrets: &[Secret], failure: Failure) -> Failure {
    // Striking out a short password, such as `postgres`, would garble messages and so give it away.
    let long = secrets.iter().filter(|secret| secret.expose().len() > 8);
    Failure { message: long.fold(failure.message.clone(), |text, secret| secret.redact(&text)), ..failure }
}

impl Gateway {
    /// Every failure passes through here before it leaves the worker.
    pub fn redact(&self, failure: Failure) -> Failure {
        redact(&self.secrets, failure)
    }

    pub async fn fetch(self: Arc<Self>, sql: &str) -> Result<Batches, CallError> {
        let batches = self.engine.fetch(sql).await.map_err(|failure| self.redact(failure))?;
        let redact = move |error| match error {
            CallError::Engine(failure) => self.redact(failure).into(),
            other => other,
        };
        Ok(batches.map_err(redact).boxed())
    }

    pub async fn fetch_text(self: &Arc<Self>, sql: &str) -> Result<TextRows, CallError> {
        collect_text(self.clone().fetch(sql).await?).await
    }
}
