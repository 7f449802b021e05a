//! Plans changes, hands batches to workers, and recovers from whatever dies.
//!
//! [`Session`] is what the commands and the web page call. Under it, `plan/` decides what a change
//! means, `dispatch/` runs what state says is owed, `scripts.rs` turns a batch into SQL steps, and
//! `report/` reads state for people. Nothing here opens a connection to an engine.

mod definitions;
pub mod dispatch;
mod error;
pub mod plan;
pub mod report;
mod scene;
mod scripts;
mod seeds;
mod session;

pub use error::{Error, Result};
pub use session::*;
