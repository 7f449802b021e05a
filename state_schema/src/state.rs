use std::sync::Arc;

use crate::store::{Changes, Delta, Store};
use crate::{Ledger, Result};

/// A store, and this process's copy of its ledger.
pub struct State {
    store: Arc<dyn Store>,
    ledger: Ledger,
    /// Negative while the copy cannot be trusted.
    revision: i64,
}

impl State {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, ledger: Ledger::default(), revision: -1 }
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// The ledger as of the last `refresh` or `transact`.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// Catches up with other coordinators, and blocks none of them.
    pub async fn refresh(&mut self) -> Result<&Ledger> {
        let delta = self.store.read(self.revision).await?;
        self.revision = -1;
        self.revision = catch_up(&mut self.ledger, delta)?;
        Ok(&self.ledger)
    }

    /// Calls `decide` on the current ledger with all other writers locked out, and commits what it
    /// changed. If it fails, nothing is written. After `Unreachable`, the commit may have happened.
    pub async fn transact<T: Send>(
        &mut self,
        decide: impl FnOnce(&mut Ledger) -> Result<T> + Send,
    ) -> Result<T> {
        let known = std::mem::replace(&mut self.revision, -1);
        let (ledger, mut decide, mut decided) = (&mut self.ledger, Some(decide), None);
        let mut in_transaction = |delta| {
            let result = catch_up(ledger, delta)
                .and_then(|revision| Ok((revision, decide.take().expect("called once")(ledger)?)));
            let changes = Some(ledger.take_changes()).filter(|_| result.is_ok()).unwrap_or_default();
            decided =
                Some(result.map(|(revision, value)| (revision + i64::from(!changes.is_empty()), value)));
            changes as Changes
        };
        self.store.write(known, &mut in_transaction).await?;
        let (revision, value) = decided.expect("the store decides before it returns")?;
        self.revision = revision;
        Ok(value)
    }
}

fn catch_up(ledger: &mut Ledger, delta: Delta) -> Result<i64> {
    if delta.complete {
        *ledger = Ledger::default();
    }
    ledger.now = delta.now;
    ledger.load(&delta.records)?;
    Ok(delta.revision)
}
