//! dbt's `unit_tests`, as the tests that [`crate::unit_test`] runs.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;

use super::graph::Graph;
use super::jinja::{self, Code, Json, Occasion, Scope, Settings, Wanted};
use super::loader::Workspace;
use super::node::{Node, Resource};
use super::package::File;
use super::properties::Entry;
use super::settings::{items, members};
use super::template::{Role, Template};
use crate::unit_test::UnitTest;
use crate::{Body, Error, Kind, Model, Result, files, yaml};

struct Reader<'a> {
    workspace: &'a Workspace<'a>,
    graph: &'a Graph,
    /// Paths, by package and file name.
    fixtures: HashMap<(usize, String), String>,
}

pub fn is_fixture(file: &File) -> bool {
    file.fqn.len() > 2 && file.fqn[1] == "fixtures"
}

/// `models` are those of the graph's nodes, in their order.
pub fn read_all(
    entries: &[Entry],
    models: &[Model],
    workspace: &Workspace,
    graph: &Graph,
    warnings: &mut Vec<String>,
) -> Result<Vec<UnitTest>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let found = workspace.files(&["test"], &["csv", "sql"])?.into_iter().filter(|(_, file)| is_fixture(file));
    let named = |(package, File { path, .. })| Some(((package, path.rsplit('/').next()?.to_owned()), path));
    let reader = Reader { workspace, graph, fixtures: found.filter_map(named).collect() };
    let mut tests = Vec::new();
    for entry in entries.iter().filter(|entry| entry.values["config"]["enabled"] != false) {
        let name = yaml::plain(&entry.values["model"]);
        let tested = graph.find(&Wanted::Ref { package: None, name: name.clone() }, entry.package, workspace);
        match tested.filter(|&at| graph.nodes[at].resource == Resource::Model) {
            Some(at) => tests.push(
                reader.test(entry, &graph.nodes[at], &models[at]).map_err(|error| entry.locate(error))?,
            ),
            None => warnings.push(format!(
                "{}:{}: {} is left out: no enabled model is named {name}",
                entry.path, entry.line, entry.name
            )),
        }
    }
    Ok(tests)
}

impl Reader<'_> {
    fn test(&self, entry: &Entry, node: &Node, model: &Model) -> Result<UnitTest> {
        if !entry.values["expect"].is_object() {
            return Err(Error::new(format!("the unit test {} has no `expect`", entry.name)));
        }
        let mut expected = self.rows(&entry.values["expect"], entry.package)?;
        expected["partial"] = true.into();
        let input = |given: &Json| Ok((self.table(&given["input"], node)?, self.rows(given, entry.package)?));
        let inputs = items(&entry.values["given"]).map(input).collect::<Result<Settings>>()?;
        let root = &self.workspace.root.path;
        Ok(UnitTest {
            name: entry.name.clone(),
            model: model.key(),
            gateway: None,
            path: root.join(&entry.path),
            line: entry.line,
            root: root.clone(),
            body: Settings::from_iter([
                ("inputs".to_owned(), inputs.into()),
                ("outputs".to_owned(), json!({"query": expected})),
            ]),
            text: entry.text.as_str().into(),
            variant: Some(Arc::new(self.variant(node, model, &entry.values["overrides"])?)),
        })
    }

    /// The table that a `ref(...)`, a `source(...)` or `this` names, as SQL.
    fn table(&self, input: &Json, node: &Node) -> Result<String> {
        let (input, dialect) = (yaml::plain(input), self.workspace.site.dialect);
        if input.trim() == "this" {
            return Ok(node.relation.table_name(dialect).sql(dialect));
        }
        let code = Code::new(format!("{{{{ {input} }}}}"), "", 1);
        let (_, record) = jinja::render(&code, &Arc::new(node.scope(self.workspace)), Occasion::default());
        let relations = self.graph.relations(&record.wanted, node.package, self.workspace)?;
        let unknown =
            || Error::new(format!("an `input` is a ref(...), a source(...) or `this`, not `{input}`"));
        Ok(relations.values().next().ok_or_else(unknown)?.table_name(dialect).sql(dialect))
    }

    /// Given or expected rows, in the form that a SQLMesh test has them.
    fn rows(&self, written: &Json, package: usize) -> Result<Json> {
        let format = written["format"].as_str().unwrap_or("dict");
        let rows = match written["fixture"].as_str() {
            Some(fixture) => {
                let file = format!("{fixture}.{format}");
                let missing = || Error::new(format!("there is no {file} under tests/fixtures"));
                let path = self.fixtures.get(&(package, file.clone())).ok_or_else(missing)?;
                files::read(&self.workspace.root.path.join(path))?.into()
            }
            None => written["rows"].clone(),
        };
        match format {
            _ if rows.is_null() => Ok(json!({"rows": []})),
            "dict" => Ok(json!({"rows": rows})),
            "csv" => Ok(json!({"format": "csv", "rows": rows})),
            "sql" => Ok(json!({"query": rows})),
            other => Err(Error::new(format!("the `format` is dict, csv or sql, not `{other}`"))),
        }
    }

    /// The model's query alone, under a test's overrides, and with no batch to filter its inputs.
    fn variant(&self, node: &Node, model: &Model, overrides: &Json) -> Result<Model> {
        let mut relations = self.graph.relations(&node.wanted, node.package, self.workspace)?;
        relations.values_mut().for_each(|relation| relation.location = None);
        let mut scope = Scope { relations: Some(relations), ..node.scope(self.workspace) };
        let given = |key| members(&overrides[key]).map(|(name, value)| (name.clone(), value.clone()));
        Arc::make_mut(&mut scope.vars).extend(given("vars"));
        scope.env.extend(given("env_vars").map(|(name, value)| (name, Some(yaml::plain(&value)))));
        scope.overrides = given("macros").collect();
        let mut variant = self.workspace.blank(model.name.clone(), Kind::Full)?;
        variant.path = model.path.clone();
        variant.body =
            Body::Query(crate::Template::Dbt(Template::new(&node.code, &Arc::new(scope), Role::Query)?));
        if variant.outgrows_its_sample() {
            variant.parents = model.parents.clone();
        }
        variant.analyze()?;
        Ok(variant)
    }
}
