//! Macros: how they are stored, compiled and found.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, OnceLock};

use minijinja::Environment;
use serde::{Deserialize, Serialize};

use super::scan::{self, Mentions};
use super::values;
use crate::Result;

/// The package of dbt's own macros.
pub const BUILTIN: &str = "dbt";

/// Jinja text and where it stands. It is compiled when it is first run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Code {
    pub text: String,
    pub path: String,
    pub line: u32,
    #[serde(skip)]
    compiled: OnceLock<Arc<Environment<'static>>>,
    #[serde(skip)]
    mentions: OnceLock<Arc<Mentions>>,
}

impl PartialEq for Code {
    fn eq(&self, other: &Code) -> bool {
        self.text == other.text
    }
}

impl Code {
    pub fn new(text: impl Into<String>, path: &str, line: u32) -> Code {
        Code { text: text.into(), path: path.to_owned(), line, ..Code::default() }
    }

    pub fn mentions(&self) -> &Arc<Mentions> {
        self.mentions.get_or_init(|| Arc::new(scan::mentions(&self.text)))
    }

    pub(super) fn render(&self, context: minijinja::Value) -> Result<String, minijinja::Error> {
        static BASE: LazyLock<Environment<'static>> = LazyLock::new(values::environment);
        let environment = match self.compiled.get() {
            Some(environment) => environment,
            None => {
                let mut environment = BASE.clone();
                environment.add_template_owned("", scan::prepare(&self.text))?;
                self.compiled.get_or_init(|| Arc::new(environment))
            }
        };
        environment.get_template("")?.render(context)
    }

    pub(super) fn line_of(&self, error: &minijinja::Error) -> u32 {
        self.line + error.line().map_or(0, |line| line.saturating_sub(1) as u32)
    }
}

/// A macro's body is a template of its own. That lets `return` carry any value out of it, and lets
/// it see the model that calls it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Macro {
    pub package: String,
    pub name: String,
    pub parameters: Vec<String>,
    pub code: Code,
}

/// The macros and generic tests that a file defines. A test is a macro named `test_...`.
pub fn parse_macros(text: &str, path: &str, package: &str) -> Result<Vec<Macro>> {
    let blocks =
        scan::blocks(text, &["macro", "test", "materialization"]).map_err(|error| error.in_file(path))?;
    let defined = blocks.into_iter().filter(|block| block.keyword != "materialization").map(|block| {
        let defaults = block.parameters.iter().filter_map(|(name, default)| {
            let default = default.as_ref()?.replace('\n', " ");
            Some(format!("{{% if {name} is undefined %}}{{% set {name} = {default} %}}{{% endif %}}"))
        });
        Macro {
            package: package.to_owned(),
            name: if block.keyword == "test" {
                format!("test_{}", block.name)
            } else {
                block.name.to_owned()
            },
            parameters: block.parameters.iter().map(|(name, _)| (*name).to_owned()).collect(),
            code: Code::new(defaults.collect::<String>() + block.body, path, block.line),
        }
    });
    Ok(defined.collect())
}

/// Macros by name, each name with those of every package.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Library(BTreeMap<String, Vec<Arc<Macro>>>);

fn builtins() -> &'static Library {
    static BUILTINS: LazyLock<Library> = LazyLock::new(|| {
        let macros =
            parse_macros(include_str!("builtin.sql"), BUILTIN, BUILTIN).expect("every block is closed");
        let mut library = Library::default();
        macros.into_iter().for_each(|found| library.insert(Arc::new(found)));
        library
    });
    &BUILTINS
}

impl Library {
    pub fn insert(&mut self, found: Arc<Macro>) {
        self.0.entry(found.name.clone()).or_default().push(found);
    }

    pub fn get(&self, package: &str, name: &str) -> Option<&Arc<Macro>> {
        let library = if package == BUILTIN { builtins() } else { self };
        library.0.get(name)?.iter().find(|found| found.package == package)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Macro>> {
        self.0.values().flatten()
    }

    /// Every macro that `word` could call on `adapter`, directly or by dispatch, built-in ones too.
    pub fn named_by<'a>(&'a self, word: &str, adapter: &str) -> Vec<&'a Arc<Macro>> {
        let names = [word.to_owned(), format!("{adapter}__{word}"), format!("default__{word}")];
        names
            .iter()
            .flat_map(|name| [self, builtins()].map(|library| library.0.get(name)))
            .flatten()
            .flatten()
            .collect()
    }
}
