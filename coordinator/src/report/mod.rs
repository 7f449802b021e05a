//! State as people read it, for the terminal and for the page alike. Times are dates, never epochs.

mod batches;
mod board;
mod environments;
mod failure;
mod jobs;
mod logs;
mod metrics;
mod status;

use mesh_state::{Class, Schedule};
use mesh_time::{Millis, Range, RangeSet, civil};
use serde::{Serialize, Serializer};

pub use batches::{BatchReport, Stage, batches, describe_work};
pub use board::{BoardRow, board};
pub use environments::{EnvironmentReport, environments};
pub use failure::failure_text;
pub use jobs::{EventReport, JobReport, TableWork, events, jobs, table_work, time_left};
pub use logs::{AttemptLog, StepLog, logs};
pub use metrics::metrics;
pub use status::{Condition, ModelStatus, Status, calendar, status};

/// An instant, which reads as an RFC 3339 time in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Millis);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&civil(self.0).strftime("%Y-%m-%dT%H:%M:%SZ"))
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&mesh_time::format_time(self.0))
    }
}

/// A range. Its end is not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

impl From<Range> for Span {
    fn from(range: Range) -> Self {
        Self { start: Time(range.start), end: Time(range.end) }
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Range::new(self.start.0, self.end.0).fmt(f)
    }
}

/// The ranges of a set, or none for a kind whose rows do not follow them.
pub fn spans(schedule: &Schedule, set: &RangeSet) -> Vec<Span> {
    set.iter()
        .filter(|_| matches!(schedule.class, Class::TimeRange | Class::Sequential))
        .map(Span::from)
        .collect()
}
