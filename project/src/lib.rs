//! Project files to typed models. Nothing here touches a database.
//!
//! [`Config::load`] reads the settings, and [`Project::load`] the models. A [`Model`] is
//! self-contained: state stores it as JSON, and [`Model::render`] turns it into the SQL of one
//! batch with no files at hand. Start with `model.rs`, then `render.rs`.

mod analysis;
mod audit;
mod columns;
mod config;
mod context;
mod dbt;
mod definition;
mod error;
pub mod external;
mod files;
mod fingerprint;
pub mod format;
pub mod init;
mod kind;
mod lineage;
mod loader;
mod macros;
mod model;
mod project;
mod python;
mod render;
pub mod seed;
mod selector;
mod syntax;
pub mod unit_test;
mod window;
mod yaml;

pub use config::{Categorize, Config, Naming, PlanSettings, Root, SuffixTarget, TableNaming, Variables};
pub use context::{Change, NoTables, RenderContext, Rendered, RenderedAudit, Rows, Source, Stage, Tables};
pub use error::{Error, Result};
pub use kind::{Kind, OnChange, Scd2, Scd2By};
pub use lineage::{ColumnId, Direction, Hop, Lineage};
pub use model::{Audit, Body, Call, Model, PythonModule, PythonName, Scope, Template};
pub use project::{Hooks, Loaded, Project};
