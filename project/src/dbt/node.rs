//! One model, seed, snapshot or test, from its file to its settings, its references and its name.

use std::sync::Arc;

use serde_json::json;

use super::jinja::{self, Code, Json, Occasion, Relation, Scope, Wanted};
use super::loader::Workspace;
use super::package::HOOK_KEYS;
use super::properties::Entry;
use super::settings::{Layered, items, members};
use crate::{Error, Result, yaml};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Model,
    Seed,
    Snapshot,
    Test,
}

impl Resource {
    pub fn name(self) -> &'static str {
        match self {
            Resource::Model => "model",
            Resource::Seed => "seed",
            Resource::Snapshot => "snapshot",
            Resource::Test => "test",
        }
    }
}

pub struct Node {
    pub resource: Resource,
    pub package: usize,
    /// The package's name, the folders, and the node's own name.
    pub fqn: Vec<String>,
    pub code: Code,
    /// As the user wrote it.
    pub text: String,
    pub entry: Option<Entry>,
    pub config: Layered,
    pub wanted: Vec<Wanted>,
    pub relation: Relation,
    /// A test that stands for a contract's constraint, which no setting may weaken.
    pub is_constraint: bool,
}

impl Node {
    pub fn new(resource: Resource, package: usize, fqn: Vec<String>, code: Code) -> Node {
        let text = code.text.clone();
        Node {
            resource,
            package,
            fqn,
            code,
            text,
            entry: None,
            config: Layered::default(),
            wanted: Vec::new(),
            relation: Relation::default(),
            is_constraint: false,
        }
    }

    pub fn name(&self) -> &str {
        self.fqn.last().map_or("", String::as_str)
    }

    /// What schema YAML says under `key`.
    pub fn property(&self, key: &str) -> &Json {
        self.entry.as_ref().map_or(&Json::Null, |entry| &entry.values[key])
    }

    /// Places an error at the setting that it names, where the file has it.
    pub fn locate(&self, error: Error) -> Error {
        let at = error.cause.split('`').skip(1).step_by(2).find_map(|quoted| self.code.text.find(quoted));
        let line = self.code.line + at.map_or(0, |at| crate::files::line_at(&self.code.text, at) - 1);
        error.in_file(&self.code.path).at_line(line)
    }

    /// Its hooks under `key`, each as code.
    pub fn hooks(&self, key: &str) -> Vec<Code> {
        let code = |hook: &Json| {
            Code::new(yaml::plain(hook.get("sql").unwrap_or(hook)), &self.code.path, self.code.line)
        };
        self.config.get(key).into_iter().flat_map(items).map(code).collect()
    }

    /// dbt's `model` variable.
    fn variable(&self, workspace: &Workspace) -> Json {
        let (package, relation) = (&workspace.packages[self.package].name, &self.relation);
        let mut config = self.config.0.clone();
        config.retain(|key, _| !HOOK_KEYS.contains(&key.as_str()));
        json!({
            "name": self.name(), "package_name": package, "resource_type": self.resource.name(), "fqn": self.fqn,
            "unique_id": format!("{}.{package}.{}", self.resource.name(), self.name()),
            "path": self.fqn[1..].join("/") + if self.resource == Resource::Seed { ".csv" } else { ".sql" },
            "original_file_path": self.code.path,
            "database": relation.database, "schema": relation.schema, "alias": relation.identifier,
            "tags": self.config.list("tags"), "meta": self.config.get("meta").unwrap_or(&json!({})), "config": config,
        })
    }

    /// The scope of the first pass, in which `ref` only takes note.
    pub fn scope(&self, workspace: &Workspace) -> Scope {
        Scope {
            this: Some(self.relation.clone()),
            node: self.variable(workspace),
            ..workspace.scope(self.package)
        }
    }

    /// Runs the first pass, and works out the node's settings and name.
    pub fn parse(&mut self, workspace: &Workspace) -> Result<()> {
        let target = &workspace.site.target;
        let text = |value: &Json| value.as_str().map(str::to_owned);
        self.relation = Relation {
            database: text(&target["database"]),
            schema: text(&target["schema"]),
            identifier: Some(self.name().to_owned()),
            ..Relation::default()
        };
        self.config = self.layered(workspace, &[]);
        let scope = Arc::new(self.scope(workspace));
        let (outcome, record) = jinja::render(&self.code, &scope, Occasion::default());
        self.config = self.layered(workspace, &record.configs);
        if !self.config.is_enabled().map_err(|error| self.locate(error))? {
            return Ok(());
        }
        outcome?;
        self.wanted = record.wanted;
        if self.resource != Resource::Test {
            self.relation = self.named(workspace).map_err(|error| self.locate(error))?;
        }
        for hook in ["pre_hook", "post_hook", "sql_header"]
            .into_iter()
            .flat_map(|key| self.hooks(key))
            .collect::<Vec<_>>()
        {
            let (outcome, record) = jinja::render(&hook, &scope, Occasion::default());
            outcome?;
            self.wanted.extend(record.wanted);
        }
        Ok(())
    }

    /// The root project has the last word on a package's resources.
    fn layered(&self, workspace: &Workspace, inline: &[jinja::Settings]) -> Layered {
        let keys: &[&str] = match self.resource {
            Resource::Model => &["models"],
            Resource::Seed => &["seeds"],
            Resource::Snapshot => &["snapshots"],
            Resource::Test if self.is_constraint => &[],
            Resource::Test => &["tests", "data_tests"],
        };
        let mut config = Layered::default();
        let add_trees = |config: &mut Layered, package: usize| {
            keys.iter()
                .for_each(|key| config.add_tree(&workspace.packages[package].settings[key], &self.fqn));
        };
        add_trees(&mut config, self.package);
        if let Some(entry) = &self.entry {
            config.add(members(&entry.values).filter(|(key, _)| ["meta", "tags"].contains(&key.as_str())));
        }
        config.add(members(self.property("config")));
        inline.iter().for_each(|layer| config.add(layer));
        if self.package != 0 {
            add_trees(&mut config, 0);
        }
        config
    }

    fn named(&self, workspace: &Workspace) -> Result<Relation> {
        let dialect = workspace.site.dialect;
        let part = |part: &str, quoting: &str, code: &Code| -> Result<Option<String>> {
            let custom = self.config.text(part);
            let fixed = self.config.text(&format!("target_{part}"));
            let packages = [self.package, 0].map(|package| &workspace.packages[package].name);
            let names = [
                format!("generate_{part}_name"),
                format!("default__generate_{part}_name"),
                format!("{dialect}__generate_{part}_name"),
            ];
            let is_overridden = names
                .iter()
                .any(|name| packages.iter().any(|package| workspace.macros.get(package, name).is_some()));
            let name = match (fixed, &custom, part) {
                (Some(fixed), ..) => Some(fixed),
                (None, None, "database") if !is_overridden => self.relation.database.clone(),
                (None, None, "schema") if !is_overridden => self.relation.schema.clone(),
                (None, None, _) if !is_overridden => self.relation.identifier.clone(),
                (None, ..) => {
                    let extra = Arc::new(jinja::Settings::from_iter([("custom".to_owned(), json!(custom))]));
                    let name = jinja::render(
                        code,
                        &Arc::new(self.scope(workspace)),
                        Occasion { extra, ..Occasion::default() },
                    )
                    .0;
                    let name = name.map_err(|error| Error::new(error.cause))?;
                    name.as_str()
                        .map(|name| name.trim().to_owned())
                        .filter(|name| !name.is_empty() && name != "None")
                }
            };
            let policies = [self.config.get("quoting"), workspace.packages[0].settings.get("quoting")];
            let quoted = policies.into_iter().find_map(|policy| policy?[quoting].as_bool()).unwrap_or(true);
            Ok(name.map(|name| if quoted { name } else { dialect.normalize(&name, false) }))
        };
        let [database, schema, alias] = &workspace.naming;
        let kind = match self.config.text("materialized").as_deref() {
            Some("ephemeral") => "cte",
            Some("view") | None if self.resource == Resource::Model => "view",
            _ => "table",
        };
        let missing = |part| Error::new(format!("generate_{part}_name gives no name for {}", self.name()));
        Ok(Relation {
            database: part("database", "database", database)?,
            schema: Some(part("schema", "schema", schema)?.ok_or_else(|| missing("schema"))?),
            identifier: Some(part("alias", "identifier", alias)?.ok_or_else(|| missing("alias"))?),
            kind: Some(kind.to_owned()),
            event_time: self.config.text("event_time"),
            location: None,
        })
    }
}
