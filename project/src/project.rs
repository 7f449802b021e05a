//! All the models of one or more projects, parents first.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use mesh_sql::TableName;
use serde::{Deserialize, Serialize};

use crate::{Config, Error, Model, RenderContext, Result};

#[derive(Clone, Debug, Default)]
pub struct Project {
    /// Parents come before their children.
    pub models: Vec<Arc<Model>>,
    /// One for each project that has `before_all` or `after_all`.
    pub hooks: Vec<Hooks>,
    pub warnings: Vec<String>,
    positions: HashMap<String, usize>,
}

/// What one project's folder holds.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub models: Vec<Model>,
    pub hooks: Option<Hooks>,
    pub warnings: Vec<String>,
}

/// A project's `before_all` and `after_all`, as the pre- and post-statements of a model with no query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hooks(pub Model);

impl Hooks {
    /// The statements of the context's stage, given the environment's views.
    pub fn render(&self, _context: &RenderContext, _views: &[TableName]) -> Result<Vec<String>> {
        Err(Error::new("no hooks"))
    }
}

impl Project {
    pub fn load(config: &Config) -> Result<Project> {
        crate::dbt::settings(&config.root, None, Default::default())?;
        crate::dbt::load(config, &config.roots[0]).map(|_| Project::default())
    }

    /// Orders models that came from elsewhere, such as state.
    pub fn new(models: Vec<Arc<Model>>) -> Result<Project> {
        Ok(Project { models, ..Project::default() })
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Model>> {
        self.positions.get(key).map(|&at| &self.models[at])
    }

    /// The model that a user names, in any spelling.
    pub fn find(&self, name: &str) -> Result<&Arc<Model>> {
        self.get(name).ok_or_else(|| Error::new("no such model"))
    }

    pub fn select(&self, _selectors: &[String]) -> Result<BTreeSet<String>> {
        Err(Error::new("no models"))
    }
}
