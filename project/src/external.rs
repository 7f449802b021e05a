//! Writes `external_models.yaml`: the tables that models read and nothing here defines.

use std::collections::BTreeSet;
use std::path::PathBuf;

use mesh_sql::{Column, Dialect, TableName};
use serde_json::{Value, json};

use crate::loader::EXTERNAL_MODELS;
use crate::{Error, Kind, Project, Result, Root, files, syntax, yaml};

/// The tables to describe for one project. Those that other files declare are left to them.
pub fn tables(project: &Project, root: &Root) -> Vec<TableName> {
    let own = project.models.iter().filter(|model| model.project == root.project);
    let is_ours = |key: &&String| {
        project.get(key).is_none_or(|model| model.kind == Kind::External && model.path == EXTERNAL_MODELS)
    };
    let keys: BTreeSet<&String> = own.flat_map(|model| &model.parents).filter(is_ours).collect();
    keys.into_iter().filter_map(|key| syntax::table_of_key(key)).collect()
}

/// Sets the columns of these tables, and keeps all else that the file says. Types are in `engine`'s dialect.
pub fn write(
    root: &Root,
    tables: &[(TableName, Vec<Column>)],
    engine: Dialect,
    default_catalog: Option<&str>,
) -> Result<PathBuf> {
    let path = root.path.join(EXTERNAL_MODELS);
    let mut entries =
        if path.is_file() { yaml::read(&path)?.as_array().cloned().unwrap_or_default() } else { Vec::new() };
    let dialect_of =
        |entry: &Value| syntax::dialect(entry["dialect"].as_str().unwrap_or(root.dialect.name()));
    for (table, columns) in tables {
        let is_listed = |entry: &Value| {
            let name = dialect_of(entry)
                .ok()
                .zip(entry["name"].as_str())
                .and_then(|(dialect, name)| TableName::parse(name, dialect).ok());
            name.is_some_and(|name| name.relative_to(default_catalog) == *table)
        };
        let at = entries.iter().position(is_listed).unwrap_or_else(|| {
            entries.push(json!({"name": table.sql(root.dialect)}));
            entries.len() - 1
        });
        let dialect = dialect_of(&entries[at])?;
        let typed = |column: &Column| {
            let is_plain = dialect.normalize(&column.name, false) == dialect.normalize(&column.name, true);
            let name = if is_plain { column.name.clone() } else { dialect.ident(&column.name) };
            Ok((name, mesh_sql::translate_type(&column.data_type, engine, dialect)?))
        };
        entries[at]["columns"] = columns.iter().map(typed).collect::<Result<_>>()?;
    }
    files::write(&path, &serde_saphyr::to_string(&entries).map_err(Error::new)?)?;
    Ok(path)
}
