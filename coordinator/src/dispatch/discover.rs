//! Where workers are found.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use mesh_proto::{CallError, Client, ClientOptions, WorkerApi};

/// Finds workers.
#[async_trait]
pub trait Discover: Send + Sync {
    /// Each worker's address, with the name that led to it.
    async fn addresses(&self) -> Result<Vec<(String, String)>, CallError>;
    fn dial(&self, address: &str, name: &str) -> Result<Arc<dyn WorkerApi>, CallError>;
    /// What was asked for, for other machines to dial too.
    fn names(&self) -> Vec<String>;
}

/// `host:port` entries. A name with many addresses means all of them.
pub struct Dns {
    pub names: Vec<String>,
    pub options: ClientOptions,
}

#[async_trait]
impl Discover for Dns {
    async fn addresses(&self) -> Result<Vec<(String, String)>, CallError> {
        let (mut found, mut problem) = (Vec::new(), String::new());
        for name in &self.names {
            let host = name.rsplit_once(':').map_or(name.as_str(), |(host, _)| host).trim_matches(['[', ']']);
            match tokio::net::lookup_host(name).await {
                Ok(addresses) => {
                    found.extend(addresses.map(|address| (address.to_string(), host.to_string())))
                }
                Err(error) => problem = format!("{name}: {error}"),
            }
        }
        if found.is_empty() { Err(CallError::Unreachable(problem)) } else { Ok(found) }
    }

    fn dial(&self, address: &str, name: &str) -> Result<Arc<dyn WorkerApi>, CallError> {
        Ok(Arc::new(Client::new(address, name, &self.options)?))
    }

    fn names(&self) -> Vec<String> {
        self.names.clone()
    }
}

/// Workers in this process, by name.
pub struct Fixed(pub BTreeMap<String, Arc<dyn WorkerApi>>);

#[async_trait]
impl Discover for Fixed {
    async fn addresses(&self) -> Result<Vec<(String, String)>, CallError> {
        Ok(self.0.keys().map(|name| (name.clone(), name.clone())).collect())
    }

    fn dial(&self, address: &str, _: &str) -> Result<Arc<dyn WorkerApi>, CallError> {
        Ok(self.0[address].clone())
    }

    fn names(&self) -> Vec<String> {
        Vec::new()
    }
}
