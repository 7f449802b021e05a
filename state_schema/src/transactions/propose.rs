//! Turning a plan's decisions into tables, versions and a job.

use std::collections::BTreeMap;

use mesh_sql::TableName;
use mesh_time::{RangeSet, Window};

use crate::{
    Entry, Error, JobId, JobKind, JobOptions, Ledger, Read, Release, Result, Shape, Storage, Table, TableId,
    Version,
};

/// An immutable plan. It is accepted only while what it was made from is still current.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Proposal {
    pub environment: String,
    /// All but its models.
    pub release: Release,
    /// The ledger's salt when the tables were chosen.
    pub salt: u64,
    /// Parents first.
    pub models: Vec<Proposed>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Proposed {
    /// All but its table and reads.
    pub version: Version,
    pub table: TableChoice,
    /// Parent models, each with the window in which it is read.
    pub parents: Vec<(String, Option<Window>)>,
    pub view: Option<TableName>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub enum TableChoice {
    None,
    Keep(TableId),
    New(Table),
}

/// A table that another tool built, with what it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Adopted {
    pub shape: Shape,
    pub done: RangeSet,
}

impl Ledger {
    /// Starts a plan's job. No environment changes until it is promoted.
    pub fn begin_plan(&mut self, proposal: &Proposal, options: JobOptions) -> Result<JobId> {
        let release = self.accept(proposal)?;
        let abandoned = self.jobs.iter().filter(|(id, job)| {
            job.release.is_some() && job.environment == proposal.environment && !self.is_attended(**id)
        });
        let abandoned: Vec<JobId> = abandoned.map(|(id, _)| *id).collect();
        abandoned.into_iter().for_each(|id| self.drop_job(id, "superseded", Some(&options.by)));
        let job = self.start_job(JobKind::Plan, &proposal.environment, options);
        self.jobs.get_mut(&job).expect("just started").release = Some(release);
        self.catch_up(job, false);
        Ok(job)
    }

    /// Takes in an environment whose tables and views exist already, and computes nothing.
    pub fn adopt(
        &mut self,
        proposal: &Proposal,
        tables: &BTreeMap<TableName, Adopted>,
        by: &str,
    ) -> Result<()> {
        let release = self.accept(proposal)?;
        let named = self.tables.iter().filter(|(id, _)| !self.shapes.contains(id));
        let new: Vec<(TableId, &Adopted)> =
            named.filter_map(|(id, table)| Some((*id, tables.get(&table.name)?))).collect();
        for (table, adopted) in new {
            self.shapes.insert(table, adopted.shape.clone());
            let progress = self.progress_mut(table);
            (progress.done, progress.loaded) = (adopted.done.clone(), adopted.done.clone());
            progress.touched = mesh_time::Range::ALL.into();
        }
        self.switch(&proposal.environment, release);
        let environment = self.environments.entry(proposal.environment.clone());
        environment.shown = environment.release.views().collect();
        self.record_event(by, "import", None, format!("took over {}", proposal.environment));
        Ok(())
    }

    pub(crate) fn check_generation(&self, environment: &str, made_from: u64) -> Result<()> {
        match self.environment(environment).map_or(0, |environment| environment.release.generation)
            == made_from
        {
            true => Ok(()),
            false => Err(Error::Outdated(format!("'{environment}' has changed since this plan was made"))),
        }
    }

    fn accept(&mut self, proposal: &Proposal) -> Result<Release> {
        self.check_generation(&proposal.environment, proposal.release.made_from)?;
        if self.salt() != proposal.salt {
            return Err(Error::Outdated("the janitor has dropped tables since this plan was made".into()));
        }
        // A plan for another environment may have made the same table meanwhile.
        let named: BTreeMap<TableName, TableId> =
            self.tables.iter().map(|(id, table)| (table.name.clone(), *id)).collect();
        let mut known: BTreeMap<String, Vec<u64>> = BTreeMap::new();
        self.versions
            .iter()
            .for_each(|(id, version)| known.entry(version.fingerprint.clone()).or_default().push(*id));
        let mut release = Release { generation: self.next_id(), ..proposal.release.clone() };
        for model in &proposal.models {
            let table = match &model.table {
                TableChoice::None => None,
                TableChoice::Keep(table) => Some(*table),
                TableChoice::New(table)
                    if named.get(&table.name).is_some_and(|id| self.tables[id].condemned) =>
                {
                    return Err(Error::Refused(format!(
                        "{} is being dropped\n  hint: run `mesh janitor`, and plan again",
                        table.name
                    )));
                }
                TableChoice::New(table) => Some(named.get(&table.name).copied().unwrap_or_else(|| {
                    let id = self.next_id();
                    self.tables.insert(id, table.clone());
                    id
                })),
            };
            let version =
                Version { table, reads: self.reads(&release, &model.parents), ..model.version.clone() };
            let same =
                |id: &&u64| Version { unused_since: None, ..Version::clone(&self.versions[*id]) } == version;
            let id = known.get(&version.fingerprint).and_then(|ids| ids.iter().find(same)).copied();
            let id = id.unwrap_or_else(|| self.next_id());
            if self.versions.get(&id).is_none_or(|old| **old != version) {
                self.versions.insert(id, version);
            }
            release
                .models
                .insert(model.version.model.clone(), Entry { version: id, view: model.view.clone() });
        }
        self.relink();
        Ok(release)
    }

    /// The parents' tables. A VIEW or EMBEDDED parent adds its own, with no window.
    fn reads(&self, release: &Release, parents: &[(String, Option<Window>)]) -> Vec<Read> {
        let mut reads: BTreeMap<TableId, Option<Window>> = BTreeMap::new();
        let mut add = |table, window| {
            reads
                .entry(table)
                .and_modify(|known| *known = known.filter(|_| *known == window))
                .or_insert(window);
        };
        for (version, window) in
            parents.iter().filter_map(|(name, window)| Some((self.version_in(release, name)?, window)))
        {
            version.table.into_iter().for_each(|table| add(table, *window));
            if version.table.is_none_or(|table| self.tables[&table].storage == Storage::View) {
                version.reads.iter().for_each(|read| add(read.table, None));
            }
        }
        reads.into_iter().map(|(table, window)| Read { table, window }).collect()
    }
}
