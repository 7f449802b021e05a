//! All the models of one or more projects, parents first.

use std::collections::HashMap;
use std::sync::Arc;

use mesh_sql::{Dialect, TableName};
use serde::{Deserialize, Serialize};

use crate::unit_test::UnitTest;
use crate::{Config, Error, Model, Result, dbt, loader};

#[derive(Clone, Debug, Default)]
pub struct Project {
    /// Parents come before their children.
    pub models: Vec<Arc<Model>>,
    /// One for each project that has `before_all` or `after_all`.
    pub hooks: Vec<Hooks>,
    pub warnings: Vec<String>,
    /// The unit tests that are read with the models, as dbt's are.
    pub(crate) tests: Vec<UnitTest>,
    pub(crate) positions: HashMap<String, usize>,
}

/// What one project's folder holds.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub models: Vec<Model>,
    pub hooks: Option<Hooks>,
    pub tests: Vec<UnitTest>,
    pub warnings: Vec<String>,
}

/// A project's `before_all` and `after_all`, as the pre- and post-statements of a model with no query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hooks(pub Model);

impl Project {
    pub fn load(config: &Config) -> Result<Project> {
        let (mut models, mut hooks, mut tests, mut warnings) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for root in &config.roots {
            let loaded = if root.is_dbt { dbt::load(config, root)? } else { loader::load(config, root)? };
            models.extend(loaded.models.into_iter().map(Arc::new));
            hooks.extend(loaded.hooks);
            tests.extend(loaded.tests);
            warnings.extend(loaded.warnings);
        }
        let mut project = Project { hooks, tests, warnings, ..Project::new(models)? };
        loader::refine(&mut project, config)?;
        Ok(project)
    }

    /// Orders models that came from elsewhere, such as state.
    pub fn new(mut models: Vec<Arc<Model>>) -> Result<Project> {
        models.sort_by_cached_key(|model| model.key());
        if let Some([first, second]) =
            models.array_windows().find(|[first, second]| first.name == second.name)
        {
            let hint = format!("it is also defined in {}", first.path);
            return Err(Error::new(format!("there are two models named {}", first.name))
                .in_file(&second.path)
                .hint(hint));
        }
        let order = loop {
            match parents_first(&models) {
                Ok(order) => break order,
                Err(cycle) => loosen(&mut models, &cycle)?,
            }
        };
        let models: Vec<_> = order.into_iter().map(|at| models[at].clone()).collect();
        Ok(Project { positions: positions(&models), models, ..Project::default() })
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Model>> {
        self.positions.get(key).map(|&at| &self.models[at])
    }

    /// The model that a user names, in any spelling.
    pub fn find(&self, name: &str) -> Result<&Arc<Model>> {
        let catalog = self.models.first().and_then(|model| model.default_catalog.as_deref());
        let spelled =
            |dialect| self.get(&TableName::parse(name, dialect).ok()?.relative_to(catalog).to_string());
        self.get(name).or_else(|| Dialect::ALL.into_iter().find_map(spelled)).ok_or_else(|| {
            let known = self.positions.keys().map(String::as_str);
            let error = Error::new(format!("there is no model named {name}")).suggest(name, known);
            match self.models.iter().find(|model| model.name.name.eq_ignore_ascii_case(name)) {
                Some(model) => error.hint(format!("did you mean `{}`?", model.name)),
                None => error,
            }
        })
    }
}

fn positions(models: &[Arc<Model>]) -> HashMap<String, usize> {
    models.iter().map(|model| model.key()).zip(0..).collect()
}

/// A depth-first order, or a cycle in which each model reads the next.
fn parents_first(models: &[Arc<Model>]) -> Result<Vec<usize>, Vec<usize>> {
    let positions = positions(models);
    let (mut entered, mut placed) = (vec![false; models.len()], vec![false; models.len()]);
    let mut order = Vec::with_capacity(models.len());
    for start in 0..models.len() {
        let mut path = Vec::new();
        if !std::mem::replace(&mut entered[start], true) {
            path.push((start, models[start].parents.iter()));
        }
        while let Some((at, parents)) = path.last_mut() {
            match parents.find_map(|key| positions.get(key).copied().filter(|&parent| !placed[parent])) {
                Some(parent) if entered[parent] => {
                    return Err(path.iter().map(|(at, _)| *at).skip_while(|&at| at != parent).collect());
                }
                Some(parent) => {
                    entered[parent] = true;
                    path.push((parent, models[parent].parents.iter()));
                }
                None => {
                    placed[*at] = true;
                    order.push(*at);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

/// Breaks a cycle where an audit or a statement reads a descendant, or else names it.
fn loosen(models: &mut [Arc<Model>], cycle: &[usize]) -> Result<()> {
    let keys: Vec<String> = cycle.iter().chain(&cycle[..1]).map(|&at| models[at].key()).collect();
    let Some((&at, parent)) =
        cycle.iter().zip(&keys[1..]).find(|(at, parent)| models[**at].side_parents.contains(*parent))
    else {
        return Err(Error::new(format!("the models form a cycle: {}", keys.join(" -> ")))
            .in_file(&models[cycle[0]].path)
            .hint("each of them reads the next; remove one of those references"));
    };
    let model = Arc::make_mut(&mut models[at]);
    model.parents.remove(parent);
    model.side_parents.remove(parent);
    Ok(())
}
