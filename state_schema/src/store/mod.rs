//! Where the ledger is kept: Postgres or SQLite, and for simulations, memory.

mod memory;
mod sql;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use mesh_time::Millis;
use serde::{Deserialize, Serialize};

pub use memory::MemoryStore;
pub use sql::{Location, SqlStore};

use crate::{AttemptFilter, AttemptRecord, BatchId, Event, Result};

/// One record of the ledger, as JSON. With no body it is deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub kind: String,
    pub key: String,
    pub body: Option<String>,
}

/// What happened since the revision that a reader knows.
#[derive(Debug, Default)]
pub struct Delta {
    pub revision: i64,
    pub now: Millis,
    /// These are all the records there are: some that the reader knows may be gone.
    pub complete: bool,
    pub records: Vec<Record>,
}

/// All that one transaction writes.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub records: Vec<Record>,
    pub attempts: Vec<AttemptRecord>,
    pub events: Vec<Event>,
    pub documents: Vec<(String, Arc<str>)>,
    pub pruning: Option<Pruning>,
}

/// History and documents that are no longer kept.
#[derive(Clone, Debug, Default)]
pub struct Pruning {
    /// Each key, and every key that extends it after a `/`.
    pub documents: BTreeSet<String>,
    pub before: Millis,
    pub before_batch: BatchId,
    pub open_batches: BTreeSet<BatchId>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
            && self.attempts.is_empty()
            && self.events.is_empty()
            && self.documents.is_empty()
            && self.pruning.is_none()
    }
}

pub type Decide<'a> = dyn FnMut(Delta) -> Changes + Send + 'a;

#[async_trait]
pub trait Store: Send + Sync {
    /// Reads what changed after `known`, and takes no lock. A negative `known` reads everything.
    async fn read(&self, known: i64) -> Result<Delta>;

    /// Locks out all other writers, and writes what `decide` makes of the delta as the next revision.
    async fn write(&self, known: i64, decide: &mut Decide<'_>) -> Result<()>;

    /// Writes the next revision only if `known` is still the last one, and then gives the time.
    async fn write_unless_changed(&self, known: i64, changes: Changes) -> Result<Option<Millis>> {
        lock_and_compare(self, known, changes).await
    }

    /// The documents with these keys, or all of them.
    async fn documents(&self, keys: Option<&[String]>) -> Result<Vec<(String, String)>>;

    async fn attempts(&self, filter: &AttemptFilter) -> Result<Vec<AttemptRecord>>;

    /// The newest come first.
    async fn events(&self, limit: usize) -> Result<Vec<Event>>;
}

/// [`Store::write_unless_changed`], for a store that has no quicker way.
async fn lock_and_compare(
    store: &(impl Store + ?Sized),
    known: i64,
    changes: Changes,
) -> Result<Option<Millis>> {
    let (mut changes, mut now) = (Some(changes), None);
    let mut unless_changed = |delta: Delta| {
        now = (delta.revision == known).then_some(delta.now);
        now.and(changes.take()).unwrap_or_default()
    };
    store.write(known, &mut unless_changed).await.map(|()| now)
}
