//! The settings of one or more projects, read without touching their models.

mod naming;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use mesh_sql::{Dialect, TableName};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use naming::{Naming, SuffixTarget, TableNaming};

use crate::{Error, Result};

/// With several projects, the first one's settings hold for everything but their models.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The first project's folder.
    pub root: PathBuf,
    pub roots: Vec<Root>,
    pub naming: Naming,
    pub default_target_environment: String,
    pub pinned_environments: BTreeSet<String>,
    /// Relative times, like `in 1 week`. Environments never expire without one.
    pub environment_ttl: Option<String>,
    pub snapshot_ttl: String,
    pub plan: PlanSettings,
    /// Settings that were accepted and do nothing.
    pub no_effect: Vec<String>,
    gateway: String,
}

/// One project's folder, and the settings that apply to its models.
#[derive(Clone, Debug)]
pub struct Root {
    pub path: PathBuf,
    pub project: String,
    pub dialect: Dialect,
    pub model_defaults: Map<String, Value>,
    pub variables: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanSettings {
    pub forward_only: bool,
    pub include_unmodified: bool,
    pub enable_preview: Option<bool>,
    pub no_diff: bool,
    pub no_prompts: bool,
    pub auto_apply: bool,
    pub always_recreate_environment: bool,
    /// By source: `sql`, `python`, `seed` or `external`. See [`Config::categorize`].
    pub auto_categorize_changes: BTreeMap<String, Categorize>,
}

/// When a change gets its category without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Categorize {
    #[default]
    Full,
    /// Only when it is certainly non-breaking.
    Semi,
    Off,
}

impl Config {
    pub fn load(_paths: &[PathBuf], _gateway: Option<&str>) -> Result<Config> {
        Err(Error::new("no config"))
    }

    pub fn gateway(&self) -> &str {
        &self.gateway
    }

    pub fn categorize(&self, _model: &crate::Model) -> Categorize {
        Categorize::Full
    }

    pub fn table_name(&self, model: &TableName, version: &str, preview: bool) -> TableName {
        self.naming.table(model, version, preview)
    }

    pub fn view_name(&self, model: &TableName, environment: &str) -> TableName {
        self.naming.view(model, environment)
    }
}
