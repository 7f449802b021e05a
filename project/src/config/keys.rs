//! Which settings exist, and which of them do nothing here.

use serde_json::{Map, Value};

use super::sources::Settings;
use crate::{Error, Result, yaml};

pub(super) struct Keys {
    read: &'static [&'static str],
    /// They cannot change any data, so they are accepted and listed.
    no_effect: &'static [&'static str],
    /// They could change data, so they are refused unless they are off or empty.
    not_built: &'static [&'static str],
}

pub(super) const TOP: Keys = Keys {
    read: &[
        "gateways",
        "default_gateway",
        "default_connection",
        "default_test_connection",
        "project",
        "model_defaults",
        "model_naming",
        "variables",
        "time_column_format",
        "ignore_patterns",
        "before_all",
        "after_all",
        "plan",
        "default_target_environment",
        "pinned_environments",
        "environment_ttl",
        "snapshot_ttl",
        "physical_schema_mapping",
        "physical_schema_override",
        "physical_table_naming_convention",
        "environment_suffix_target",
        "environment_catalog_mapping",
        "virtual_environment_mode",
        "dbt",
    ],
    no_effect: &[
        "cache_dir",
        "cicd_bot",
        "default_scheduler",
        "disable_anonymized_analytics",
        "format",
        "infer_python_dependencies",
        "janitor",
        "linter",
        "log_limit",
        "migration",
        "notification_targets",
        "run",
        "ui",
        "username",
        "users",
    ],
    not_built: &["env_vars", "gateway_managed_virtual_layer", "loader", "loader_kwargs"],
};

pub(super) const GATEWAY: Keys = Keys {
    read: &["connection", "state_connection", "test_connection", "variables", "model_defaults"],
    no_effect: &["scheduler", "state_schema"],
    not_built: &[],
};

pub(super) const MODEL_DEFAULTS: Keys = Keys {
    read: &[
        "kind",
        "dialect",
        "cron",
        "cron_tz",
        "owner",
        "start",
        "enabled",
        "allow_partials",
        "interval_unit",
        "batch_concurrency",
        "table_format",
        "storage_format",
        "partitioned_by",
        "partitioned_by_",
        "on_destructive_change",
        "on_additive_change",
        "physical_properties",
        "virtual_properties",
        "session_properties",
        "audits",
        "pre_statements",
        "post_statements",
        "on_virtual_update",
    ],
    no_effect: &["formatting", "optimize_query"],
    not_built: &[],
};

pub(super) const PLAN: Keys = Keys {
    read: &[
        "forward_only",
        "auto_categorize_changes",
        "include_unmodified",
        "enable_preview",
        "no_diff",
        "no_prompts",
        "auto_apply",
        "always_recreate_environment",
    ],
    no_effect: &["use_finalized_state"],
    not_built: &[],
};

pub(super) const CATEGORIZE: Keys =
    Keys { read: &["sql", "python", "seed", "external"], no_effect: &[], not_built: &[] };
pub(super) const MODEL_NAMING: Keys = Keys { read: &["infer_names"], no_effect: &[], not_built: &[] };

/// One map of settings, which knows its place in the file.
#[derive(Clone)]
pub(super) struct Block<'a> {
    settings: &'a Settings,
    path: Vec<&'a str>,
    values: Option<&'a Map<String, Value>>,
}

impl<'a> Block<'a> {
    pub fn top(settings: &'a Settings) -> Self {
        Block { settings, path: Vec::new(), values: Some(&settings.values) }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.values.into_iter().flatten()
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.entries()
            .find(|(known, value)| known.eq_ignore_ascii_case(key) && !value.is_null())
            .map(|(_, value)| value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries().any(|(known, _)| known.eq_ignore_ascii_case(key))
    }

    pub fn name(&self, key: &str) -> String {
        [&self.path[..], &[key]].concat().join(".")
    }

    pub fn locate(&self, keys: &[&str], error: Error) -> Error {
        self.settings.locate(&[&self.path[..], keys].concat(), error)
    }

    pub fn expected(&self, key: &str, what: &str) -> Error {
        self.locate(&[key], Error::new(format!("`{}` must be {what}", self.name(key))))
    }

    pub fn block(&self, key: &'a str) -> Result<Block<'a>> {
        let values = self.get(key).map(|value| value.as_object().ok_or_else(|| self.expected(key, "a map")));
        Ok(Block {
            settings: self.settings,
            path: [&self.path[..], &[key]].concat(),
            values: values.transpose()?,
        })
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        super::require_set(value, &format!("`{}`", self.name(key)))
            .map_err(|error| self.locate(&[key], error))?;
        if value.is_array() || value.is_object() {
            Err(self.expected(key, "one value"))
        } else {
            Ok(Some(yaml::plain(value)))
        }
    }

    pub fn parsed<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.text(key)?.map(|text| parse(&text)).transpose().map_err(|error| self.locate(&[key], error))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.text(key)?
            .map(|text| yaml::boolean(&text).ok_or_else(|| self.expected(key, "true or false")))
            .transpose()
    }

    /// An enum by its snake-case name. `options` lists them for the error.
    pub fn choice<T: serde::de::DeserializeOwned + Default>(&self, key: &str, options: &str) -> Result<T> {
        let parse = |text: String| {
            serde_json::from_value(text.to_lowercase().into()).map_err(|_| self.expected(key, options))
        };
        self.text(key)?.map_or_else(|| Ok(T::default()), parse)
    }

    pub fn list(&self, key: &str) -> Result<Vec<String>> {
        match self.get(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) if items.iter().all(|item| !item.is_object()) => {
                Ok(items.iter().map(yaml::plain).collect())
            }
            Some(Value::String(only)) => Ok(vec![only.clone()]),
            Some(_) => Err(self.expected(key, "a list of texts")),
        }
    }

    /// Refuses unknown keys, and adds those that do nothing to `no_effect`.
    pub fn check(&self, keys: &Keys, no_effect: &mut Vec<String>) -> Result<()> {
        for (key, value) in self.entries() {
            let (lower, name) = (key.to_lowercase(), self.name(key));
            let is_off = ["null", "false", "\"false\"", "[]", "{}"].contains(&value.to_string().as_str());
            let error = match lower.as_str() {
                known if keys.read.contains(&known) => continue,
                known if keys.no_effect.contains(&known) || (keys.not_built.contains(&known) && is_off) => {
                    no_effect.push(name);
                    continue;
                }
                known if keys.not_built.contains(&known) => {
                    Error::new(format!("the setting `{name}` is not supported"))
                }
                _ => Error::new(format!("there is no setting `{name}`"))
                    .suggest(key, [keys.read, keys.no_effect].concat()),
            };
            return Err(self.locate(&[key], error));
        }
        Ok(())
    }
}
