//! dbt projects, read into the same models as SQLMesh's.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Config, Error, Loaded, Model, RenderContext, Result, Root};

/// A dbt model, hook or test, with all that it needs to render.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub text: String,
}

impl Template {
    /// SQL in the model's dialect, with tables named as in the project: the caller resolves them.
    /// `this` is the name that stands for the model's own table, or in a test for the audited rows.
    pub(crate) fn render(&self, _model: &Model, _context: &RenderContext, _this: &str) -> Result<String> {
        Err(unsupported())
    }

    /// Whatever can change the SQL: it goes into the hashes.
    pub(crate) fn fingerprint(&self) -> String {
        self.text.clone()
    }

    pub(crate) fn is_cheap_to_render(&self) -> bool {
        true
    }
}

/// Completes the settings of a folder that has a `dbt_project.yml`, in the shape of a `config.yaml`.
pub(crate) fn settings(
    _root: &Path,
    _gateway: Option<&str>,
    _own: serde_json::Value,
) -> Result<serde_json::Value> {
    Err(unsupported())
}

/// The models of such a folder, each of which has been through [`Model::analyze`].
pub(crate) fn load(_config: &Config, _root: &Root) -> Result<Loaded> {
    Err(unsupported())
}

fn unsupported() -> Error {
    Error::new("dbt projects are not supported")
}
