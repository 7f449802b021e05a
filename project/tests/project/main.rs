//! Projects on disk, loaded and rendered with no engine.

mod audits;
mod changes;
mod config;
mod dbt;
mod definitions;
mod fixture;
mod format;
mod lineage;
mod macros;
mod seeds;
mod windows;
