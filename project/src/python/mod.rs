//! What a project asks of its Python, as requests to `mesh_python`.

mod calls;
mod loading;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use calls::{call_macro, materialize, model_call, query, signal};
pub(crate) use loading::{config, load};

use crate::{Error, Result};

fn decode<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| Error::new(format!("Python gave an unexpected answer: {error}")))
}
