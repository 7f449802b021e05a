//! Unit tests: a model's query over literal rows, compared with the rows that it should give.
//!
//! Inputs are spliced in as subqueries, so a test creates nothing, and needs only a way to query.

mod compare;
mod create;
mod data;
mod described;
mod run;

use std::path::PathBuf;
use std::sync::Arc;

use globset::Glob;
use mesh_sql::Dialect;
use serde_json::{Map, Value};

pub use create::{NewTest, create};

use crate::columns::KnownColumns;
use crate::{Config, Error, Model, Project, Result, Rows, files, yaml};

const KEYS: [&str; 7] = ["model", "description", "inputs", "outputs", "vars", "gateway", "schema"];

/// Where tests run. The types of the columns that it returns must be usable in a `CAST`.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    pub dialect: Dialect,
    pub query: &'a dyn Fn(&str) -> Result<Rows, String>,
}

#[derive(Clone, Debug)]
pub struct UnitTest {
    pub name: String,
    /// The key of the model under test.
    pub model: String,
    pub gateway: Option<String>,
    pub path: PathBuf,
    pub(crate) line: u32,
    pub(crate) root: PathBuf,
    pub(crate) body: Map<String, Value>,
    /// The file, which tells a date from a string that looks like one.
    pub(crate) text: Arc<str>,
    /// For one of dbt's tests, the model as its overrides make it.
    pub(crate) variant: Option<Arc<Model>>,
}

impl UnitTest {
    /// dbt's tests run on the warehouse, which knows their inputs' types, and ignore the order of rows.
    pub fn is_dbt(&self) -> bool {
        self.variant.is_some()
    }
}

/// The tests of a project.
pub struct Suite<'a> {
    pub tests: Vec<UnitTest>,
    /// About tests of models that do not exist, which are left out.
    pub warnings: Vec<String>,
    project: &'a Project,
    columns: KnownColumns,
    described: described::Cache,
}

impl<'a> Suite<'a> {
    fn new(project: &'a Project) -> Suite<'a> {
        let (columns, described) = Default::default();
        Suite { tests: Vec::new(), warnings: Vec::new(), project, columns, described }
    }

    /// Reads every `tests/**/test*.yaml`, and adds dbt's tests.
    pub fn load(config: &Config, project: &'a Project) -> Result<Suite<'a>> {
        let mut suite = Suite::new(project);
        for root in config.roots.iter().filter(|root| !root.is_dbt) {
            let mut paths = files::find(&root.path, "tests", &["yaml", "yml"], &root.ignored)?;
            paths.retain(|path| {
                path.file_name().is_some_and(|name| name.to_string_lossy().to_lowercase().starts_with("test"))
            });
            for path in paths {
                suite.read(root, &path).map_err(|error| error.in_file(files::shown(&path)))?;
            }
        }
        if !suite.tests.is_empty() {
            suite.learn_columns();
        }
        suite.tests.extend(project.tests.iter().cloned());
        Ok(suite)
    }

    fn learn_columns(&mut self) {
        for model in &self.project.models {
            self.columns.learn(model);
        }
    }

    fn read(&mut self, root: &crate::Root, path: &std::path::Path) -> Result<()> {
        let text: Arc<str> = data::with_variables(&files::read(path)?, &root.variables)?.into();
        let tests = match yaml::parse(&text)? {
            Value::Object(tests) => tests,
            Value::Null => Map::new(),
            _ => {
                return Err(Error::new("expected tests by name")
                    .at_line(1)
                    .hint("start with `test_name:`, and `model:` under it"));
            }
        };
        for (name, body) in tests {
            let line = yaml::line_of(&text, &[&name]).unwrap_or(1);
            let body: Map<String, Value> = body
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| (key.to_lowercase(), value.clone()))
                .collect();
            if let Some(key) = body.keys().find(|key| !KEYS.contains(&key.as_str())) {
                let error = Error::new(format!("a test has no `{key}`")).suggest(key, KEYS);
                return Err(error.at_line(yaml::line_of(&text, &[&name, key]).unwrap_or(line)));
            }
            let model = body
                .get("model")
                .filter(|model| !model.is_null())
                .ok_or_else(|| Error::new(format!("{name} names no `model`")).at_line(line))?;
            match self.project.find(&yaml::plain(model)) {
                Ok(model) => self.tests.push(UnitTest {
                    model: model.key(),
                    gateway: body.get("gateway").map(|name| yaml::plain(name).to_lowercase()),
                    path: path.to_owned(),
                    root: root.path.clone(),
                    text: text.clone(),
                    name,
                    line,
                    body,
                    variant: None,
                }),
                Err(error) => {
                    self.warnings.push(format!("{}:{line}: {name} is left out: {error}", files::shown(path)))
                }
            }
        }
        Ok(())
    }

    /// Keeps the tests that a selector names and a pattern matches. A selector is a file or a folder,
    /// `file::test`, a test's name or a model's.
    pub fn select(&mut self, selectors: &[String], patterns: &[String]) -> Result<()> {
        let mut wanted = vec![selectors.is_empty(); self.tests.len()];
        for selector in selectors {
            let (path, name) = selector
                .split_once("::")
                .map_or((selector.as_str(), None), |(path, name)| (path, Some(name)));
            let model = self.project.find(selector).ok().map(|model| model.key());
            let picks = |test: &UnitTest| {
                let mut places = [PathBuf::from(path), test.root.join(path)]
                    .into_iter()
                    .filter_map(|path| path.canonicalize().ok());
                (places.any(|place| test.path.starts_with(place))
                    && name.is_none_or(|name| name == test.name))
                    || test.name == *selector
                    || model.as_ref() == Some(&test.model)
            };
            if !self.tests.iter().any(picks) {
                let known = self.tests.iter().flat_map(|test| [test.name.as_str(), test.model.as_str()]);
                let hint = "name a test file, a test or a model that has tests";
                return Err(Error::new(format!("`{selector}` selects no test"))
                    .hint(hint)
                    .suggest(selector, known));
            }
            wanted.iter_mut().zip(&self.tests).for_each(|(wanted, test)| *wanted |= picks(test));
        }
        let glob = |pattern: &String| {
            Glob::new(&format!("*{}*", pattern.trim_matches('*')))
                .map(|glob| glob.compile_matcher())
                .map_err(Error::new)
        };
        let globs = patterns.iter().map(glob).collect::<Result<Vec<_>>>()?;
        let matches = |test: &UnitTest| {
            globs.iter().any(|glob| {
                glob.is_match(format!("{}::{}", files::relative(&test.root, &test.path), test.name))
            })
        };
        let mut wanted = wanted.into_iter();
        self.tests.retain(|test| wanted.next() == Some(true) && (globs.is_empty() || matches(test)));
        if self.tests.is_empty() && !patterns.is_empty() {
            return Err(Error::new(format!("no test matches `{}`", patterns.join("` or `"))));
        }
        Ok(())
    }

    /// An error says how the rows differ, or why the test could not run.
    pub fn run(&self, test: &UnitTest, engine: Engine) -> Result<()> {
        run::check(self, test, engine).map_err(|error| {
            let place = error
                .file
                .as_ref()
                .map(|file| format!("{file}:{}: ", error.line.unwrap_or(1)))
                .unwrap_or_default();
            let cause = format!("{} ({}): {place}{}", test.name, test.model, error.cause);
            Error { file: Some(files::shown(&test.path)), line: Some(test.line), cause, hint: error.hint }
        })
    }
}
