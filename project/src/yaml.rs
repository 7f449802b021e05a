//! YAML as JSON values.

use std::path::Path;

use serde_json::Value;

use crate::{Error, Result, files};

pub(crate) fn read(path: &Path) -> Result<Value> {
    parse(&files::read(path)?).map_err(|error| error.in_file(files::shown(path)))
}

pub(crate) fn parse(text: &str) -> Result<Value> {
    // A snippet could show a password. `no` and `00420` are more often a country and a code than not.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| Error {
        line: error.location().map(|location| location.line() as u32),
        ..Error::new(format!("this is not valid YAML: {error}"))
    })
}

/// The line of the deepest of the nested `keys` that can be found.
pub(crate) fn line_of(text: &str, keys: &[&str]) -> Option<u32> {
    let mut lines = text.lines().zip(1..);
    let starts_with = |line: &str, key: &str| {
        let line = line.trim_start_matches([' ', '-', '"', '\'']);
        line.split_once(':')
            .is_some_and(|(name, _)| name.trim_end_matches([' ', '"', '\'']).eq_ignore_ascii_case(key))
    };
    keys.iter()
        .map_while(|key| lines.find(|(line, _)| starts_with(line, key)))
        .last()
        .map(|(_, number)| number)
}

/// A scalar as the user wrote it, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}
