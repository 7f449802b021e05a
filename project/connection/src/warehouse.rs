use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use mesh_sql::{Dialect, TableName};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::Settings;
use crate::{Error, Result, duckdb, spark};

pub(crate) const KEYS: &[&str] =
    &["type", "concurrent_tasks", "register_comments", "catalog_type_overrides", "table_format"];
pub(crate) const NO_EFFECT: &[&str] = &["pre_ping", "pretty_sql", "schema_differ_overrides"];

/// All that a coordinator may know about an engine. It holds no credentials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warehouse {
    pub dialect: Dialect,
    /// The catalog of names that have none.
    pub catalog: Option<String>,
    /// The most batches that may run on the engine at once, across all processes.
    pub concurrent_tasks: usize,
    /// The format of tables whose model names none, such as `iceberg`.
    pub table_format: Option<String>,
    /// Each catalog's connector (`iceberg`, `hive`, ...), where it is known. See [`Warehouse::probe`].
    pub catalog_types: BTreeMap<String, String>,
    pub register_comments: bool,
    /// Patterns of schema names, each with the location at which Trino creates such a schema.
    pub schema_locations: Vec<(String, String)>,
}

impl Warehouse {
    /// An engine with every setting at its default.
    pub fn new(dialect: Dialect) -> Warehouse {
        Warehouse {
            dialect,
            catalog: None,
            concurrent_tasks: if dialect == Dialect::DuckDb { 1 } else { 4 },
            table_format: None,
            catalog_types: BTreeMap::new(),
            register_comments: true,
            schema_locations: Vec::new(),
        }
    }

    /// Reads its own keys of a `connection:` block, so hosts and credentials may be missing.
    pub fn parse(value: &Value, base_dir: &Path) -> Result<Warehouse> {
        let settings = Settings::new(value, base_dir)?;
        let mut warehouse = Warehouse::new(dialect(&settings)?);
        match warehouse.dialect {
            Dialect::DuckDb => warehouse.catalog = Some(duckdb::default_catalog(&settings)?),
            Dialect::Postgres => warehouse.catalog = settings.text("database")?,
            Dialect::Trino => warehouse.catalog = Some(settings.required("catalog")?.to_lowercase()),
            Dialect::Spark => {
                warehouse.catalog = settings.text("catalog")?;
                warehouse.catalog_types = spark::catalog_types(&settings)?;
            }
        }
        if let Some(tasks) = settings.parsed::<NonZeroUsize>("concurrent_tasks", "a number, at least 1")? {
            warehouse.concurrent_tasks = tasks.get();
        }
        warehouse.table_format = settings.text("table_format")?.map(|format| format.to_lowercase());
        warehouse.catalog_types.extend(settings.pairs("catalog_type_overrides")?);
        warehouse.register_comments = settings.flag("register_comments")?.unwrap_or(true);
        warehouse.schema_locations = settings.pairs("schema_location_mapping")?;
        Ok(warehouse)
    }

    pub fn catalog_of<'a>(&'a self, table: &'a TableName) -> Option<&'a str> {
        table.catalog.as_deref().or(self.catalog.as_deref())
    }

    /// The connector of a table's catalog, where it is known.
    pub fn connector_of(&self, table: &TableName) -> Option<&String> {
        self.catalog_types.get(self.catalog_of(table)?)
    }

    /// Whether several statements can commit as one.
    pub fn has_transactions(&self) -> bool {
        matches!(self.dialect, Dialect::DuckDb | Dialect::Postgres)
    }

    /// A query to run once before any step is built. Give its rows to [`Warehouse::learn`].
    pub fn probe(&self) -> Option<&'static str> {
        (self.dialect == Dialect::Trino)
            .then_some("SELECT catalog_name, connector_name FROM system.metadata.catalogs")
    }

    /// Takes in the rows of [`Warehouse::probe`]. The config's overrides win.
    pub fn learn(&mut self, rows: &[Vec<Option<String>>]) {
        for row in rows {
            if let [Some(catalog), Some(connector)] = row.as_slice() {
                self.catalog_types.entry(catalog.clone()).or_insert_with(|| connector.clone());
            }
        }
    }
}

pub(crate) fn dialect(settings: &Settings) -> Result<Dialect> {
    match settings.required("type")?.to_lowercase().as_str() {
        "duckdb" => Ok(Dialect::DuckDb),
        "postgres" => Ok(Dialect::Postgres),
        "trino" => Ok(Dialect::Trino),
        "spark" => Ok(Dialect::Spark),
        other => Err(Error::new(
            "type",
            format!("the connection type `{other}` is not supported"),
            "the supported engines are duckdb, postgres, trino and spark",
        )),
    }
}
