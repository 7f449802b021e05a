//! dbt projects, read into the same models as SQLMesh's. Nothing outside this module knows about dbt.
//!
//! `profile` turns `profiles.yml` into gateways. `loader` reads the rest, in two passes as dbt does:
//! the first collects each file's `config` and `ref`s, and the second renders it with real names.

mod answers;
mod contract;
mod data_test;
mod graph;
mod jinja;
mod loader;
mod materialization;
mod node;
mod package;
mod profile;
mod properties;
mod seed;
mod settings;
mod snapshot;
mod template;
mod unit_test;

pub(crate) use jinja::environment as jinja_environment;
pub(crate) use jinja::scan::prepare as prepare_jinja;
pub(crate) use loader::load;
pub(crate) use profile::settings;
pub use template::Template;
