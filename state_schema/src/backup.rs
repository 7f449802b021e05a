//! The whole state as one document, and restoring it.

use mesh_time::Range;
use serde::{Deserialize, Serialize};

use crate::store::Record;
use crate::{AttemptFilter, AttemptRecord, Class, Error, Event, FORMAT, Ledger, Result, State, TableId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub mesh_state_format: i64,
    pub records: Vec<Record>,
    pub documents: Vec<(String, String)>,
    pub attempts: Vec<AttemptRecord>,
    pub events: Vec<Event>,
}

impl State {
    pub async fn export(&self) -> Result<Backup> {
        let store = self.store();
        let mut records = store.read(-1).await?.records;
        records.sort_by(|a, b| (&a.kind, &a.key).cmp(&(&b.kind, &b.key)));
        let attempts = store
            .attempts(&AttemptFilter { limit: usize::MAX, journals: true, ..Default::default() })
            .await?;
        let (documents, mut events) = (store.documents(None).await?, store.events(usize::MAX).await?);
        events.reverse();
        Ok(Backup { mesh_state_format: FORMAT, records, documents, attempts, events })
    }

    /// Replaces the state with a backup. The warehouse may be ahead of it, so no range counts as
    /// empty any more, and a table that cannot repeat a batch asks before it loads the next one.
    pub async fn import(&mut self, backup: Backup, salt: u64, by: &str) -> Result<()> {
        if backup.mesh_state_format > FORMAT {
            return Err(Error::TooNew(backup.mesh_state_format));
        }
        self.transact(|ledger| {
            if ledger.coordinators.values().any(|coordinator| coordinator.expires_at > ledger.now) {
                return Err(Error::Refused(
                    "a plan or run is using this state\n  hint: let it finish, or stop it, and import again"
                        .into(),
                ));
            }
            let last_batch = ledger.settings().last_batch;
            ledger.replace(&backup.records)?;
            ledger.distrust(salt, last_batch);
            ledger
                .changes
                .documents
                .extend(backup.documents.into_iter().map(|(key, body)| (key, body.into())));
            ledger.changes.attempts = backup.attempts;
            ledger.changes.events = if last_batch == 0 { backup.events } else { Vec::new() };
            ledger.record_event(by, "import", None, "restored a backup".into());
            Ok(())
        })
        .await
    }
}

impl Ledger {
    fn distrust(&mut self, salt: u64, last_batch: u64) {
        let settings = self.settings_mut();
        (settings.salt, settings.last_batch) = (salt, settings.last_batch.max(last_batch));
        self.resign_ended(|_| true);
        for table in self.tables.iter().map(|(id, _)| *id).collect::<Vec<TableId>>() {
            let builds_on_itself =
                self.version_of(table).is_some_and(|version| version.schedule.class == Class::Sequential);
            let progress = self.progress_mut(table);
            progress.touched = Range::ALL.into();
            progress.restored = builds_on_itself;
        }
        // Views may have moved since. Version 0 makes the next plan point each of them again.
        for name in self.environments.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let environment = self.environments.entry(name);
            let views: Vec<_> =
                environment.release.views().map(|shown| crate::Shown { version: 0, ..shown }).collect();
            environment.shown.extend(views);
        }
    }
}
