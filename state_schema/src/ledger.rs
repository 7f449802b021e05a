use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, OnceLock};

use mesh_time::{Millis, Range, Window};
use serde::{Deserialize, Serialize};

use crate::records::{Records, Stored};
use crate::store::{Changes, Record};
use crate::transactions::Agenda;
use crate::{
    Batch, BatchId, Class, Coordinator, CoordinatorId, Environment, Event, Job, JobId, PROD, Progress,
    Release, Result, Shape, Table, TableId, Version, VersionId,
};

/// All live state. Its size follows the number of tables and ranges, never that of batches.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// The database's clock when the ledger was last caught up.
    pub now: Millis,
    pub tables: Records<TableId, Table>,
    pub shapes: Records<TableId, Shape>,
    pub versions: Records<VersionId, Version>,
    pub environments: Records<String, Environment>,
    pub jobs: Records<JobId, Job>,
    pub coordinators: Records<CoordinatorId, Coordinator>,
    pub(crate) progress: Records<TableId, Progress>,
    pub(crate) shelves: Records<u64, Vec<Batch>>,
    pub(crate) settings: Records<u8, Settings>,
    /// History and documents that this transaction adds.
    pub(crate) changes: Changes,
    /// Supersets of the tables that owe anything, and of those with batches.
    pub(crate) busy: BTreeSet<TableId>,
    pub(crate) leased: BTreeSet<TableId>,
    pub(crate) links: OnceLock<Arc<Links>>,
    pub(crate) agenda: Agenda,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub last_id: u64,
    pub last_job: JobId,
    pub last_batch: BatchId,
    /// Goes into new tables' names, and changes whenever a table is condemned.
    pub salt: u64,
    pub janitor_at: Millis,
    pub paused_models: BTreeSet<String>,
    pub totals: Totals,
    /// A large seed is stored before its plan begins, which may never happen. The janitor looks here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub seeds_stored: BTreeMap<String, Millis>,
}

/// Counters over all coordinators, which are too short-lived to be scraped themselves.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub batches: u64,
    pub batch_millis: u64,
    pub retries: u64,
    pub failures: u64,
    pub take_overs: u64,
}

/// Derived from versions and environments, and rebuilt when those change.
#[derive(Debug, Default)]
pub(crate) struct Links {
    /// Each table's children, by any version that is still kept.
    pub children: BTreeMap<TableId, Vec<(TableId, Option<Window>)>>,
    /// The version that says how a table behaves: prod's, else the latest.
    pub version: BTreeMap<TableId, VersionId>,
    pub in_prod: BTreeSet<TableId>,
    pub visible: BTreeSet<TableId>,
}

impl Ledger {
    pub fn progress(&self, table: TableId) -> &Progress {
        static NONE: LazyLock<Progress> = LazyLock::new(Progress::default);
        self.progress.get(&table).map_or(&NONE, Arc::as_ref)
    }

    /// The tables and environments that owe anything, parents first.
    pub fn busy(&self) -> impl Iterator<Item = (TableId, &Progress)> {
        self.busy
            .iter()
            .map(|table| (*table, self.progress(*table)))
            .filter(|(_, progress)| progress.is_busy())
    }

    /// Every batch that was claimed and is not done.
    pub fn batches(&self) -> impl Iterator<Item = (TableId, &Batch)> {
        self.leased.iter().flat_map(|table| self.progress(*table).batches.iter().map(|batch| (*table, batch)))
    }

    pub fn environment(&self, name: &str) -> Option<&Arc<Environment>> {
        self.environments.get(&name.to_string()).filter(|environment| !environment.retired)
    }

    pub fn prod(&self) -> Option<&Release> {
        self.environment(PROD).map(|prod| &prod.release)
    }

    /// The version that a release has for a model.
    pub fn version_in(&self, release: &Release, model: &str) -> Option<&Arc<Version>> {
        self.versions.get(&release.models.get(model)?.version)
    }

    /// The table is the one that a release has for its model.
    pub fn has_table(&self, release: &Release, table: TableId) -> bool {
        let version = self.tables.get(&table).and_then(|table| self.version_in(release, &table.model));
        version.is_some_and(|version| version.table == Some(table))
    }

    /// The version that says how a table behaves: prod's, else the latest.
    pub fn version_of(&self, table: TableId) -> Option<&Arc<Version>> {
        self.versions.get(self.links().version.get(&table)?)
    }

    pub fn is_in_prod(&self, table: TableId) -> bool {
        self.links().in_prod.contains(&table)
    }

    pub fn is_visible(&self, table: TableId) -> bool {
        self.links().visible.contains(&table)
    }

    /// The release that says which tables a job may write.
    pub fn release_of(&self, job: JobId) -> Option<&Release> {
        let job = self.jobs.get(&job)?;
        job.release
            .as_ref()
            .or_else(|| self.environments.get(&job.environment).map(|environment| &environment.release))
    }

    /// Some coordinator that still renews its lease works on the job.
    pub fn is_attended(&self, job: JobId) -> bool {
        self.coordinators
            .values()
            .any(|coordinator| coordinator.expires_at > self.now && coordinator.jobs.contains(&job))
    }

    /// A model's name, or for an environment's id, a name for its views.
    pub fn subject(&self, table: TableId) -> String {
        let views = || {
            self.environments.iter().find(|(_, e)| e.id == table).map(|(name, _)| format!("views of {name}"))
        };
        self.tables.get(&table).map(|table| table.model.clone()).or_else(views).unwrap_or_default()
    }

    /// The range that people are told of. It is all time for a batch that replaces every row, whose
    /// own range only says what it pays.
    pub fn shown_range(&self, table: TableId, batch: &Batch) -> Range {
        let is_whole = self.version_of(table).is_some_and(|version| version.schedule.class == Class::Whole);
        if is_whole { Range::ALL } else { batch.range }
    }

    pub fn paused_models(&self) -> &BTreeSet<String> {
        &self.settings().paused_models
    }

    pub fn totals(&self) -> Totals {
        self.settings().totals
    }

    pub fn salt(&self) -> u64 {
        self.settings().salt
    }

    pub fn janitor_at(&self) -> Millis {
        self.settings().janitor_at
    }

    /// Stores a definition under a key that its content determines, or its seed's Nth piece under `KEY/N`.
    pub fn put_document(&mut self, key: String, body: Arc<str>) {
        if let Some(owner) = key.strip_suffix("/0") {
            let now = self.now;
            self.settings_mut().seeds_stored.insert(owner.into(), now);
        }
        self.changes.documents.push((key, body));
    }

    pub(crate) fn settings(&self) -> &Settings {
        static NONE: LazyLock<Settings> = LazyLock::new(Settings::default);
        self.settings.get(&0).map_or(&NONE, Arc::as_ref)
    }

    pub(crate) fn settings_mut(&mut self) -> &mut Settings {
        self.settings.entry(0)
    }

    /// The next id of a table, version, environment or generation.
    pub(crate) fn next_id(&mut self) -> u64 {
        self.settings_mut().last_id += 1;
        self.settings().last_id
    }

    pub(crate) fn progress_mut(&mut self, table: TableId) -> &mut Progress {
        self.busy.insert(table);
        self.leased.insert(table);
        self.progress.entry(table)
    }

    pub(crate) fn record_event(&mut self, by: &str, action: &str, job: Option<JobId>, detail: String) {
        self.changes.events.push(Event { at: self.now, by: by.into(), action: action.into(), job, detail });
    }

    /// To be called after versions or environments change.
    pub(crate) fn relink(&mut self) {
        self.links = OnceLock::new();
    }

    pub(crate) fn links(&self) -> &Links {
        self.links.get_or_init(|| {
            let mut links = Links::default();
            let table_of = |version: VersionId| self.versions.get(&version)?.table;
            for (id, version) in self.versions.iter() {
                let Some(table) = version.table else { continue };
                links.version.insert(table, *id);
                for read in &version.reads {
                    links.children.entry(read.table).or_default().push((table, read.window));
                }
            }
            links.children.values_mut().for_each(Vec::dedup);
            for (table, version) in
                self.prod().iter().flat_map(|p| p.versions()).filter_map(|v| Some((table_of(v)?, v)))
            {
                links.version.insert(table, version);
                links.in_prod.insert(table);
            }
            links.visible =
                self.environments.values().flat_map(|e| e.versions()).filter_map(table_of).collect();
            Arc::new(links)
        })
    }

    fn kinds(&mut self) -> [(&'static str, &mut dyn Stored); 9] {
        [
            ("progress", &mut self.progress),
            ("shelf", &mut self.shelves),
            ("settings", &mut self.settings),
            ("table", &mut self.tables),
            ("shape", &mut self.shapes),
            ("version", &mut self.versions),
            ("environment", &mut self.environments),
            ("job", &mut self.jobs),
            ("coordinator", &mut self.coordinators),
        ]
    }

    /// Takes in records that another coordinator wrote.
    pub(crate) fn load(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            let stored = self.kinds().into_iter().find(|(kind, _)| *kind == record.kind);
            if let (Some((_, stored)), Some(body)) = (stored, &record.body) {
                stored.load(&record.key, body)?;
            }
            if matches!(record.kind.as_str(), "version" | "environment") {
                self.relink();
            }
        }
        tables_in(records).for_each(|table| self.unshelve(table));
        self.reindex(records);
        Ok(())
    }

    /// Swaps all records for these.
    pub(crate) fn replace(&mut self, records: &[Record]) -> Result<()> {
        self.kinds().into_iter().for_each(|(_, stored)| stored.touch_all(true));
        self.load(records)?;
        self.kinds().into_iter().for_each(|(_, stored)| stored.touch_all(false));
        self.relink();
        Ok(())
    }

    /// Everything that the transaction changed.
    pub(crate) fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        self.with_shelved(|ledger| {
            for (kind, stored) in ledger.kinds() {
                stored.take_changes(kind, &mut changes.records);
            }
        });
        self.reindex(&changes.records);
        changes
    }

    fn reindex(&mut self, records: &[Record]) {
        self.agenda.notice(records);
        for table in tables_in(records) {
            let (busy, leased) = (self.progress(table).is_busy(), !self.progress(table).batches.is_empty());
            for (set, member) in [(&mut self.busy, busy), (&mut self.leased, leased)] {
                if member {
                    set.insert(table)
                } else {
                    set.remove(&table)
                };
            }
        }
    }
}

/// The tables whose progress is among these records.
fn tables_in(records: &[Record]) -> impl Iterator<Item = TableId> {
    records.iter().filter(|record| record.kind == "progress").filter_map(|record| record.key.parse().ok())
}
