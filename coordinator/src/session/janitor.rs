//! Removes expired environments, and the tables that nothing has referred to for their TTL.

use std::collections::BTreeSet;

use mesh_project::SuffixTarget;
use mesh_state::Condemned;
use mesh_time::HOUR;

use super::{Session, parse_ttl};
use crate::Result;

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Cleanup {
    pub environments: Vec<String>,
    pub tables: Vec<String>,
    /// What could not be dropped. It stays condemned, for the next time.
    pub failures: Vec<String>,
}

impl Session {
    pub(super) fn janitor_is_due(&self) -> Result<bool> {
        let ledger = self.ledger();
        let newly_expired = |at| (ledger.janitor_at()..=ledger.now).contains(&at);
        Ok(ledger.now - ledger.janitor_at() >= parse_ttl(&self.config.snapshot_ttl)?.min(HOUR)
            || ledger
                .environments
                .values()
                .any(|environment| environment.expires_at.is_some_and(newly_expired)))
    }

    pub async fn janitor(&mut self, ignore_ttl: bool) -> Result<Cleanup> {
        let (by, mut cleanup, mut random) = (self.by.clone(), Cleanup::default(), fastrand::Rng::new());
        let ttl = if ignore_ttl { 0 } else { parse_ttl(&self.config.snapshot_ttl)? };
        for (name, job) in self.state().transact(|ledger| Ok(ledger.retire_environments(&by))).await? {
            let shown = self.ledger().environments[&name].shown.clone();
            match self.finish_job(job, None).await {
                Ok(_) => cleanup.environments.push(name.clone()),
                Err(error) => cleanup.failures.push(format!("{name}: {error}")),
            }
            let own = shown.iter().filter(|shown| {
                self.config.naming.suffix_target == SuffixTarget::Schema
                    && shown.view.schema.ends_with(&format!("__{name}"))
            });
            let schemas: BTreeSet<_> =
                own.map(|shown| mesh_sql::TableName { name: String::new(), ..shown.view.clone() }).collect();
            for schema in schemas {
                let (gateway, warehouse) = self.scripts.warehouse(None).await?;
                // It fails, rightly, if anything else has been put there.
                _ = self
                    .workers()
                    .run_unleased(&mesh_steps::drop_schema(&warehouse, &gateway, &schema), &mut random)
                    .await;
            }
        }
        let salt = random.u64(1..1 << 53);
        let mut dropped: Vec<Condemned> = Vec::new();
        for table in self.state().transact(|ledger| Ok(ledger.condemn(ttl, salt))).await? {
            let steps = self
                .scripts
                .drop_tables(table.gateway.as_deref(), &[(table.name.clone(), table.storage)])
                .await;
            match async { self.workers().run_unleased(&steps?, &mut random).await }.await {
                Ok(()) => dropped.push(table),
                Err(error @ crate::Error::Unreachable(_)) => {
                    cleanup.failures.push(error.to_string());
                    break;
                }
                Err(error) => cleanup.failures.push(format!("{}: {error}", table.name)),
            }
        }
        cleanup.tables = dropped.iter().map(|table| table.name.to_string()).collect();
        self.state()
            .transact(|ledger| {
                dropped.iter().for_each(|table| ledger.dropped(table));
                Ok(())
            })
            .await?;
        cleanup.failures.iter().for_each(|failure| self.warn(&format!("could not drop {failure}")));
        Ok(cleanup)
    }
}
