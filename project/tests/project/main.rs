//! Projects on disk, loaded and rendered with no engine.

mod audits;
mod changes;
mod config;
mod definitions;
mod fixture;
mod format;
mod macros;
mod seeds;
