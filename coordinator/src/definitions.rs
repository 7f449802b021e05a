//! Models and seeds as state stores them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mesh_project::{Model, seed};
use mesh_proto::retry;
use mesh_state::store::Store;
use rayon::prelude::*;

use crate::{Error, Result};

/// The key of a model's definition: its data hash, then its metadata hash.
pub fn key_of(model: &Model) -> String {
    format!("{}-{}", model.data_hash(), model.metadata_hash())
}

/// The part of a key that changes only when rows could.
pub fn data_part(key: &str) -> &str {
    key.split('-').next().unwrap_or(key)
}

/// Seeds are stored in pieces under their definition's key, so that no statement or row grows with the file.
pub fn key_of_piece(key: &str, piece: usize) -> String {
    format!("{key}/{piece}")
}

/// Reads definitions from state when they are first needed. A key's content never changes.
pub struct Definitions {
    store: Arc<dyn Store>,
    patience: Duration,
    known: Mutex<HashMap<String, Arc<Model>>>,
}

impl Definitions {
    pub fn new(store: Arc<dyn Store>, patience: Duration) -> Self {
        Self { store, patience, known: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Model>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn insert(&self, key: String, model: Arc<Model>) {
        self.lock().insert(key, model);
    }

    pub fn cached(&self, key: &str) -> Option<Arc<Model>> {
        self.lock().get(key).cloned()
    }

    pub async fn get(&self, key: &str) -> Result<Arc<Model>> {
        self.load([key]).await?;
        self.cached(key).ok_or_else(|| Error::Failed(format!("the definition {key} is missing from state")))
    }

    /// Reads those of `keys` that are not known yet, in one go.
    pub async fn load<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let missing: BTreeSet<&str> =
            keys.into_iter().filter(|key| !self.lock().contains_key(*key)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let documents = self.documents(&missing.into_iter().map(String::from).collect::<Vec<_>>()).await?;
        let parse = |(key, body): (String, String)| match serde_json::from_str(&body) {
            Ok(model) => Ok((key, Arc::new(model))),
            Err(error) => Err(Error::Failed(format!(
                "the stored definition {key} cannot be read: {error}\n  hint: upgrade mesh"
            ))),
        };
        let models: Vec<(String, Arc<Model>)> =
            documents.into_par_iter().map(parse).collect::<Result<_>>()?;
        self.lock().extend(models);
        Ok(())
    }

    /// A seed's text, which is read from state as it is asked for. Asking blocks the thread.
    pub fn seed_text(&self, key: &str) -> seed::Pieces<'static> {
        let (own, key) = (Definitions::new(self.store.clone(), self.patience), key.to_owned());
        let runtime = tokio::runtime::Handle::current();
        Box::new(
            (0..)
                .map_while(move |piece| {
                    let found = runtime.block_on(own.documents(&[key_of_piece(&key, piece)]));
                    found.map(|mut found| Some(found.pop()?.1)).map_err(mesh_project::Error::new).transpose()
                })
                .fuse(),
        )
    }

    async fn documents(&self, keys: &[String]) -> Result<Vec<(String, String)>> {
        let unreachable = |error: &mesh_state::Error| matches!(error, mesh_state::Error::Unreachable(_));
        Ok(retry::while_passing(self.patience, unreachable, || self.store.documents(Some(keys))).await?)
    }
}
