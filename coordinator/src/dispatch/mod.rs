//! Runs what state says is owed.
//!
//! One [`Dispatcher`] loop owns the state connection. Each turn (`turn.rs`) records what its
//! attempts have reported, and claims more. Each attempt is a task (`attempt.rs`) that runs its
//! journal step by step (`step.rs`) on the [`Workers`]. Time is tokio's and chance is seeded, so a
//! simulation can drive all of it.

mod attempt;
mod convoy;
mod discover;
mod dispatcher;
mod group;
mod journal;
mod mission;
mod step;
mod task;
mod turn;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use mesh_proto::{Finding, Step, StepResult, Upload, rows::TextRows};
use mesh_sql::TableName;
use mesh_state::{BatchId, Ledger, Outcome, Work};
use mesh_time::{Millis, Range};
use serde_json::Value;

pub use discover::{Discover, Dns, Fixed};
pub use dispatcher::{Dispatcher, Stop, Summary};
pub use journal::{Entry, Journal};
pub use mission::Mission;
pub use task::{Scope, Task};
pub use workers::{WorkerStatus, Workers};

use crate::Result;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long the leases of a silent coordinator hold.
    pub lease_ttl: Duration,
    /// How long workers, an engine or the state database that have answered before may stay away.
    pub patience: Duration,
    pub batch_timeout: Duration,
    /// Batches that take less than this together share a slot and a transaction.
    pub convoy_time: Duration,
    /// How many batches of a table must go well in a row before any do.
    pub convoy_after: usize,
    /// Passing failures after which a batch counts as failed.
    pub max_setbacks: u32,
    pub seed: u64,
    pub host: String,
    pub pid: u32,
    /// Tells that a coordinator has ended, sooner than its lease would.
    pub has_ended: fn(&mesh_state::Coordinator) -> bool,
    pub default_gateway: String,
    /// Each gateway's `concurrent_tasks`. `None` is the default gateway.
    pub slots: BTreeMap<Option<String>, usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease_ttl: Duration::from_secs(30),
            patience: Duration::from_secs(600),
            batch_timeout: Duration::from_secs(12 * 3600),
            convoy_time: Duration::from_millis(100),
            convoy_after: 8,
            max_setbacks: 12,
            seed: 0,
            host: String::new(),
            pid: 0,
            has_ended: |_| false,
            default_gateway: String::new(),
            slots: BTreeMap::new(),
        }
    }
}

/// Turns work into steps.
#[async_trait]
pub trait Scripts: Send + Sync {
    async fn journal(&self, task: &Task) -> Result<Journal>;

    /// The rows of a step that needs them.
    async fn rows(&self, task: &Task) -> Result<Upload>;

    /// The steps that follow from the rows of a step that expands.
    fn expand(&self, step: &Step, rows: &TextRows) -> Result<Vec<Step>>;

    /// Steps that audit written batches. Each runs only if the one before it has a finding.
    async fn audit(&self, task: &Task, written: &[&Value]) -> Result<Vec<Step>>;

    /// What the last of those found in each of them.
    fn verdicts(&self, written: &[&Value], result: &StepResult) -> Result<Vec<Vec<Finding>>>;

    async fn publish(&self, task: &Task, written: &[&Value]) -> Result<Vec<Step>>;

    async fn drop_staging(&self, gateway: Option<&str>, tables: &[TableName]) -> Result<Vec<Step>>;
}

/// What a dispatcher tells whoever watches it.
pub enum Event<'a> {
    /// The state after a transaction.
    Turn {
        ledger: &'a Ledger,
        scope: &'a Scope,
        jobs: &'a std::collections::BTreeSet<mesh_state::JobId>,
    },
    Ended(&'a Ended),
    TookOver(usize),
    Warning(&'a str),
    /// The mission has ended.
    Left,
}

/// An attempt that this coordinator has released.
#[derive(Clone, Debug)]
pub struct Ended {
    pub batch: BatchId,
    pub subject: String,
    pub work: Work,
    pub range: Range,
    pub attempt: u32,
    pub took: Millis,
    pub outcome: Outcome,
    pub findings: Vec<Finding>,
}

pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;
