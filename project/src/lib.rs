//! Project files to typed models. Nothing here touches a database.
//!
//! [`Config::load`] reads the settings, and [`Project::load`] the models. A [`Model`] is
//! self-contained: state stores it as JSON, and [`Model::render`] turns it into the SQL of one
//! batch with no files at hand. Start with `model.rs`, then `render.rs`.

mod config;
mod context;
mod dbt;
mod error;
mod kind;
mod lineage;
mod model;
mod project;
mod render;
pub mod seed;
mod window;

pub use config::{Categorize, Config, Naming, PlanSettings, Root, SuffixTarget, TableNaming};
pub use context::{Change, NoTables, RenderContext, Rendered, RenderedAudit, Rows, Source, Stage, Tables};
pub use error::{Error, Result};
pub use kind::{Kind, OnChange, Scd2, Scd2By};
pub use lineage::{ColumnId, Direction, Hop, Lineage};
pub use model::{Audit, Body, Call, Model, PythonModule, Scope, Template};
pub use project::{Hooks, Loaded, Project};
