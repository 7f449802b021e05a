//! A resource's `config`: how its layers combine, and how its values are read.

use mesh_sql::{Dialect, TableName};
use serde_json::json;

use super::jinja::{Json, Settings};
use crate::{Error, Result, syntax, yaml};

/// A later layer adds to these lists, and to these maps. It replaces anything else.
const LISTS: [&str; 3] = ["pre_hook", "post_hook", "tags"];
const MAPS: [&str; 7] = ["meta", "column_types", "quoting", "grants", "contract", "docs", "persist_docs"];

#[derive(Clone, Debug, Default)]
pub struct Layered(pub Settings);

impl Layered {
    pub fn add<'a>(&mut self, layer: impl IntoIterator<Item = (&'a String, &'a Json)>) {
        for (key, value) in layer {
            let key = key.trim_start_matches('+').trim().replace("-hook", "_hook");
            let (is_list, is_map) = (LISTS.contains(&&*key), MAPS.contains(&&*key));
            match (self.0.entry(key).or_insert(if is_list { json!([]) } else { Json::Null }), value) {
                (Json::Array(known), _) if is_list => known.extend(items(value).cloned()),
                (Json::Object(known), Json::Object(more)) if is_map => known.extend(more.clone()),
                (known, _) => *known = value.clone(),
            }
        }
    }

    /// Adds what a tree in `dbt_project.yml` says at each level down to a resource.
    pub fn add_tree(&mut self, tree: &Json, path: &[String]) {
        let mut level = tree;
        for next in path.iter().map(Some).chain([None]) {
            let Some(members) = level.as_object() else { return };
            self.add(members.iter().filter(|(key, value)| key.starts_with('+') || !value.is_object()));
            level = next.map_or(&Json::Null, |next| &level[next]);
        }
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(yaml::plain)
    }

    pub fn need(&self, key: &str, user: &str) -> Result<String> {
        self.text(key).ok_or_else(|| Error::new(format!("{user} needs `{key}`")))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let read = |text: String| {
            yaml::boolean(&text).ok_or_else(|| Error::new(format!("`{key}` is true or false, not `{text}`")))
        };
        self.text(key).map(read).transpose()
    }

    pub fn count(&self, key: &str) -> Result<Option<u32>> {
        let read = |text: String| {
            text.parse().map_err(|_| Error::new(format!("`{key}` is a whole number, not `{text}`")))
        };
        self.text(key).map(read).transpose()
    }

    /// One value counts as a list of one.
    pub fn list(&self, key: &str) -> Vec<String> {
        self.get(key).into_iter().flat_map(items).map(yaml::plain).collect()
    }

    /// dbt pastes a key into SQL, so one string may list several.
    pub fn unique_key(&self, dialect: Dialect) -> Result<Vec<String>> {
        let mut key = Vec::new();
        for written in self.list("unique_key") {
            let parts: Vec<_> = syntax::split(&syntax::tokens(&written, dialect)?, ",")
                .into_iter()
                .map(syntax::join)
                .collect();
            key.extend(if parts.len() > 1 { parts } else { vec![written] });
        }
        Ok(key)
    }

    pub fn enforces_contract(&self) -> bool {
        self.get("contract").is_some_and(|contract| contract["enforced"] == true)
    }

    pub fn is_enabled(&self) -> Result<bool> {
        Ok(self.flag("enabled")?.unwrap_or(true))
    }
}

/// The members of a list, or the one value that stands for a list.
pub fn items(value: &Json) -> std::slice::Iter<'_, Json> {
    match value {
        Json::Array(items) => items.iter(),
        Json::Null => [].iter(),
        one => std::slice::from_ref(one).iter(),
    }
}

pub fn members(value: &Json) -> impl Iterator<Item = (&String, &Json)> {
    value.as_object().into_iter().flatten()
}

pub fn column_name(written: &str, dialect: Dialect) -> String {
    TableName::parse(written, dialect).map_or(written.to_owned(), |parsed| parsed.name)
}
