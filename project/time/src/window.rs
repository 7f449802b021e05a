use serde::{Deserialize, Serialize};

use crate::date::add_months;
use crate::{DAY, Millis, Range, civil};

/// A signed distance in time. Months apply first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offset {
    pub months: i64,
    pub millis: Millis,
}

/// What a child's batch `[start, end)` reads of a parent: `[start + self.start, end + self.end)`.
/// A side that is `None` is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub start: Option<Offset>,
    pub end: Option<Offset>,
}

impl Window {
    /// Exactly the batch's own range.
    pub const SAME: Window =
        Window { start: Some(Offset { months: 0, millis: 0 }), end: Some(Offset { months: 0, millis: 0 }) };

    /// A window that holds both.
    pub fn hull(self, other: Window) -> Window {
        let side = |a: Option<Offset>, b: Option<Offset>, pick: fn(i64, i64) -> i64| {
            a.zip(b)
                .map(|(a, b)| Offset { months: pick(a.months, b.months), millis: pick(a.millis, b.millis) })
        };
        Window { start: side(self.start, other.start, i64::min), end: side(self.end, other.end, i64::max) }
    }

    /// The parent's range that a batch reads.
    pub fn reads(self, batch: Range) -> Range {
        shift(batch, self.start, self.end, 1)
    }

    /// The child's range that reads any of `parent`.
    pub fn readers(self, parent: Range) -> Range {
        shift(parent, self.end, self.start, -1)
    }
}

/// Moves both bounds. Where a short month makes the answer unsure, it errs on the wide side.
fn shift(range: Range, start: Option<Offset>, end: Option<Offset>, sign: i64) -> Range {
    let moved = |time: Millis, offset: Offset, slack: Millis| {
        let (before, after) = if sign > 0 { (0, offset.millis) } else { (-offset.millis, 0) };
        let time = time.saturating_add(before);
        if offset.months == 0 {
            return time.saturating_add(after);
        }
        let month = add_months(time, sign * offset.months);
        let unsure = civil(time).day() >= 28 || civil(month).day() >= 28;
        month.saturating_add(after).saturating_add(if unsure { slack } else { 0 })
    };
    let start = start.map_or(Range::ALL.start, |offset| moved(range.start, offset, -4 * DAY));
    let end = end.map_or(Range::ALL.end, |offset| moved(range.end, offset, 4 * DAY));
    Range::new(start, end).intersect(Range::ALL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seven_day_child_rereads_six_further_days() {
        let window = Window { start: Some(Offset { months: 0, millis: -6 * DAY }), ..Window::SAME };
        assert_eq!(window.reads(Range::new(10 * DAY, 11 * DAY)), Range::new(4 * DAY, 11 * DAY));
        assert_eq!(window.readers(Range::new(10 * DAY, 11 * DAY)), Range::new(10 * DAY, 17 * DAY));
    }

    #[test]
    fn a_running_total_rereads_everything_later() {
        let window = Window { start: None, ..Window::SAME };
        assert_eq!(window.readers(Range::new(DAY, 2 * DAY)), Range::new(DAY, Range::ALL.end));
    }

    #[test]
    fn month_offsets_miss_no_reader() {
        let back = Some(Offset { months: -1, millis: 0 });
        let window = Window { start: back, end: back };
        for day in 0..800 {
            let (child, read) = (Range::new(day * DAY, (day + 1) * DAY), add_months(day * DAY, -1));
            let parent = Range::new(read, read + DAY);
            assert!(
                window.reads(child).overlaps(parent) && window.readers(parent).overlaps(child),
                "{child}"
            );
        }
    }
}
