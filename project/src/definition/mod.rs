//! From what a user wrote to a [`Model`](crate::Model).
//!
//! SQL files, Python decorators and YAML all become a [`Definition`], whose properties are SQL
//! text. `build.rs` is the only reader of those.

mod audits;
mod build;
mod columns;
mod file;
mod kinds;
mod properties;
mod scope;

use std::collections::BTreeMap;
use std::path::PathBuf;

use mesh_sql::Dialect;
use serde_json::{Map, Value};

pub(crate) use audits::AuditDefinition;
pub(crate) use file::{Piece, Role, cut, pieces};
pub(crate) use properties::Properties;
pub(crate) use scope::{PythonEntry, jinja_macros};

use crate::{Body, Scope, Template};

/// One file's model, before blueprints, defaults and macros are applied.
#[derive(Clone)]
pub(crate) struct Definition {
    pub path: String,
    pub text: String,
    pub dialect: Dialect,
    pub properties: Properties,
    pub description: Option<String>,
    pub body: Body,
    pub pre_statements: Vec<Template>,
    pub post_statements: Vec<Template>,
    pub virtual_statements: Vec<Template>,
    pub inline_audits: Vec<AuditDefinition>,
}

/// What all the models of one project can draw on.
#[derive(Clone)]
pub(crate) struct Library {
    pub root: PathBuf,
    pub project: String,
    pub dialect: Dialect,
    pub default_catalog: Option<String>,
    pub defaults: Map<String, Value>,
    pub time_column_format: String,
    pub infer_names: bool,
    /// Every variable, Jinja macro and Python name. A model keeps only those that it uses.
    pub scope: Scope,
    pub python: BTreeMap<String, PythonEntry>,
    pub audits: BTreeMap<String, AuditDefinition>,
    pub gateways: BTreeMap<String, Gateway>,
}

/// What differs for a model that names its own gateway.
#[derive(Clone)]
pub(crate) struct Gateway {
    pub catalog: Option<String>,
    pub variables: BTreeMap<String, Value>,
}

impl Definition {
    pub fn new(path: &str, text: &str, dialect: Dialect, properties: Properties) -> Self {
        Definition {
            path: path.to_owned(),
            text: text.to_owned(),
            dialect,
            properties,
            description: None,
            body: Body::None,
            pre_statements: Vec::new(),
            post_statements: Vec::new(),
            virtual_statements: Vec::new(),
            inline_audits: Vec::new(),
        }
    }
}

impl Library {
    pub fn new(dialect: Dialect) -> Self {
        Library {
            root: PathBuf::new(),
            project: String::new(),
            dialect,
            default_catalog: None,
            defaults: Map::new(),
            time_column_format: "%Y-%m-%d".into(),
            infer_names: false,
            scope: Scope::default(),
            python: BTreeMap::new(),
            audits: BTreeMap::new(),
            gateways: BTreeMap::new(),
        }
    }
}
