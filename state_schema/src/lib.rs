//! What every coordinator must agree on: tables and their done ranges, jobs, batches with their
//! leases, and environments.
//!
//! The [`Ledger`] holds those facts in memory. Each named transaction is a pure method on it, in
//! `transactions/`. [`State::transact`] locks the database, catches the ledger up, calls the
//! method, and writes what changed. Start at `progress.rs`, then `transactions/claim.rs`.

mod backup;
mod environment;
mod graph;
mod history;
mod job;
mod ledger;
mod progress;
mod records;
mod shelves;
mod state;
pub mod store;
mod table;
mod transactions;
mod version;

pub use backup::Backup;
pub use environment::{Entry, Environment, PROD, Release, Shown};
pub use graph::{Graph, Node};
pub use history::{AttemptFilter, AttemptRecord, Event};
pub use job::{Coordinator, Job, JobKind, JobOptions};
pub use ledger::{Ledger, Totals};
pub use progress::{Attempt, Batch, BatchState, Debt, Fault, FaultKind, Progress, Registration, Work};
pub use state::State;
pub use table::{Read, Shape, Storage, Table};
pub use transactions::*;
pub use version::{Class, Schedule, Version};

pub type TableId = u64;
pub type VersionId = u64;
pub type JobId = u64;
pub type BatchId = u64;
pub type CoordinatorId = u64;

/// The format of state that this binary writes.
pub const FORMAT: i64 = 1;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The state database cannot be reached now. Trying again may work.
    #[error(
        "the state database is unreachable: {0}\n  hint: check `state_connection`, and that the database is up"
    )]
    Unreachable(String),
    #[error("the state database refused: {0}")]
    Database(String),
    #[error("the state has format {0}, and this mesh knows only format {FORMAT}\n  hint: upgrade mesh")]
    TooNew(i64),
    #[error("the state holds a record that cannot be read: {0}")]
    Corrupt(String),
    /// Another plan or the janitor got there first.
    #[error("{0}\n  hint: run `mesh plan` again")]
    Outdated(String),
    /// The request does not fit the state. Nothing was changed.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
