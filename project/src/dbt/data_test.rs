//! Generic and singular tests, as audits.
//!
//! A test is an audit of a model where it can run before that model is published. Any other, such
//! as one on a source or across unrelated models, is an audit of its own that follows what it reads.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use mesh_sql::{Dialect, TableName};
use serde_json::json;

use super::graph::Graph;
use super::jinja::{Code, Json, Scope, Settings, Wanted, scan};
use super::loader::{Workspace, in_order};
use super::node::{Node, Resource};
use super::properties::Entry;
use super::settings::{items, members};
use super::template::{Role, Template};
use crate::{Audit, Error, Kind, Model, Result, yaml};

/// Beside a generic test's arguments, these are its settings.
const SETTINGS: [&str; 13] = [
    "severity",
    "tags",
    "enabled",
    "where",
    "limit",
    "warn_if",
    "error_if",
    "fail_calc",
    "store_failures",
    "store_failures_as",
    "meta",
    "schema",
    "alias",
];
/// They judge each row on its own, so checking batch by batch is checking the table.
const ROW_BY_ROW: [&str; 3] = ["not_null", "accepted_values", "relationships"];

struct Test {
    node: Node,
    /// The node that schema YAML puts it on.
    owner: Option<usize>,
    generic: Option<String>,
}

/// `models` are those of the graph's nodes, in the same order. Standalone audits are added to them.
pub fn attach(
    singular: Vec<Node>,
    models: &mut Vec<Model>,
    workspace: &Workspace,
    graph: &Graph,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let on_nodes = graph.nodes.iter().enumerate().filter_map(|(at, node)| {
        let wanted = Wanted::Ref {
            package: Some(workspace.packages[node.package].name.clone()),
            name: node.name().to_owned(),
        };
        Some((node.entry.as_ref()?, wanted, Some(at)))
    });
    let on_sources = graph.sources.iter().map(|table| {
        (&table.entry, Wanted::Source { source: table.source.clone(), table: table.entry.name.clone() }, None)
    });
    let declared = in_order(on_nodes.chain(on_sources).collect::<Vec<_>>(), |(entry, subject, owner)| {
        let contracted = owner.is_some_and(|at| graph.nodes[at].config.enforces_contract());
        let tests = declarations(entry, contracted).into_iter().map(|(test, column, is_constraint)| {
            generic(&test, column, is_constraint, entry, &subject, workspace)
        });
        tests.map(|test| test.map(|test| Test { owner, ..test })).collect::<Result<Vec<_>>>()
    })?;
    let singular = singular.into_iter().map(|node| Test { node, owner: None, generic: None });
    let tests: Vec<_> = declared
        .into_iter()
        .flatten()
        .chain(singular)
        .filter(|test| test.node.config.is_enabled() == Ok(true))
        .collect();
    let parents: Vec<Vec<usize>> = graph.nodes.iter().map(|node| read_by(node, workspace, graph)).collect();
    let built = in_order(&tests, |test| {
        let relations = match graph.relations(&test.node.wanted, test.node.package, workspace) {
            Ok(relations) => relations,
            // As with dbt, a test goes when what it reads is disabled.
            Err(error) => {
                return Ok(Err(format!(
                    "{}:{}: the test {} is not run: {}",
                    test.node.code.path,
                    test.node.code.line,
                    test.node.name(),
                    error.cause
                )));
            }
        };
        let scope = Arc::new(Scope { relations: Some(relations), ..test.node.scope(workspace) });
        let audits = audits(&test.node, &scope).map_err(|error| test.node.locate(error))?;
        // An audit is rendered before its batch is written, so one that queries while rendering comes after.
        let queries = audits.iter().any(
            |audit| matches!(&audit.query, Some(crate::Template::Dbt(query)) if !query.is_cheap_to_render()),
        );
        let host = host(test, read_by(&test.node, workspace, graph), models, &parents).filter(|_| !queries);
        Ok(Ok((audits, host, scope)))
    })?;

    let mut taken: HashSet<String> = models.iter().map(Model::key).collect();
    for (test, built) in tests.iter().zip(built) {
        match built {
            Err(warning) => warnings.push(warning),
            Ok((audits, Some(host), _)) => {
                for mut audit in audits {
                    audit.name = unused(&audit.name, |name| {
                        models[host].audits.iter().all(|other| other.name != name)
                    });
                    models[host].audits.push(audit);
                }
            }
            Ok((audits, None, scope)) => {
                let name = unused(&test.node.name().to_lowercase(), |name| taken.insert(name.to_owned()));
                let mut model = workspace.blank(TableName::new(None, "", &name), Kind::Audit)?;
                let read =
                    scope.relations.iter().flatten().filter(|(_, relation)| relation.location.is_none());
                model.parents =
                    read.map(|(_, relation)| model.key_of(&relation.table_name(model.dialect))).collect();
                (model.path, model.text, model.tags) =
                    (test.node.code.path.clone(), test.node.text.clone(), test.node.config.list("tags"));
                model.audits = audits;
                models.push(model);
            }
        }
    }
    Ok(())
}

fn unused(name: &str, mut is_free: impl FnMut(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    [name.to_owned()].into_iter().chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}

fn read_by(node: &Node, workspace: &Workspace, graph: &Graph) -> Vec<usize> {
    node.wanted.iter().filter_map(|wanted| graph.find(wanted, node.package, workspace)).collect()
}

/// The model to audit: one that is built after all else that the test reads.
fn host(test: &Test, read: Vec<usize>, models: &[Model], parents: &[Vec<usize>]) -> Option<usize> {
    let follows_the_rest = |host: usize| {
        let mut missing: BTreeSet<usize> = read.iter().copied().collect();
        let (mut seen, mut pending) = (HashSet::new(), vec![host]);
        while let Some(at) = pending.pop().filter(|_| !missing.is_empty()) {
            missing.remove(&at);
            pending.extend(parents[at].iter().filter(|parent| seen.insert(**parent)));
        }
        missing.is_empty()
    };
    // An audit of a time-range model sees only the batch.
    let fits = |host: usize| match models[host].kind {
        Kind::TimeRange { .. } => {
            test.owner == Some(host) && test.generic.as_deref().is_some_and(|name| ROW_BY_ROW.contains(&name))
        }
        ref kind => kind.has_table(),
    };
    let candidates = if test.generic.is_some() { test.owner.as_slice() } else { &read };
    candidates.iter().copied().find(|&host| fits(host) && follows_the_rest(host))
}

/// The tests of an entry, each with its column and whether it is a constraint of an enforced contract.
fn declarations(entry: &Entry, contracted: bool) -> Vec<(Json, Option<&Json>, bool)> {
    let levels = [(&entry.values, None)]
        .into_iter()
        .chain(items(&entry.values["columns"]).map(|column| (column, Some(column))));
    let mut found = Vec::new();
    for (level, column) in levels {
        found.extend(
            items(&level["tests"])
                .chain(items(&level["data_tests"]))
                .map(|test| (test.clone(), column, false)),
        );
        for constraint in items(&level["constraints"]).filter(|_| contracted) {
            let columns = column.map_or(&constraint["columns"], |column| &column["name"]);
            let arguments = json!({"type": constraint["type"], "columns": items(columns).collect::<Vec<_>>(), "expression": constraint["expression"]});
            found.push((json!({"constraint": {"arguments": arguments}}), None, true));
        }
    }
    found
}

/// A test in schema YAML, as a node whose code calls the test's macro.
fn generic(
    declared: &Json,
    column: Option<&Json>,
    is_constraint: bool,
    entry: &Entry,
    subject: &Wanted,
    workspace: &Workspace,
) -> Result<Test> {
    let (test, body) = match declared {
        Json::String(name) => (name.clone(), &Json::Null),
        Json::Object(map) if map.contains_key("test_name") => (yaml::plain(&declared["test_name"]), declared),
        Json::Object(map) if let (Some((name, body)), 1) = (map.iter().next(), map.len()) => {
            (name.clone(), body)
        }
        _ => {
            return Err(entry.locate(
                Error::new(format!("`{declared}` is not a test"))
                    .hint("indent a test's arguments under its name"),
            ));
        }
    };
    let column_name = column.map(|column| yaml::plain(&column["name"]));
    let line = entry
        .line_of(&[&column_name.as_ref().map(|name| format!("name: {name}")).unwrap_or_default(), &test]);
    let mut arguments = Settings::new();
    if let (Some(column), Some(name)) = (column, &column_name) {
        let name = if column["quote"] == true { workspace.site.dialect.ident(name) } else { name.clone() };
        arguments.insert("column_name".to_owned(), name.into());
    }
    let is_setting = |key: &String| SETTINGS.contains(&key.as_str());
    let is_own =
        |key: &String| ["test_name", "name", "description", "config", "arguments"].contains(&key.as_str());
    let given =
        members(body).filter(|(key, _)| !is_setting(key) && !is_own(key)).chain(members(&body["arguments"]));
    arguments.extend(given.map(|(key, value)| (key.clone(), value.clone())));
    let settings: Vec<_> =
        members(body).filter(|(key, _)| is_setting(key)).chain(members(&body["config"])).collect();

    let (package, short) = test
        .rsplit_once('.')
        .map_or((String::new(), &*test), |(package, name)| (format!("{package}."), name));
    let callee = format!("{package}test_{short}");
    let keywords = |pairs: &mut dyn Iterator<Item = (&String, &Json)>| {
        pairs.map(|(key, value)| format!("{key}={}, ", expression(value))).collect::<String>()
    };
    let code = format!(
        "{{% if {callee} is undefined %}}{{{{ exceptions.raise_compiler_error({}) }}}}{{% endif %}}\
         {{% do config({}) %}}{{{{ {callee}(model=get_where_subquery(builtins.{}), {}) }}}}{}",
        json!(format!("there is no test `{test}`")),
        keywords(&mut settings.iter().copied()),
        subject.key(),
        keywords(&mut arguments.iter()),
        // What YAML says wins over what the test's macro says.
        if settings.is_empty() {
            String::new()
        } else {
            format!("{{% do config({}) %}}", keywords(&mut settings.iter().copied()))
        },
    );
    let parts = [Some(test.replace('.', "_")), Some(entry.name.clone()), column_name];
    let name = body
        .get("name")
        .map_or_else(|| parts.into_iter().flatten().collect::<Vec<_>>().join("_"), yaml::plain);
    let fqn = [&entry.fqn[..], &[name.replace(|c: char| !c.is_alphanumeric(), "_")]].concat();
    let mut node = Node::new(Resource::Test, entry.package, fqn, Code::new(code, &entry.path, line));
    node.text = format!("{test} on {}: {}", subject.key(), Json::from(arguments));
    node.is_constraint = is_constraint;
    node.parse(workspace)?;
    Ok(Test { node, owner: None, generic: Some(test) })
}

/// A YAML value as Jinja code. A string may itself be a call of `ref`, or hold Jinja.
fn expression(value: &Json) -> String {
    let is_call = |text: &str| {
        text.trim().ends_with(')')
            && ["ref", "source", "var", "env_var"].iter().any(|name| {
                text.trim().strip_prefix(name).is_some_and(|rest| rest.trim_start().starts_with('('))
            })
    };
    match value {
        Json::Null => "none".to_owned(),
        Json::String(text) if is_call(text) => text.replace('\n', " "),
        Json::String(text) if let Some(code) = scan::sole_expression(text) => {
            format!("({})", code.replace('\n', " "))
        }
        Json::String(text) if scan::has_jinja(text) => format!("render({value})"),
        Json::Array(items) => format!("[{}]", items.iter().map(expression).collect::<Vec<_>>().join(", ")),
        Json::Object(map) => {
            let members = map.iter().map(|(key, value)| format!("{}: {}", json!(key), expression(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}

/// One audit for the threshold that fails the test, and one for the threshold that warns, where they differ.
fn audits(node: &Node, scope: &Arc<Scope>) -> Result<Vec<Audit>> {
    let (config, dialect): (_, Dialect) = (&node.config, scope.site.dialect);
    let mut query = Template::new(&node.code, scope, Role::Query)?;
    if let Some(limit) = config.count("limit")? {
        query = query.wrapped("select * from (\n", &format!("\n) as limited limit {limit}"));
    }
    let setting = |key, default: &str| config.text(key).unwrap_or(default.to_owned());
    let (measure, error_if, warn_if) =
        (setting("fail_calc", "count(*)"), setting("error_if", "!=0"), setting("warn_if", "!=0"));
    let is_any = |threshold: &str| ["!=0", "<>0", ">0"].contains(&&*threshold.replace(' ', ""));
    let thresholds = match &*setting("severity", "error").to_lowercase() {
        "warn" => vec![(warn_if, false)],
        "error" if error_if == warn_if || is_any(&error_if) => vec![(error_if, true)],
        "error" => vec![(error_if, true), (warn_if, false)],
        other => return Err(Error::new(format!("`severity` is error or warn, not `{other}`"))),
    };
    let audit = |(index, (threshold, blocking)): (usize, (String, bool))| {
        let query = match measure == "count(*)" && is_any(&threshold) {
            true => query.clone(),
            false => query.clone().wrapped(
                &format!("select * from (select {measure} as failures from (\n"),
                &format!("\n) as tested) as measured where failures {threshold}"),
            ),
        };
        let name = if index == 0 { node.name().to_owned() } else { format!("{}_warning", node.name()) };
        Audit { name, arguments: Vec::new(), blocking, dialect, query: Some(crate::Template::Dbt(query)) }
    };
    Ok(thresholds.into_iter().enumerate().map(audit).collect())
}
