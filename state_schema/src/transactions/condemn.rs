//! The janitor's decisions. A table is condemned here first, and dropped afterwards.

use std::collections::BTreeSet;

use mesh_sql::TableName;
use mesh_time::{DAY, Millis};

use crate::store::Pruning;
use crate::{JobId, JobKind, JobOptions, Ledger, Release, Storage, TableId, VersionId, Work};

/// History is kept for this long, and for at most this many batches.
const HISTORY_AGE: Millis = 30 * DAY;
const HISTORY_BATCHES: u64 = 200_000;

/// Something in the warehouse that nothing refers to.
#[derive(Clone, Debug, PartialEq)]
pub struct Condemned {
    pub table: TableId,
    pub name: TableName,
    pub storage: Storage,
    pub gateway: Option<String>,
    /// A staging table of `table`, rather than the table itself.
    pub staging: bool,
}

impl Ledger {
    /// Empties the environments that have expired, and returns the jobs that drop their views.
    pub fn retire_environments(&mut self, by: &str) -> Vec<(String, JobId)> {
        self.settings_mut().janitor_at = self.now;
        let in_use =
            |name: &str| self.jobs.iter().any(|(id, job)| job.environment == name && self.is_attended(*id));
        let expired = self.environments.iter().filter(|(name, e)| {
            (e.retired || e.expires_at.is_some_and(|at| at <= self.now)) && !in_use(name)
        });
        let expired: Vec<String> = expired.map(|(name, _)| name.clone()).collect();
        let retire = |name: String| {
            let jobs: Vec<JobId> =
                self.jobs.iter().filter(|(_, job)| job.environment == name).map(|(id, _)| *id).collect();
            let release = Release { generation: self.next_id(), ..Release::default() };
            self.switch(&name, release);
            jobs.into_iter().for_each(|job| self.drop_job(job, "expired", Some(by)));
            let environment = self.environments.entry(name.clone());
            environment.retired = true;
            let views = environment.id;
            let options = JobOptions {
                execution_time: self.now,
                by: by.into(),
                description: format!("remove {name}"),
                ..Default::default()
            };
            let job = self.start_job(JobKind::Janitor, &name, options);
            self.progress_mut(views).debt_mut(job).chore = Some(Work::Views);
            (name, job)
        };
        expired.into_iter().map(retire).collect()
    }

    /// Condemns the tables that nothing has referred to for `ttl`, and returns all there is to drop.
    pub fn condemn(&mut self, ttl: Millis, new_salt: u64) -> Vec<Condemned> {
        let now = self.now;
        let lost = self
            .jobs
            .iter()
            .map(|(id, _)| *id)
            .filter(|id| !self.is_attended(*id) && self.check_plan(*id).is_err());
        lost.collect::<Vec<_>>().into_iter().for_each(|job| self.abandon_plan(job));

        let used = self.used_versions();
        let mut documents = BTreeSet::new();
        for (id, version) in
            self.versions.iter().map(|(id, version)| (*id, version.clone())).collect::<Vec<_>>()
        {
            let since = (!used.contains(&id)).then(|| version.unused_since.unwrap_or(now));
            if since.is_some_and(|since| since + ttl <= now) {
                self.versions.remove(&id);
                documents.insert(version.definition.clone());
            } else if since != version.unused_since {
                self.versions.get_mut(&id).expect("listed above").unused_since = since;
            }
        }
        self.relink();
        // A kept version keeps its parents' tables too: a revert or a view may need them.
        let kept: BTreeSet<TableId> = self
            .versions
            .values()
            .flat_map(|v| v.table.into_iter().chain(v.reads.iter().map(|r| r.table)))
            .collect();
        let unused = self
            .tables
            .iter()
            .filter(|(id, table)| !table.condemned && !kept.contains(id) && !self.progress(**id).is_busy());
        let unused: Vec<TableId> = unused.map(|(id, _)| *id).collect();
        for id in &unused {
            self.tables.get_mut(id).expect("listed above").condemned = true;
            self.progress_mut(*id).replace_rebuild(None);
        }
        if !unused.is_empty() || !documents.is_empty() {
            self.settings_mut().salt = new_salt;
        }
        let seeds = self.settings_mut().seeds_stored.extract_if(.., |_, at| *at + DAY <= now);
        documents.extend(seeds.map(|(key, _)| key));
        self.versions.values().for_each(|version| _ = documents.remove(&version.definition));
        let oldest_open = self.batches().map(|(_, batch)| batch.id).collect();
        let before_batch = self.settings().last_batch.saturating_sub(HISTORY_BATCHES);
        self.changes.pruning =
            Some(Pruning { documents, before: now - HISTORY_AGE, before_batch, open_batches: oldest_open });
        self.droppable()
    }

    /// Forgets a condemned table once it has been dropped.
    pub fn dropped(&mut self, dropped: &Condemned) {
        if dropped.staging {
            self.swept(dropped.table, std::slice::from_ref(&dropped.name));
        } else if self.progress(dropped.table).litter.is_empty() {
            self.tables.remove(&dropped.table);
            self.shapes.remove(&dropped.table);
            self.progress.remove(&dropped.table);
        }
    }

    /// Gives fresh state a salt of its own, so that it never names a table of an earlier state.
    pub fn season(&mut self, salt: u64) {
        if self.salt() == 0 {
            self.settings_mut().salt = salt;
            self.settings_mut().janitor_at = self.now;
        }
    }

    fn used_versions(&self) -> BTreeSet<VersionId> {
        let shown = self.environments.values().flat_map(|environment| environment.versions());
        let planned = self.jobs.values().filter_map(|job| job.release.as_ref()).flat_map(Release::versions);
        let leased = self
            .batches()
            .filter(|(_, batch)| batch.work != Work::Views)
            .filter_map(|(_, b)| Some(b.attempt()?.version));
        let (mut used, mut waiting): (BTreeSet<_>, Vec<_>) =
            (shown.chain(planned).collect(), leased.collect());
        // News reaches a table only through the versions of its ancestors.
        while let Some(id) = waiting.pop() {
            let version = self.versions.get(&id).filter(|_| used.insert(id));
            let reads = version.into_iter().flat_map(|version| &version.reads);
            waiting.extend(reads.filter_map(|read| self.links().version.get(&read.table)));
        }
        used
    }

    /// Children first, since an engine may refuse to drop what a view reads.
    fn droppable(&self) -> Vec<Condemned> {
        let mut all = Vec::new();
        for (id, table) in self.tables.iter() {
            let entry = |name: &TableName, storage, staging| Condemned {
                table: *id,
                name: name.clone(),
                storage,
                gateway: table.gateway.clone(),
                staging,
            };
            all.extend(table.condemned.then(|| entry(&table.name, table.storage, false)));
            all.extend(self.progress(*id).litter.iter().map(|name| entry(name, Storage::Table, true)));
        }
        all.reverse();
        all
    }
}
