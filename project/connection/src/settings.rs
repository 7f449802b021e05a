//! Reads typed values from a block of settings. Errors never quote a value: it may be a secret.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde_json::{Map, Value};

use crate::{Error, Result, Secret};

pub(crate) struct Settings<'a> {
    map: &'a Map<String, Value>,
    pub base_dir: &'a Path,
}

impl<'a> Settings<'a> {
    pub fn new(value: &'a Value, base_dir: &'a Path) -> Result<Settings<'a>> {
        let map = value.as_object().ok_or_else(|| {
            Error::new("connection", "a connection must be a mapping", "start with `type: duckdb`")
        })?;
        Ok(Settings { map, base_dir })
    }

    /// The block that is the value of `key`, or one of its items.
    pub fn nested(&self, key: &str, value: &'a Value) -> Result<Settings<'a>> {
        let map = value.as_object().ok_or_else(|| wrong_type(key, "a mapping"))?;
        Ok(Settings { map, base_dir: self.base_dir })
    }

    /// Null and empty values count as unset.
    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.map.get(key).filter(|value| match value {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(map) => !map.is_empty(),
            Value::Bool(_) | Value::Number(_) => true,
        })
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key).map(|value| scalar(key, value)).transpose()
    }

    pub fn required(&self, key: &str) -> Result<String> {
        self.text(key)?.ok_or_else(|| {
            Error::new(key, format!("the connection has no `{key}`"), format!("add `{key}: ...` to it"))
        })
    }

    pub fn secret(&self, key: &str) -> Result<Option<Secret>> {
        Ok(self.text(key)?.map(Secret::new))
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        Ok(self.text(key)?.map(|path| self.base_dir.join(path)))
    }

    /// Numbers and flags may be text, as they are when they come from `env_var`.
    pub fn parsed<T: FromStr>(&self, key: &str, expected: &str) -> Result<Option<T>> {
        let parse = |text: String| text.trim().to_lowercase().parse().map_err(|_| wrong_type(key, expected));
        self.text(key)?.map(parse).transpose()
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.parsed(key, "true or false")
    }

    pub fn port(&self) -> Result<Option<u16>> {
        self.parsed("port", "a number up to 65535")
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.map.iter().filter(|(_, value)| !value.is_null())
    }

    pub fn block(&self, key: &str) -> Result<Option<Settings<'a>>> {
        self.get(key).map(|value| self.nested(key, value)).transpose()
    }

    pub fn list(&self, key: &str) -> Result<&'a [Value]> {
        let Some(value) = self.get(key) else { return Ok(&[]) };
        value.as_array().map(Vec::as_slice).ok_or_else(|| wrong_type(key, "a list"))
    }

    /// This block's own keys and values.
    pub fn scalars<T: From<String>>(&self) -> Result<Vec<(String, T)>> {
        self.entries().map(|(key, value)| Ok((key.clone(), scalar(key, value)?.into()))).collect()
    }

    /// The keys and values of the mapping under `key`.
    pub fn pairs<T: From<String>>(&self, key: &str) -> Result<Vec<(String, T)>> {
        self.block(key)?.map_or(Ok(Vec::new()), |block| block.scalars())
    }

    pub fn refuse_other_keys(&self, known: &[&str]) -> Result<()> {
        let is_unknown = |key: &&String| !known.contains(&key.as_str()) && self.get(key).is_some();
        let Some(key) = self.map.keys().find(is_unknown) else { return Ok(()) };
        let nearest = known.iter().min_by_key(|name| strsim::damerau_levenshtein(key, name));
        let hint = match nearest.filter(|name| strsim::damerau_levenshtein(key, name) <= 2) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("the supported settings are {}", known.join(", ")),
        };
        Err(Error::new(key, format!("the connection setting `{key}` is not supported"), hint))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Secret {
        Secret::new(text)
    }
}

pub(crate) fn scalar(key: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err(wrong_type(key, "a single value")),
    }
}

pub(crate) fn wrong_type(key: &str, expected: &str) -> Error {
    let cause = format!("the connection setting `{key}` has a wrong value");
    Error::new(key, cause, format!("it must be {expected}"))
}
