//! The names of physical tables, and of the views that environments show them through.

use mesh_connection::Warehouse;
use mesh_sql::{Dialect, TableName};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::keys::Block;
use crate::fingerprint::digest;
use crate::{Error, Model, Result};

#[derive(Clone, Debug, Default)]
pub struct Naming {
    pub tables: TableNaming,
    pub suffix_target: SuffixTarget,
    /// The first pattern that matches the start of a model's schema names its physical schema.
    pub physical_schemas: Vec<(Regex, String)>,
    /// The first pattern that matches the start of an environment's name names its views' catalog.
    pub environment_catalogs: Vec<(Regex, String)>,
    /// `virtual_environment_mode: dev_only`: prod's tables carry their models' names, with no views.
    pub dev_only: bool,
    pub default_catalog: Option<String>,
    /// The engine's limit, where it would cut a longer name short without a word.
    pub longest_name: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableNaming {
    #[default]
    SchemaAndTable,
    TableOnly,
    HashMd5,
}

/// The part of a view's name that carries a dev environment's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SuffixTarget {
    #[default]
    Schema,
    Table,
    Catalog,
}

impl Naming {
    pub(super) fn read(top: &Block, warehouse: &Warehouse) -> Result<Naming> {
        let mapping = |key, pattern: fn(&str) -> String| -> Result<Vec<(Regex, String)>> {
            let block = top.block(key)?;
            let entry = |(from, _): (&String, _)| {
                let regex = Regex::new(&pattern(from))
                    .map_err(|_| block.expected(from, "under a regular expression"))?;
                Ok((regex, block.text(from)?.ok_or_else(|| block.expected(from, "a name"))?))
            };
            block.entries().map(entry).collect()
        };
        let overrides = mapping("physical_schema_override", |name| format!("^{}$", regex::escape(name)))?;
        let mode = top.text("virtual_environment_mode")?.map(|mode| mode.to_lowercase());
        if mode.as_ref().is_some_and(|mode| mode != "full" && mode != "dev_only") {
            return Err(top.expected("virtual_environment_mode", "full or dev_only"));
        }
        Ok(Naming {
            tables: top
                .choice("physical_table_naming_convention", "schema_and_table, table_only or hash_md5")?,
            suffix_target: top.choice("environment_suffix_target", "schema, table or catalog")?,
            physical_schemas: [mapping("physical_schema_mapping", str::to_owned)?, overrides].concat(),
            environment_catalogs: mapping("environment_catalog_mapping", str::to_owned)?,
            dev_only: mode.is_some_and(|mode| mode == "dev_only"),
            default_catalog: warehouse.catalog.clone(),
            longest_name: (warehouse.dialect == Dialect::Postgres).then_some(63),
        })
    }

    pub fn table(&self, model: &TableName, version: &str, preview: bool) -> TableName {
        let model = &with_schema(model);
        let schema = first_match(&self.physical_schemas, &model.schema)
            .unwrap_or_else(|| format!("sqlmesh__{}", model.schema));
        let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "_");
        let suffix = if preview { "__dev" } else { "" };
        let digest = || digest(format!("{model}\0{version}"));
        let mut name = match self.tables {
            TableNaming::SchemaAndTable => {
                format!("{}__{}__{version}", plain(&model.schema), plain(&model.name))
            }
            TableNaming::TableOnly => format!("{}__{version}", plain(&model.name)),
            TableNaming::HashMd5 => format!("sqlmesh_md5__{}", digest()),
        };
        // Cut short by the engine, two versions would share one table.
        if let Some(longest) = self.longest_name.filter(|longest| name.len() + suffix.len() > *longest) {
            name.truncate(name.floor_char_boundary(longest - suffix.len() - 18));
            name = format!("{name}__{}", &digest()[..16]);
        }
        TableName { catalog: model.catalog.clone(), schema, name: name + suffix }
    }

    /// Refuses a view's name that the engine would cut short, since two models could then share it.
    pub fn check_view(&self, model: &Model, environment: &str) -> Result<()> {
        let Some(longest) = self.longest_name.filter(|_| model.kind.has_table()) else { return Ok(()) };
        match self.view(&model.name, environment).parts().find(|part| part.len() > longest) {
            Some(part) => Err(Error::new(format!(
                "the name `{part}` is longer than the engine's limit of {longest} bytes"
            ))
            .in_file(&model.path)
            .hint("shorten the model's name, or the environment's")),
            None => Ok(()),
        }
    }

    pub fn view(&self, model: &TableName, environment: &str) -> TableName {
        let mut view = with_schema(model);
        if let Some(catalog) = first_match(&self.environment_catalogs, environment) {
            view.catalog = Some(catalog);
        }
        if environment != "prod" {
            let part = match self.suffix_target {
                SuffixTarget::Schema => &mut view.schema,
                SuffixTarget::Table => &mut view.name,
                SuffixTarget::Catalog => {
                    view.catalog.get_or_insert_with(|| self.default_catalog.clone().unwrap_or_default())
                }
            };
            *part = format!("{part}__{environment}");
        }
        view
    }
}

fn with_schema(model: &TableName) -> TableName {
    let schema = if model.schema.is_empty() { "default" } else { &model.schema };
    TableName::new(model.catalog.as_deref(), schema, &model.name)
}

fn first_match(mapping: &[(Regex, String)], text: &str) -> Option<String> {
    let starts = |pattern: &Regex| pattern.find(text).is_some_and(|found| found.start() == 0);
    mapping.iter().find(|(pattern, _)| starts(pattern)).map(|(_, name)| name.clone())
}
