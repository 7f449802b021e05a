use std::collections::BTreeSet;

use mesh_time::Millis;
use serde::{Deserialize, Serialize};

use crate::{JobId, Release};

/// Durable intent. What it owes stands with each table, as a [`crate::Debt`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub kind: JobKind,
    pub environment: String,
    pub created_at: Millis,
    pub options: JobOptions,
    pub paused: bool,
    /// What a plan makes of its environment once its tables are filled. Taken when it is promoted.
    pub release: Option<Release>,
}

/// In order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Run,
    Plan,
    Restatement,
    Janitor,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobOptions {
    pub execution_time: Millis,
    /// Who asked for it.
    pub by: String,
    pub description: String,
    pub max_concurrency: Option<u32>,
    pub newest_first: bool,
}

/// A process that hands out batches. Its leases hold for as long as it renews this record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coordinator {
    pub host: String,
    pub pid: u32,
    pub expires_at: Millis,
    pub jobs: BTreeSet<JobId>,
    /// The addresses that it dials, so that `mesh workers` works from any machine.
    pub workers: Vec<String>,
}

impl std::fmt::Display for JobKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            JobKind::Run => "run",
            JobKind::Plan => "plan",
            JobKind::Restatement => "restatement",
            JobKind::Janitor => "janitor",
        })
    }
}
