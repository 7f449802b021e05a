//! Time as the scheduler sees it: UTC milliseconds, half-open ranges and sets of them, interval
//! units, crons, and the dates that people type. Start at [`Range`] and [`RangeSet`].

mod cron;
mod date;
mod range;
mod range_set;
mod unit;
mod window;

pub use cron::Cron;
pub use date::{civil, format_duration, format_time, now, parse_duration, parse_end, parse_time};
pub use range::Range;
pub use range_set::RangeSet;
pub use unit::Unit;
pub use window::{Offset, Window};

/// Milliseconds since 1970-01-01 00:00 UTC, or a length of time in milliseconds.
pub type Millis = i64;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// Text that is no date, duration, cron or unit. The caller adds where it stood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}\n  hint: {hint}")]
pub struct Error {
    pub cause: String,
    pub hint: &'static str,
}
