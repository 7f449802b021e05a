//! Seeds: CSV files as tables.

use mesh_sql::Column;
use serde::{Deserialize, Serialize};

use crate::{Config, Error, Model, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seed {
    /// Relative to the project's root.
    pub path: String,
    pub content_hash: String,
}

pub fn read_text(_model: &Model, _config: &Config) -> Result<String> {
    Err(Error::new("no seed"))
}

/// The seed's columns, with types in the model's dialect.
pub fn columns(model: &Model) -> Vec<Column> {
    model.columns.clone().unwrap_or_default()
}

/// Cells in the order of [`columns`], spelled so that a plain `CAST` from text is right.
pub fn rows<'a>(
    _model: &Model,
    _text: &'a str,
) -> impl Iterator<Item = Result<Vec<Option<String>>>> + Send + use<'a> {
    std::iter::empty()
}
