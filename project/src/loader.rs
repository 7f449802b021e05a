//! Reads the folders of a SQLMesh project.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mesh_sql::TableName;
use rayon::prelude::*;
use serde_json::Value;

use crate::columns::KnownColumns;
use crate::definition::{AuditDefinition, Definition, Gateway, Library, Properties, jinja_macros};
use crate::{Config, Error, Hooks, Kind, Loaded, Model, Project, Result, Root, Template};
use crate::{files, python, syntax, yaml};

pub(crate) const EXTERNAL_MODELS: &str = "external_models.yaml";

pub(crate) fn load(config: &Config, root: &Root) -> Result<Loaded> {
    let find = |folder, extensions: &[&str]| files::find(&root.path, folder, extensions, &root.ignored);
    let mut library = library(config, root)?;
    for path in find("macros", &["sql"])? {
        library.scope.jinja_macros.extend(in_file(root, &path, |_, text| jinja_macros(text))?);
    }
    let python_models = python::load(root, &mut library)?;

    let mut standalone = Vec::new();
    for path in find("audits", &["sql"])? {
        in_file(root, &path, |_, text| {
            for definition in AuditDefinition::parse_file(text, root.dialect)? {
                let (name, line) = (definition.audit.name.clone(), definition.line);
                standalone.push((path.clone(), definition.clone()));
                if library.audits.insert(name.clone(), definition).is_some() {
                    return Err(Error::new(format!("there are two audits named {name}")).at_line(line));
                }
            }
            Ok(())
        })?;
    }

    let library = &library;
    let from_sql = find("models", &["sql"])?.into_par_iter().map(|path| {
        in_file(root, &path, |relative, text| match Definition::parse(relative, text, root.dialect)? {
            Some(definition) => library.build(&definition),
            None => Ok(Vec::new()),
        })
    });
    let from_python = python_models.into_par_iter().map(|(definition, line)| {
        library
            .build(&definition)
            .map_err(|error| error.in_file(files::shown(&root.path.join(&definition.path))).at_line(line))
    });
    // Collected first, so that the error reported is always that of the first file.
    let built: Vec<Result<Vec<Model>>> = from_sql.chain(from_python).collect();
    let mut models: Vec<Model> =
        built.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    for (path, definition) in standalone {
        let model = definition.to_model(&files::relative(&root.path, &path), library);
        models.extend(model.map_err(|error| error.in_file(files::shown(&path)).at_line(definition.line))?);
    }

    let mut listings: Vec<PathBuf> = [EXTERNAL_MODELS, "schema.yaml"].map(|name| root.path.join(name)).into();
    listings.retain(|path| path.is_file());
    listings.truncate(1);
    for path in listings.into_iter().chain(find("external_models", &["yaml", "yml"])?) {
        models.extend(in_file(root, &path, |relative, text| {
            external_models(relative, text, config.gateway(), library)
        })?);
    }
    let hooks = hooks(root, library).map_err(|error| error.in_file(&root.config_file))?;
    Ok(Loaded { models, hooks, ..Loaded::default() })
}

fn in_file<T>(root: &Root, path: &Path, work: impl FnOnce(&str, &str) -> Result<T>) -> Result<T> {
    work(&files::relative(&root.path, path), &files::read(path)?)
        .map_err(|error| error.in_file(files::shown(path)))
}

fn library(config: &Config, root: &Root) -> Result<Library> {
    let mut library = Library {
        root: root.path.clone(),
        project: root.project.clone(),
        default_catalog: config.naming.default_catalog.clone(),
        defaults: root.model_defaults.clone(),
        infer_names: root.infer_names,
        ..Library::new(root.dialect)
    };
    library.time_column_format = root.time_column_format.clone().unwrap_or(library.time_column_format);
    library.scope.variables = root.variables.clone();
    for name in config.gateways() {
        let catalog = config.warehouse(name).ok().and_then(|warehouse| warehouse.catalog);
        library.gateways.insert(name.to_owned(), Gateway { catalog, variables: root.variables_on(name) });
    }
    crate::config::require_set(&Value::Object(root.model_defaults.clone()), "model_defaults")?;
    Ok(library)
}

/// A table that is listed for this gateway takes the place of one that is listed for none.
fn external_models(path: &str, text: &str, gateway: &str, library: &Library) -> Result<Vec<Model>> {
    let entries = match yaml::parse(text)? {
        Value::Array(entries) => entries,
        Value::Null => Vec::new(),
        _ => {
            return Err(Error::new("expected a list of tables")
                .at_line(1)
                .hint("each starts with `- name: schema.table`"));
        }
    };
    let mut models = BTreeMap::new();
    for entry in entries {
        let mut values =
            entry.as_object().cloned().ok_or_else(|| Error::new("each table is a map with a `name`"))?;
        let only_on = values.shift_remove("gateway").map(|name| yaml::plain(&name).to_lowercase());
        if only_on.as_ref().is_some_and(|name| name != gateway) {
            continue;
        }
        values.insert("kind".into(), "EXTERNAL".into());
        let name = values.get("name").map(yaml::plain).unwrap_or_default();
        let line = text.find(&name).map_or(1, |at| files::line_at(text, at));
        let dialect = values.get("dialect").map(|name| syntax::dialect(&yaml::plain(name))).transpose();
        let dialect = dialect.map_err(|error| error.at_line(line))?.unwrap_or(library.dialect);
        let shown = serde_saphyr::to_string(&entry).map_err(Error::new)?;
        let definition = Definition::new(path, &shown, dialect, Properties::from_json(&values, dialect));
        for model in library.build(&definition).map_err(|error| error.at_line(line))? {
            if only_on.is_some() || !models.contains_key(&model.name) {
                models.insert(model.name.clone(), model);
            }
        }
    }
    Ok(models.into_values().collect())
}

fn hooks(root: &Root, library: &Library) -> Result<Option<Hooks>> {
    if root.before_all.is_empty() && root.after_all.is_empty() {
        return Ok(None);
    }
    crate::config::require_set(
        &serde_json::json!([root.before_all, root.after_all]),
        "before_all or after_all",
    )?;
    let mut model = library.blank(TableName::new(None, "", "hooks"), Kind::Embedded, root.dialect);
    let templates =
        |statements: &[String]| statements.iter().map(|text| Template::from_setting(text)).collect();
    (model.pre_statements, model.post_statements) = (templates(&root.before_all), templates(&root.after_all));
    library.narrow(&mut model, &library.scope)?;
    Ok(Some(Hooks(model)))
}

/// The second pass, for what depends on parents' columns: macros like `@STAR`, and default partitions.
pub(crate) fn refine(project: &mut Project, config: &Config) -> Result<()> {
    let mut default_partitions = HashMap::new();
    for root in config.roots.iter().filter(|root| !root.is_dbt) {
        let mut defaults = Properties::from_json(&root.model_defaults, root.dialect);
        let partitions = defaults.expressions("partitioned_by")?;
        default_partitions
            .extend(Some((root.project.as_str(), partitions)).filter(|(_, list)| !list.is_empty()));
    }
    if default_partitions.is_empty() && project.models.iter().all(|model| model.inspected.is_empty()) {
        return Ok(());
    }
    let mut known = KnownColumns::default();
    for model in &mut project.models {
        if !model.inspected.is_empty() {
            let path = model.path.clone();
            Arc::make_mut(model).analyze_with(&known).map_err(|error| error.in_file(path))?;
        }
        let Some(columns) = known.learn(model) else { continue };
        let stores_rows = model.kind.has_table() && !matches!(model.kind, Kind::View { .. });
        if let Some(partitions) = default_partitions
            .get(model.project.as_str())
            .filter(|_| stores_rows && model.partitioned_by.is_empty())
        {
            let names_a_column = |sql: &&String| {
                let tokens = syntax::significant(sql, model.dialect).unwrap_or_default();
                tokens
                    .iter()
                    .filter_map(|token| token.name(model.dialect))
                    .any(|name| columns.iter().any(|column| column.name == name))
            };
            let own = partitions.iter().filter(names_a_column).cloned().collect();
            Arc::make_mut(model).partitioned_by = own;
        }
    }
    Ok(())
}
