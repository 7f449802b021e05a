//! A dbt project's files, to models.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use mesh_sql::TableName;
use mesh_time::Cron;
use rayon::prelude::*;

use super::graph::Graph;
use super::jinja::{self, Code, Library, Scope, Settings, Site, scan};
use super::node::{Node, Resource};
use super::package::{self, File, Package};
use super::properties::{self, Entry, SourceTable};
use super::settings::items;
use super::template::{Role, Template};
use super::{data_test, materialization, unit_test};
use crate::{Config, Error, Hooks, Kind, Loaded, Model, Result, Root, files, yaml};

const RESOURCE_PATHS: [&str; 6] = ["model", "seed", "snapshot", "test", "macro", "analysis"];

/// What is known before any model is read.
pub struct Workspace<'a> {
    pub root: &'a Root,
    pub packages: Vec<Package>,
    pub site: Arc<Site>,
    pub macros: Arc<Library>,
    /// The calls that name a node's database, schema and table.
    pub naming: [Code; 3],
    catalog: Option<String>,
}

/// The models of a folder that has a `dbt_project.yml`.
pub(crate) fn load(config: &Config, root: &Root) -> Result<Loaded> {
    let workspace = Workspace::read(config, root)?;
    let (entries, nodes) = rayon::join(|| workspace.entries(), || workspace.nodes());
    let mut warnings = Vec::new();
    let nodes = nodes?;
    let (unit_tests, entries): (Vec<_>, _) =
        entries?.into_iter().partition(|entry| entry.list == "unit_tests");
    let (nodes, sources) = workspace.describe(nodes, entries, &mut warnings)?;
    let nodes = in_order(nodes, |mut node| node.parse(&workspace).map(|()| node))?;
    let enabled = nodes.into_iter().filter(|node| node.config.is_enabled() == Ok(true));
    let (singular, nodes) = enabled.partition(|node| node.resource == Resource::Test);
    let graph = Graph::new(nodes, sources)?;

    let mut models = in_order(&graph.nodes, |node| {
        materialization::model(node, &workspace, &graph).map_err(|error| node.locate(error))
    })?;
    let tests = unit_test::read_all(&unit_tests, &models, &workspace, &graph, &mut warnings)?;
    data_test::attach(singular, &mut models, &workspace, &graph, &mut warnings)?;
    let models = in_order(models, |mut model| match model.analyze() {
        Ok(()) => Ok(model),
        Err(error) => Err(error.in_file(&model.path).at_line(1)),
    })?;
    Ok(Loaded { models, hooks: workspace.hooks(&graph)?, tests, warnings })
}

/// Maps in parallel. Of several errors, it is always the first that is reported.
pub fn in_order<I: IntoParallelIterator, T: Send>(
    inputs: I,
    work: impl Fn(I::Item) -> Result<T> + Send + Sync,
) -> Result<Vec<T>> {
    inputs.into_par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}

impl<'a> Workspace<'a> {
    fn read(config: &Config, root: &'a Root) -> Result<Workspace<'a>> {
        crate::config::require_set(&root.dbt["target"]["schema"], "the target's `schema`")?;
        let packages = package::read_all(root)?;
        let order = |entry: &jinja::Json| {
            (yaml::plain(&entry["macro_namespace"]), items(&entry["search_order"]).map(yaml::plain).collect())
        };
        let site = Arc::new(Site {
            dialect: root.dialect,
            packages: packages.iter().map(|package| package.name.clone()).collect(),
            target: root.dbt["target"].clone(),
            dispatch: items(&packages[0].settings["dispatch"]).map(order).collect(),
        });
        let mut macros = Library::default();
        for package in &packages {
            let mut found = package.files(&root.path, "macro", &["sql"])?;
            found.extend(package.files(&root.path, "test", &["sql"])?.into_iter().filter(is_generic_test));
            let parse = |file: File| {
                jinja::parse_macros(&files::read(&root.path.join(&file.path))?, &file.path, &package.name)
            };
            for defined in in_order(found, parse)?.into_iter().flatten() {
                if let Some(first) = macros.get(&defined.package, &defined.name) {
                    let error = Error::new(format!("there are two macros named {}", defined.name))
                        .hint(format!("the other is in {}", first.code.path));
                    return Err(error.in_file(&defined.code.path).at_line(defined.code.line));
                }
                macros.insert(Arc::new(defined));
            }
        }
        let naming = ["database", "schema", "alias"]
            .map(|part| Code::new(format!("{{{{ return(generate_{part}_name(custom, model)) }}}}"), "", 1));
        Ok(Workspace {
            root,
            packages,
            site,
            macros: Arc::new(macros),
            naming,
            catalog: config.naming.default_catalog.clone(),
        })
    }

    pub fn scope(&self, package: usize) -> Scope {
        let Package { name, vars, .. } = &self.packages[package];
        let (site, macros) = (self.site.clone(), self.macros.clone());
        Scope {
            site,
            package: name.clone(),
            macros,
            vars: vars.clone(),
            env: BTreeMap::new(),
            relations: None,
            this: None,
            node: jinja::Json::Null,
            overrides: Settings::new(),
        }
    }

    /// The files of some kinds of resource in every package, each once, with its package.
    pub fn files(&self, kinds: &[&str], extensions: &[&str]) -> Result<Vec<(usize, File)>> {
        let mut found = BTreeMap::new();
        for (index, package) in self.packages.iter().enumerate() {
            for kind in kinds {
                found.extend(
                    package
                        .files(&self.root.path, kind, extensions)?
                        .into_iter()
                        .map(|file| ((index, file.path.clone()), (index, file))),
                );
            }
        }
        Ok(found.into_values().collect())
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let mut docs = Settings::new();
        let mut kinds = RESOURCE_PATHS.to_vec();
        kinds.push("docs");
        for (_, file) in self.files(&kinds, &["md"])?.into_iter().rev() {
            let text = files::read(&self.root.path.join(&file.path))?;
            let blocks = scan::blocks(&text, &["docs"]).map_err(|error| error.in_file(&file.path))?;
            docs.extend(blocks.into_iter().map(|block| (block.name.to_owned(), block.body.trim().into())));
        }
        let docs = Arc::new(Settings::from_iter([("_docs".to_owned(), docs.into())]));
        let scopes: Vec<_> = (0..self.packages.len()).map(|package| Arc::new(self.scope(package))).collect();
        let read = |(package, file): (usize, File)| {
            properties::read(&self.root.path, &file, package, &scopes[package], &docs)
        };
        Ok(in_order(self.files(&RESOURCE_PATHS, &["yml", "yaml"])?, read)?.into_iter().flatten().collect())
    }

    fn nodes(&self) -> Result<Vec<Node>> {
        if let Some((_, file)) = self.files(&["model"], &["py"])?.first() {
            let error = Error::new("dbt's Python models are not supported")
                .hint("if the file is no model, list it in .dbtignore");
            return Err(error.in_file(&file.path).at_line(1));
        }
        let mut found = Vec::new();
        for resource in [Resource::Model, Resource::Seed, Resource::Snapshot, Resource::Test] {
            let files =
                self.files(&[resource.name()], &[if resource == Resource::Seed { "csv" } else { "sql" }])?;
            let files = files.into_iter().filter(|(_, file)| {
                resource != Resource::Test || !(is_generic_test(file) || unit_test::is_fixture(file))
            });
            found.extend(files.map(|(package, file)| (resource, package, file)));
        }
        let nodes = in_order(found, |(resource, package, file)| {
            let text = if resource == Resource::Seed {
                String::new()
            } else {
                files::read(&self.root.path.join(&file.path))?
            };
            if resource != Resource::Snapshot {
                return Ok(vec![Node::new(resource, package, file.fqn, Code::new(text, &file.path, 1))]);
            }
            let snapshot = |block: scan::Block| {
                let fqn = [&file.fqn[..], &[block.name.to_owned()]].concat();
                Node::new(resource, package, fqn, Code::new(block.body, &file.path, block.line))
            };
            Ok(scan::blocks(&text, &["snapshot"])
                .map_err(|error| error.in_file(&file.path))?
                .into_iter()
                .map(snapshot)
                .collect())
        })?;
        Ok(nodes.into_iter().flatten().collect())
    }

    /// Gives each node its entry in schema YAML, and makes the snapshots and sources that only YAML declares.
    fn describe(
        &self,
        mut nodes: Vec<Node>,
        entries: Vec<Entry>,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<Node>, Vec<SourceTable>)> {
        let described = nodes.iter().enumerate().filter(|(_, node)| node.resource != Resource::Test);
        let mut positions: HashMap<String, Vec<usize>> = HashMap::new();
        described.for_each(|(at, node)| positions.entry(node.name().to_owned()).or_default().push(at));
        let mut sources = Vec::new();
        for entry in entries {
            let named = positions.get(&entry.name).map_or(&[][..], Vec::as_slice);
            match entry.list {
                "sources" => {
                    let own = &self.packages[entry.package].settings["sources"];
                    let root = if entry.package == 0 {
                        &jinja::Json::Null
                    } else {
                        &self.packages[0].settings["sources"]
                    };
                    sources.extend(properties::source_tables(
                        &entry,
                        [own, root],
                        &self.site.target,
                        self.site.dialect,
                    )?);
                }
                _ if entry.values.get("versions").is_some() => {
                    let error = Error::new("model versions are not supported")
                        .hint("give each version a model of its own");
                    return Err(error.in_file(&entry.path).at_line(entry.line_of(&["versions:"])));
                }
                "snapshots" if let Some(relation) = entry.values["relation"].as_str() => {
                    let code =
                        Code::new(format!("select * from {{{{ {relation} }}}}"), &entry.path, entry.line);
                    let node = Node::new(
                        Resource::Snapshot,
                        entry.package,
                        [&entry.fqn[..], std::slice::from_ref(&entry.name)].concat(),
                        code,
                    );
                    nodes.push(Node { text: entry.text.clone(), entry: Some(entry), ..node });
                }
                _ if named.is_empty() => warnings.push(format!(
                    "{}:{}: there is no model, seed or snapshot named {}",
                    entry.path, entry.line, entry.name
                )),
                _ => {
                    let own: Vec<_> =
                        named.iter().copied().filter(|&at| nodes[at].package == entry.package).collect();
                    for &at in if own.is_empty() { named } else { &own } {
                        if let Some(first) = nodes[at].entry.replace(entry.clone()) {
                            let error = Error::new(format!("{} is described twice", entry.name))
                                .hint(format!("the other is at {}:{}", first.path, first.line));
                            return Err(entry.locate(error));
                        }
                    }
                }
            }
        }
        Ok((nodes, sources))
    }

    /// A model with no query, and the schedule that `model_defaults` gives.
    pub fn blank(&self, name: TableName, kind: Kind) -> Result<Model> {
        let default = |key| self.root.model_defaults.get(key).map(yaml::plain);
        let mut model = Model::new(name.relative_to(self.catalog.as_deref()), kind, self.site.dialect);
        (model.project, model.default_catalog, model.start) =
            (self.root.project.clone(), self.catalog.clone(), default("start"));
        if let Some(cron) = default("cron") {
            model.cron = Cron::parse(&cron, default("cron_tz").as_deref())?;
            model.unit = model.cron.unit()?;
        }
        // dbt runs up to the moment, which is what `run --ignore-cron` then does.
        model.allow_partials = true;
        Ok(model)
    }

    /// The root project's hooks run after those of its packages.
    fn hooks(&self, graph: &Graph) -> Result<Option<Hooks>> {
        let mut model = self.blank(TableName::new(None, "", "hooks"), Kind::Embedded)?;
        for index in (1..self.packages.len()).chain([0]) {
            let package = &self.packages[index];
            let path = files::relative(&self.root.path, &package.folder.join("dbt_project.yml"));
            for (key, statements) in
                [("on-run-start", &mut model.pre_statements), ("on-run-end", &mut model.post_statements)]
            {
                for hook in items(&package.settings[key]) {
                    let code = Code::new(
                        yaml::plain(hook),
                        &path,
                        yaml::line_of(&package.text, &[key]).unwrap_or(1),
                    );
                    let (outcome, record) =
                        jinja::render(&code, &Arc::new(self.scope(index)), jinja::Occasion::default());
                    let relations = outcome.and_then(|_| graph.relations(&record.wanted, index, self));
                    let relations = Some(relations.map_err(|error| error.in_file(&path).at_line(code.line))?);
                    let scope = Arc::new(Scope { relations, ..self.scope(index) });
                    statements.push(crate::Template::Dbt(Template::new(&code, &scope, Role::Hook)?));
                }
            }
        }
        Ok((!model.pre_statements.is_empty() || !model.post_statements.is_empty()).then_some(Hooks(model)))
    }
}

fn is_generic_test(file: &File) -> bool {
    file.fqn.len() > 2 && file.fqn[1] == "generic"
}
