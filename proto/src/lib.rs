//! The protocol between coordinators and workers.
//!
//! Start with [`WorkerApi`]. A [`Step`] is prepared, which gives a [`Handle`] to make durable, and
//! only then run. Whoever holds the handle can later settle the step through any worker.

mod api;
mod client;
mod error;
pub mod retry;
pub mod rows;
mod step;
pub mod wire;

pub use api::{Batches, Description, Finding, Handle, Settled, StepResult, Upload, WorkerApi, WorkerInfo};
pub use client::{Client, ClientOptions, ClientTls};
pub use error::{CallError, Failure, FailureClass, causes};
pub use step::{Audit, Evidence, LoadSource, Statement, Step, only_changes_session};
