use std::sync::Arc;

use mesh_time::Millis;
use tokio::time::Instant;

use crate::store::{Changes, Delta, Store};
use crate::{Ledger, Result};

/// A store, and this process's copy of its ledger.
pub struct State {
    store: Arc<dyn Store>,
    ledger: Ledger,
    /// Negative while the copy cannot be trusted.
    revision: i64,
    /// How many transactions in a row have found no other writer's changes.
    alone_for: u32,
    /// When the database last told its time, and that time.
    clock: (Instant, Millis),
}

/// After this many, the next transaction is tried without first taking the lock.
const ALONE: u32 = 16;

impl State {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, ledger: Ledger::default(), revision: -1, alone_for: 0, clock: (Instant::now(), 0) }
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
        let mut alone = false;
        let mut in_transaction = |delta: Delta| {
            alone = delta.revision == known;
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
        self.alone_for = if alone { self.alone_for.saturating_add(1) } else { 0 };
        self.clock = (Instant::now(), self.ledger.now);
        Ok(value)
    }

    /// The same, in one round trip while no one else writes. `decide` may be called twice, and
    /// only its last result counts.
    pub async fn transact_quickly<T: Send>(
        &mut self,
        mut decide: impl FnMut(&mut Ledger) -> Result<T> + Send,
    ) -> Result<T> {
        let since = self.clock.0.elapsed().as_millis() as Millis;
        if self.alone_for >= ALONE && self.revision >= 0 && since < 50 {
            let known = std::mem::replace(&mut self.revision, -1);
            self.ledger.now = self.clock.1 + since;
            let (result, changes) = (decide(&mut self.ledger), self.ledger.take_changes());
            if result.is_ok() && changes.is_empty() {
                self.revision = known;
            } else if result.is_ok()
                && let Some(now) = self.store.write_unless_changed(known, changes).await?
            {
                (self.revision, self.clock) = (known + 1, (Instant::now(), now));
                return result;
            }
        }
        self.transact(decide).await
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
