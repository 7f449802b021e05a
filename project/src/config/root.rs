//! The settings that each of several projects has for itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet, GlobSetBuilder};
use mesh_sql::Dialect;
use serde_json::{Map, Value, json};

use super::keys::{self, Block};
use super::sources::{Settings, merge};
use crate::{Error, Result, syntax};

/// One project's folder, and the settings that apply to its models.
#[derive(Clone, Debug)]
pub struct Root {
    pub path: PathBuf,
    pub project: String,
    pub dialect: Dialect,
    pub model_defaults: Map<String, Value>,
    /// Those of the chosen gateway, with lower-case names.
    pub variables: BTreeMap<String, Value>,
    pub is_dbt: bool,
    /// What stands under the `dbt` key.
    pub dbt: Value,
    pub(crate) config_file: String,
    pub(crate) ignored: GlobSet,
    pub(crate) infer_names: bool,
    pub(crate) time_column_format: Option<String>,
    pub(crate) before_all: Vec<String>,
    pub(crate) after_all: Vec<String>,
    settings: Settings,
}

impl Root {
    pub(super) fn read(
        path: PathBuf,
        settings: Settings,
        gateway: &str,
        engine: Dialect,
        no_effect: &mut Vec<String>,
    ) -> Result<Root> {
        let top = Block::top(&settings);
        top.check(&keys::TOP, no_effect)?;
        top.block("variables")?;
        top.block("model_naming")?.check(&keys::MODEL_NAMING, no_effect)?;
        let (mut defaults, mut dialect) = (json!({}), engine);
        for block in
            [top.block("model_defaults")?, top.block("gateways")?.block(gateway)?.block("model_defaults")?]
        {
            block.check(&keys::MODEL_DEFAULTS, no_effect)?;
            block.parsed("start", |text| Ok(mesh_time::parse_time(text, mesh_time::now())?))?;
            block.parsed("cron", |text| Ok(mesh_time::Cron::parse(text, None)?))?;
            dialect = block.parsed("dialect", syntax::dialect)?.unwrap_or(dialect);
            let named = |(key, value): (&String, &Value)| {
                (key.to_lowercase().trim_end_matches('_').to_owned(), value.clone())
            };
            merge(&mut defaults, block.entries().map(named).collect());
        }
        let mut root = Root {
            is_dbt: path.join("dbt_project.yml").is_file(),
            dbt: top.get("dbt").cloned().unwrap_or_default(),
            project: top.text("project")?.unwrap_or_default(),
            dialect,
            model_defaults: defaults.as_object().cloned().unwrap_or_default(),
            variables: BTreeMap::new(),
            config_file: settings.file.clone(),
            ignored: ignored(&top, &path)?,
            infer_names: top.block("model_naming")?.flag("infer_names")?.unwrap_or(false),
            time_column_format: top.text("time_column_format")?,
            before_all: top.list("before_all")?,
            after_all: top.list("after_all")?,
            path,
            settings,
        };
        root.variables = root.variables_on(gateway);
        Ok(root)
    }

    pub(crate) fn variables_on(&self, gateway: &str) -> BTreeMap<String, Value> {
        let values = &self.settings.values;
        let lists = [
            values.get("variables"),
            values["gateways"].get(gateway).and_then(|block| block.get("variables")),
        ];
        let listed = lists.into_iter().filter_map(|list| list?.as_object()).flatten();
        listed
            .map(|(name, value)| (name.to_lowercase(), value.clone()))
            .chain([("gateway".into(), gateway.into())])
            .collect()
    }
}

/// A pattern matches at the end of a path, as in Python's `pathlib`.
fn ignored(top: &Block, root: &Path) -> Result<GlobSet> {
    let invalid = |error| top.locate(&["ignore_patterns"], Error::new(error));
    let mut globs = GlobSetBuilder::new();
    for pattern in top.list("ignore_patterns")? {
        let pattern = crate::files::relative(root, Path::new(&pattern));
        globs.add(Glob::new(&format!("**/{pattern}")).map_err(invalid)?);
    }
    globs.build().map_err(invalid)
}
