use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DAY, Millis, format_time};

/// The instants from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(Millis, Millis)", into = "(Millis, Millis)")]
pub struct Range {
    pub start: Millis,
    pub end: Millis,
}

impl Range {
    /// The years 1 to 8999. Both bounds lie on every unit's grid, and leave room for offsets.
    pub const ALL: Range = Range { start: -62_135_596_800_000, end: 221_845_392_000_000 };

    pub const fn new(start: Millis, end: Millis) -> Self {
        Self { start, end }
    }

    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    pub fn overlaps(self, other: Range) -> bool {
        !self.intersect(other).is_empty()
    }

    /// The shared part, which may be empty.
    pub fn intersect(self, other: Range) -> Range {
        Range::new(self.start.max(other.start), self.end.min(other.end))
    }

    /// The smallest range that holds both.
    pub fn hull(self, other: Range) -> Range {
        Range::new(self.start.min(other.start), self.end.max(other.end))
    }
}

impl From<(Millis, Millis)> for Range {
    fn from((start, end): (Millis, Millis)) -> Self {
        Self { start, end }
    }
}

impl From<Range> for (Millis, Millis) {
    fn from(range: Range) -> Self {
        (range.start, range.end)
    }
}

/// Reads as `--start` and `--end` do: a last day is included, a last time is not.
impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_days = self.start % DAY == 0 && self.end % DAY == 0;
        let with_time = |time| crate::civil(time).strftime("%Y-%m-%d %H:%M");
        match *self {
            Range::ALL => f.write_str("all time"),
            Range { start, end } if whole_days && end - start == DAY => f.write_str(&format_time(start)),
            Range { start, end } if whole_days => {
                write!(f, "{} .. {}", format_time(start), format_time(end - DAY))
            }
            Range { start, end } => write!(f, "{} .. {}", with_time(start), with_time(end)),
        }
    }
}
