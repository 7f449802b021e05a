use std::collections::{BTreeMap, BTreeSet};

use mesh_sql::TableName;
use mesh_time::{Millis, RangeSet};
use serde::{Deserialize, Serialize};

use crate::records::is_default;
use crate::{TableId, VersionId};

pub const PROD: &str = "prod";

/// Maps model names to versions, and so to tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    /// Keys the [`crate::Progress`] under which its views are moved.
    pub id: TableId,
    /// The release in force. Its generation is the environment's.
    pub release: Release,
    /// What its views point at. A view that is being moved stands here with both ends.
    pub shown: BTreeSet<Shown>,
    pub updated_at: Millis,
    pub expires_at: Option<Millis>,
    /// The janitor is removing it.
    pub retired: bool,
}

/// The contents of an environment, as a plan proposes them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    /// Larger than that of any release promoted before it.
    pub generation: u64,
    /// The generation that the plan was made from; 0 for a new environment.
    pub made_from: u64,
    pub models: BTreeMap<String, Entry>,
    /// In dev, tables that prod does not use are filled only from here.
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    /// Forward-only changes recompute their tables from here.
    pub effective_from: Option<Millis>,
    pub skip_backfill: bool,
    /// How long the environment lives after this plan.
    pub ttl: Option<Millis>,
    /// Ranges whose signals said "not yet" when the plan was made.
    pub withheld: BTreeMap<String, RangeSet>,
    /// Each project's `before_all` and `after_all`, as the coordinator stores them.
    pub hooks: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub version: VersionId,
    /// `None` where the environment has no view for the model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub view: Option<TableName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shown {
    pub view: TableName,
    pub version: VersionId,
}

impl Release {
    /// The views that it asks for.
    pub fn views(&self) -> impl Iterator<Item = Shown> + '_ {
        self.models
            .values()
            .filter_map(|entry| Some(Shown { view: entry.view.clone()?, version: entry.version }))
    }

    pub fn versions(&self) -> impl Iterator<Item = VersionId> + '_ {
        self.models.values().map(|entry| entry.version)
    }
}

impl Environment {
    /// Every version that it is bound to, or that a view of it may point at.
    pub fn versions(&self) -> impl Iterator<Item = VersionId> + '_ {
        self.release.versions().chain(self.shown.iter().map(|shown| shown.version))
    }
}
