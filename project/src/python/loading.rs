//! Imports a project's Python, and takes in what it defines.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use mesh_python::Host;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::decode;
use crate::config::Variables;
use crate::definition::{Definition, Library, Properties, PythonEntry};
use crate::{Body, Error, PythonModule, PythonName, Result, Root, Template};
use crate::{files, syntax, yaml};

/// The folders whose Python is imported, in that order.
const FOLDERS: [&str; 4] = ["macros", "signals", "materializations", "models"];

#[derive(Deserialize)]
struct Found {
    entries: BTreeMap<String, FoundEntry>,
    modules: BTreeMap<String, PythonModule>,
    models: Vec<FoundModel>,
}

#[derive(Deserialize)]
struct FoundEntry {
    #[serde(flatten)]
    name: PythonName,
    #[serde(flatten)]
    needs: PythonEntry,
}

#[derive(Deserialize)]
struct FoundModel {
    entry: String,
    line: u32,
    is_sql: bool,
    properties: Map<String, Value>,
}

/// The `config` of a `config.py`, in the shape of a `config.yaml`.
pub(crate) fn config(folder: &Path, environment: &Variables) -> Result<Value> {
    Ok(Host::start()?.call(
        &json!({"task": "config", "root": folder, "environment": environment}),
        &mut mesh_python::no_answers,
    )?)
}

/// Adds the project's Python names to the library, and returns its Python models with their lines.
pub(crate) fn load(root: &Root, library: &mut Library) -> Result<Vec<(Definition, u32)>> {
    let mut paths = Vec::new();
    for folder in FOLDERS {
        paths.extend(files::find(&root.path, folder, &["py"], &root.ignored)?);
    }
    // `init` and git leave empty __init__.py files about, which are no reason to need Python.
    paths.retain(|path| {
        files::read(path).is_ok_and(|text| !text.trim().is_empty()) || !path.ends_with("__init__.py")
    });
    let plugins = uses_plugins(root)?;
    if paths.is_empty() && !plugins {
        return Ok(Vec::new());
    }
    let request = json!({"task": "load", "root": root.path, "paths": paths, "plugins": plugins, "dialect": root.dialect});
    let found: Found = decode(Host::start()?.call(&request, &mut mesh_python::no_answers)?)?;
    library.scope.python_modules =
        found.modules.into_iter().map(|(name, module)| (name, Arc::new(module))).collect();
    for (entry, FoundEntry { name, needs }) in found.entries {
        library.scope.python_names.insert(entry.clone(), name);
        library.python.insert(entry, needs);
    }
    found.models.into_iter().map(|model| Ok((definition(&model, library)?, model.line))).collect()
}

/// Whether a model's materialization may come from an installed package.
fn uses_plugins(root: &Root) -> Result<bool> {
    use rayon::prelude::*;
    let pattern =
        regex::Regex::new(r"(?i)\bkind\s+custom\b|\bmaterialization\W{1,4}[=:]").map_err(Error::new)?;
    let paths = files::find(&root.path, "models", &["sql", "py"], &root.ignored)?;
    Ok(paths.par_iter().any(|path| files::read(path).is_ok_and(|text| pattern.is_match(&text))))
}

fn definition(found: &FoundModel, library: &Library) -> Result<Definition> {
    let module = &library.scope.python_modules[&library.scope.python_names[&found.entry].module];
    let mut values = found.properties.clone();
    let dialect = values.get("dialect").map(|name| syntax::dialect(&yaml::plain(name))).transpose();
    let dialect =
        dialect.map_err(|error| error.in_file(&module.path).at_line(found.line))?.unwrap_or(library.dialect);
    let mut statements = |name: &str| -> Vec<Template> {
        let listed = values.shift_remove(name).and_then(|list| list.as_array().cloned()).unwrap_or_default();
        listed
            .iter()
            .map(|item| Template::from_setting(&yaml::plain(item.get("$sql").unwrap_or(item))))
            .collect()
    };
    let entry = found.entry.clone();
    Ok(Definition {
        pre_statements: statements("pre_statements"),
        post_statements: statements("post_statements"),
        virtual_statements: statements("on_virtual_update"),
        body: if found.is_sql { Body::Query(Template::Python { entry }) } else { Body::Python { entry } },
        ..Definition::new(&module.path, &module.source, dialect, Properties::from_json(&values, dialect))
    })
}
