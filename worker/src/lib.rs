//! Runs steps on an engine, and stops other workers' statements on request.
//!
//! A [`Worker`] knows nothing of models or state. It runs inside a coordinator, or behind [`serve`].
//! Start with `worker.rs` for a step's life, and `engine.rs` for what each engine must provide.

mod engine;
mod fence;
mod gateway;
mod metrics;
mod python;
mod server;
mod statements;
mod worker;

pub use server::{ServeError, ServeOptions, Server, ServerTls, serve};
pub use worker::Worker;
