//! Finds which variables, Jinja macros and Python names a model uses, so that it carries just those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use mesh_sql::{Dialect, canonical};
use regex::Regex;
use serde::Deserialize;

use super::Library;
use crate::{Body, Error, Kind, Model, Result, Scope, Template, config};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static MACRO: LazyLock<Regex> = LazyLock::new(|| pattern(r"@ ?\{? ?(\w+)"));
/// Without its group, the variable's name is computed.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\bvar\s*\(\s*(?:['"](\w+)['"]\s*[,)])?"#));
static CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\w+)\s*\("));
static JINJA_MACRO: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)\{%-?\s*macro\s+(\w+).*?\{%-?\s*endmacro\s*-?%\}"));

/// What the Python host found out about one macro, model, signal or materialization.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct PythonEntry {
    /// The project's modules that must be there to import it.
    pub modules: Vec<String>,
    /// `None` when it computes a variable's name.
    pub variables: Option<Vec<String>>,
    pub metadata_only: bool,
}

/// The `{% macro %}` blocks of a file, by name.
pub(crate) fn jinja_macros(text: &str) -> Result<BTreeMap<String, String>> {
    if let Err(error) = crate::macros::jinja_environment().template_from_str(&crate::dbt::prepare_jinja(text))
    {
        return Err(crate::macros::jinja_error(&error).at_line(error.line().unwrap_or(1) as u32));
    }
    Ok(JINJA_MACRO.captures_iter(text).map(|found| (found[1].to_owned(), found[0].to_owned())).collect())
}

struct Uses<'a> {
    library: &'a Library,
    scope: &'a Scope,
    dialect: Dialect,
    /// Variables, Jinja macros and Python names alike.
    names: BTreeSet<String>,
}

impl Uses<'_> {
    fn template(&mut self, template: &Template) {
        match template {
            Template::Sql { text, .. } => self.sql(text),
            Template::Jinja { text, .. } => self.jinja(text),
            Template::Python { entry } => self.python(entry),
            Template::Dbt(_) => {}
        }
    }

    fn sql(&mut self, text: &str) {
        if text.contains('@') {
            // Without its comments, which must not change what the model depends on.
            self.text(&canonical(text, self.dialect));
        }
    }

    fn text(&mut self, text: &str) {
        for found in MACRO.captures_iter(text) {
            let name = found[1].to_lowercase();
            self.python(&format!("@{name}"));
            self.names.insert(name);
        }
        for found in VARIABLE.captures_iter(text) {
            match found.get(1) {
                Some(name) => drop(self.names.insert(name.as_str().to_lowercase())),
                None => self.names.extend(self.scope.variables.keys().cloned()),
            }
        }
    }

    fn jinja(&mut self, text: &str) {
        self.text(text);
        for found in CALL.captures_iter(text) {
            let block = self.scope.jinja_macros.get(&found[1]);
            if (block.is_some() || &found[1] == "gateway") && self.names.insert(found[1].to_owned()) {
                block.into_iter().for_each(|block| self.jinja(block));
            }
        }
    }

    fn python(&mut self, entry: &str) {
        let Some(found) = self.library.python.get(entry) else { return };
        self.names.insert(entry.to_owned());
        match &found.variables {
            Some(variables) => self.names.extend(variables.iter().cloned()),
            None => self.names.extend(self.scope.variables.keys().cloned()),
        }
    }

    fn pairs(&mut self, pairs: &[(String, String)]) {
        pairs.iter().for_each(|(_, value)| self.sql(value));
    }
}

impl Library {
    /// Copies what the model uses from `scope` into its own.
    pub fn narrow(&self, model: &mut Model, scope: &Scope) -> Result<()> {
        let mut uses = Uses { library: self, scope, dialect: model.dialect, names: BTreeSet::new() };
        match &model.body {
            Body::Query(template) => uses.template(template),
            Body::Python { entry } => uses.python(entry),
            Body::None => {}
        }
        model
            .pre_statements
            .iter()
            .chain(&model.post_statements)
            .for_each(|template| uses.template(template));
        uses.pairs(&model.physical_properties);
        match &model.kind {
            Kind::UniqueKey { when_matched, merge_filter, .. } => {
                when_matched.iter().chain(merge_filter).for_each(|sql| uses.sql(sql));
            }
            Kind::Custom { materialization, .. } => {
                uses.python(&self.python_name("materialization", materialization)?)
            }
            _ => {}
        }
        let mut affect_rows = uses.names.clone();
        affect_rows.retain(|name| !self.python.get(name).is_some_and(|entry| entry.metadata_only));

        let queries = model.audits.iter().filter_map(|audit| audit.query.as_ref());
        queries.chain(&model.virtual_statements).for_each(|template| uses.template(template));
        model.audits.iter().for_each(|audit| uses.pairs(&audit.arguments));
        uses.pairs(&model.virtual_properties);
        uses.pairs(&model.session_properties);
        for signal in &model.signals {
            uses.python(&self.python_name("signal", &signal.name)?);
            uses.pairs(&signal.arguments);
        }

        let own = &mut model.scope;
        for name in uses.names {
            let before = own.variables.len() + own.jinja_macros.len() + own.python_names.len();
            if let Some(value) = scope.variables.get(&name) {
                config::require_set(value, &format!("the variable `{name}`"))?;
                own.variables.insert(name.clone(), value.clone());
            }
            own.jinja_macros.extend(scope.jinja_macros.get(&name).map(|block| (name.clone(), block.clone())));
            own.python_names.extend(scope.python_names.get(&name).map(|found| (name.clone(), found.clone())));
            for module in self.python.get(&name).into_iter().flat_map(|entry| &entry.modules) {
                own.python_modules
                    .extend(scope.python_modules.get(module).map(|found| (module.clone(), found.clone())));
            }
            let kept = own.variables.len() + own.jinja_macros.len() + own.python_names.len() > before;
            if kept && !affect_rows.contains(&name) {
                own.metadata_only.insert(name);
            }
        }
        Ok(())
    }

    fn python_name(&self, role: &str, name: &str) -> Result<String> {
        let entry = format!("{role}:{}", name.to_lowercase());
        if self.python.contains_key(&entry) {
            return Ok(entry);
        }
        let known = self.python.keys().filter_map(|key| key.strip_prefix(role)?.strip_prefix(':'));
        Err(Error::new(format!("the {role} `{name}` is not defined"))
            .hint(format!("define it in a Python file under {role}s/"))
            .suggest(name, known))
    }
}
