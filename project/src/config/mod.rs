//! The settings of one or more projects, read without touching their models.

mod keys;
mod naming;
mod root;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mesh_connection::{Connection, Warehouse};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use keys::Block;
pub use naming::{Naming, SuffixTarget, TableNaming};
pub use root::Root;
use sources::Settings;
pub use sources::Variables;
pub(crate) use sources::{FILES, merge, require_set, unset};

use crate::{Body, Error, Kind, Model, Result, Template};

/// With several projects, the first one's settings hold for everything but their models.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The first project's folder.
    pub root: PathBuf,
    pub roots: Vec<Root>,
    pub naming: Naming,
    pub default_target_environment: String,
    pub pinned_environments: BTreeSet<String>,
    /// Relative times, like `in 1 week`. Environments never expire without one.
    pub environment_ttl: Option<String>,
    pub snapshot_ttl: String,
    pub plan: PlanSettings,
    /// Settings that were accepted and do nothing.
    pub no_effect: Vec<String>,
    gateway: String,
    settings: Settings,
    ci_connection: Option<mesh_connection::Secret>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanSettings {
    pub forward_only: bool,
    pub include_unmodified: bool,
    pub enable_preview: Option<bool>,
    pub no_diff: bool,
    pub no_prompts: bool,
    pub auto_apply: bool,
    pub always_recreate_environment: bool,
    /// By source: `sql`, `python`, `seed` or `external`. See [`Config::categorize`].
    pub auto_categorize_changes: BTreeMap<String, Categorize>,
}

/// When a change gets its category without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Categorize {
    #[default]
    Full,
    /// Only when it is certainly non-breaking.
    Semi,
    Off,
}

impl Config {
    /// No paths means the current folder.
    pub fn load(paths: &[PathBuf], gateway: Option<&str>) -> Result<Config> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Config::load_with(paths, gateway, &std::env::vars_os().filter_map(text).collect())
    }

    /// As [`Config::load`], with these environment variables in place of the process's.
    pub fn load_with(paths: &[PathBuf], gateway: Option<&str>, environment: &Variables) -> Result<Config> {
        let here = [PathBuf::from(".")];
        let mut folders = Vec::new();
        for path in if paths.is_empty() { &here } else { paths } {
            let folder = path
                .canonicalize()
                .map_err(|error| Error::new(format!("cannot open {}: {error}", path.display())))?;
            if !folders.iter().any(|(known, _)| *known == folder) {
                folders.push((folder.clone(), with_gateways(Settings::read(&folder, gateway, environment)?)));
            }
        }
        let (root, settings) = folders[0].clone();
        let ci_connection = environment.get("SQLMESH_CI_CONNECTION").cloned().map(Into::into);
        let mut config = Config { root, settings: settings.clone(), ci_connection, ..Config::default() };
        let top = Block::top(&settings);
        top.check(&keys::TOP, &mut config.no_effect)?;
        config.choose_gateway(&top, gateway)?;
        config.read_environments(&top)?;
        config.read_plan(&top.block("plan")?)?;
        let warehouse = config.warehouse(&config.gateway)?;
        config.naming = Naming::read(&top, &warehouse)?;
        for (path, settings) in folders {
            let root = Root::read(path, settings, &config.gateway, warehouse.dialect, &mut config.no_effect)?;
            if config.roots.iter().any(|other| other.project == root.project) {
                return Err(Error::new("two projects have the same name")
                    .in_file(root.config_file)
                    .hint("give each its own `project`"));
            }
            config.roots.push(root);
        }
        config.no_effect.sort();
        config.no_effect.dedup();
        Ok(config)
    }

    /// For the environment `ci`, `SQLMESH_CI_CONNECTION` replaces the gateway's connections.
    pub fn for_environment(mut self, environment: &str) -> Result<Config> {
        let Some(text) = self.ci_connection.take().filter(|_| environment.eq_ignore_ascii_case("ci")) else {
            return Ok(self);
        };
        let connection: Map<String, Value> = serde_json::from_str(text.expose()).map_err(|_| {
            Error::new("SQLMESH_CI_CONNECTION is not a JSON object")
                .hint(r#"for example: {"type": "duckdb"}"#)
        })?;
        let gateway = &mut self.settings.values["gateways"][&self.gateway];
        // An embedded engine has other tables than the ones that a shared state describes.
        if connection.get("type").is_some_and(|engine| engine == "duckdb") {
            gateway["state_connection"] = Value::Null;
        }
        gateway["connection"] = connection.into();
        self.naming = Naming::read(&Block::top(&self.settings), &self.warehouse(&self.gateway)?)?;
        Ok(self)
    }

    /// The chosen gateway.
    pub fn gateway(&self) -> &str {
        &self.gateway
    }

    pub fn gateways(&self) -> impl Iterator<Item = &str> {
        self.settings
            .values
            .get("gateways")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_str())
    }

    /// Needs none of the connection's credentials.
    pub fn warehouse(&self, gateway: &str) -> Result<Warehouse> {
        let (block, key, value) = self.connection_value(gateway, "connection")?;
        let mut value = value.cloned().unwrap_or_else(|| json!({"type": "duckdb"}));
        let own = ["type", "catalog", "database", "concurrent_tasks"].map(|key| value.get(key));
        require_set(&json!(own), &format!("`{}`", block.name(key)))
            .map_err(|error| block.locate(&[key], error))?;
        value
            .as_object_mut()
            .into_iter()
            .for_each(|map| map.retain(|_, item| item.is_object() || require_set(item, "").is_ok()));
        Warehouse::parse(&value, &self.root).map_err(|error| connection_error(&block, key, error))
    }

    /// With none in the config, it is a DuckDB in memory.
    pub fn connection(&self, gateway: &str) -> Result<Connection> {
        match self.parse_connection(gateway, "connection")? {
            Some(connection) => Ok(connection),
            None => Connection::parse(&json!({"type": "duckdb"}), &self.root).map_err(Error::new),
        }
    }

    pub fn state_connection(&self) -> Result<Option<Connection>> {
        self.parse_connection(&self.gateway, "state_connection")
    }

    pub fn test_connection(&self, gateway: &str) -> Result<Option<Connection>> {
        self.parse_connection(gateway, "test_connection")
    }

    /// The folder of the project that a model is from.
    pub(crate) fn root_of(&self, model: &Model) -> &Path {
        self.roots.iter().find(|root| root.project == model.project).map_or(&self.root, |root| &root.path)
    }

    pub fn categorize(&self, model: &Model) -> Categorize {
        let source = match (&model.kind, &model.body) {
            (Kind::Seed(_), _) => "seed",
            (Kind::External, _) => "external",
            (_, Body::Python { .. } | Body::Query(Template::Python { .. })) => "python",
            _ => "sql",
        };
        self.plan.auto_categorize_changes.get(source).copied().unwrap_or_default()
    }

    /// The block that holds a connection, its key there, and its value.
    fn connection_value<'a>(
        &'a self,
        gateway: &'a str,
        key: &'static str,
    ) -> Result<(Block<'a>, &'static str, Option<&'a Value>)> {
        let top = Block::top(&self.settings);
        if !top.block("gateways")?.has(gateway) {
            let known: Vec<&str> = self.gateways().collect();
            let error = Error::new(format!("there is no gateway `{gateway}`"))
                .hint(format!("the gateways are: {}", known.join(", ")));
            return Err(top.locate(&["gateways"], error.suggest(gateway, known)));
        }
        let block = top.block("gateways")?.block(gateway)?;
        let fallback = match key {
            "connection" => "default_connection",
            "test_connection" => "default_test_connection",
            _ => "",
        };
        Ok(match (block.get(key), top.get(fallback)) {
            (None, Some(value)) => (top, fallback, Some(value)),
            (value, _) => (block, key, value),
        })
    }

    fn parse_connection(&self, gateway: &str, key: &'static str) -> Result<Option<Connection>> {
        let (block, key, Some(value)) = self.connection_value(gateway, key)? else { return Ok(None) };
        for (setting, item) in value.as_object().into_iter().flatten() {
            require_set(item, &format!("`{}.{setting}`", block.name(key)))
                .map_err(|error| block.locate(&[key, setting], error))?;
        }
        Connection::parse(value, &self.root).map(Some).map_err(|error| connection_error(&block, key, error))
    }

    /// Only the chosen gateway is checked: another may be for an engine that is not built.
    fn choose_gateway(&mut self, top: &Block, asked: Option<&str>) -> Result<()> {
        let named = if asked.is_some() { asked.map(str::to_owned) } else { top.text("default_gateway")? };
        let first = self.gateways().next().unwrap_or_default().to_owned();
        let gateway = named.filter(|name| !name.is_empty()).map_or(first, |name| name.to_lowercase());
        let mut no_effect = Vec::new();
        for key in ["connection", "state_connection", "test_connection"] {
            let (block, key, value) = self.connection_value(&gateway, key)?;
            let unused = value.map(Connection::unused_settings).unwrap_or_default();
            no_effect.extend(unused.iter().map(|setting| format!("{}.{setting}", block.name(key))));
        }
        Block::top(&self.settings)
            .block("gateways")?
            .block(&gateway)?
            .check(&keys::GATEWAY, &mut no_effect)?;
        self.no_effect.extend(no_effect);
        self.gateway = gateway;
        Ok(())
    }

    fn read_environments(&mut self, top: &Block) -> Result<()> {
        let ttl = |text: &str| match mesh_time::parse_time(text, 0)? {
            0.. => Ok(text.to_owned()),
            _ => Err(Error::new(format!("`{text}` lies in the past"))
                .hint("write a time to live like `in 1 week`")),
        };
        let week = || "in 1 week".to_owned();
        self.snapshot_ttl = top.parsed("snapshot_ttl", ttl)?.unwrap_or_else(week);
        self.environment_ttl =
            if top.has("environment_ttl") { top.parsed("environment_ttl", ttl)? } else { Some(week()) };
        self.default_target_environment =
            top.text("default_target_environment")?.map_or("prod".into(), |name| name.to_lowercase());
        self.pinned_environments =
            top.list("pinned_environments")?.iter().map(|name| name.to_lowercase()).collect();
        Ok(())
    }

    fn read_plan(&mut self, plan: &Block) -> Result<()> {
        let categorize = plan.block("auto_categorize_changes")?;
        plan.check(&keys::PLAN, &mut self.no_effect)?;
        categorize.check(&keys::CATEGORIZE, &mut self.no_effect)?;
        let mode = |(source, _): (&String, _)| {
            Ok((source.to_lowercase(), categorize.choice(source, "full, semi or off")?))
        };
        let flag = |key| Ok::<_, Error>(plan.flag(key)?.unwrap_or(false));
        self.plan = PlanSettings {
            forward_only: flag("forward_only")?,
            include_unmodified: flag("include_unmodified")?,
            enable_preview: plan.flag("enable_preview")?,
            no_diff: flag("no_diff")?,
            no_prompts: plan.flag("no_prompts")?.unwrap_or(true),
            auto_apply: flag("auto_apply")?,
            always_recreate_environment: flag("always_recreate_environment")?,
            auto_categorize_changes: categorize.entries().map(mode).collect::<Result<_>>()?,
        };
        Ok(())
    }
}

fn connection_error(block: &Block, key: &str, error: mesh_connection::Error) -> Error {
    block.locate(
        &[key, &error.key],
        Error::new(format!("{}: {}", block.name(key), error.cause)).hint(error.hint),
    )
}

/// Gives the settings at least one gateway, each under a lower-case name.
fn with_gateways(mut settings: Settings) -> Settings {
    let gateways = settings.values.entry("gateways").or_insert(Value::Null);
    if gateways.is_null()
        || *gateways == json!({})
        || gateways.get("connection").is_some_and(|only| only.get("type").is_some())
    {
        *gateways = json!({ "": gateways.take() });
    }
    if let Value::Object(map) = gateways {
        *map =
            std::mem::take(map).into_iter().map(|(name, gateway)| (name.to_lowercase(), gateway)).collect();
    }
    settings
}
