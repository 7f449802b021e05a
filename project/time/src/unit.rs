use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::date::{add_months, from_civil};
use crate::{DAY, Error, HOUR, MINUTE, Millis, Range, civil};

/// The grid on which a model's intervals lie, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    FiveMinute,
    QuarterHour,
    HalfHour,
    Hour,
    #[default]
    Day,
    Month,
    Year,
}

impl Unit {
    pub const ALL: [Unit; 7] =
        [Unit::FiveMinute, Unit::QuarterHour, Unit::HalfHour, Unit::Hour, Unit::Day, Unit::Month, Unit::Year];

    /// The length of the shortest interval.
    pub fn shortest(self) -> Millis {
        match self {
            Unit::FiveMinute => 5 * MINUTE,
            Unit::QuarterHour => 15 * MINUTE,
            Unit::HalfHour => 30 * MINUTE,
            Unit::Hour => HOUR,
            Unit::Day => DAY,
            Unit::Month => 28 * DAY,
            Unit::Year => 365 * DAY,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Unit::FiveMinute => "five_minute",
            Unit::QuarterHour => "quarter_hour",
            Unit::HalfHour => "half_hour",
            Unit::Hour => "hour",
            Unit::Day => "day",
            Unit::Month => "month",
            Unit::Year => "year",
        }
    }

    pub fn floor(self, time: Millis) -> Millis {
        match self {
            Unit::Month => from_civil(civil(time).date().first_of_month().into()),
            Unit::Year => from_civil(civil(time).date().first_of_year().into()),
            _ => time - time.rem_euclid(self.shortest()),
        }
    }

    pub fn ceil(self, time: Millis) -> Millis {
        let floor = self.floor(time);
        if floor == time { time } else { self.add(floor, 1) }
    }

    /// Moves by whole intervals, and stops at the ends of [`Range::ALL`].
    pub fn add(self, time: Millis, intervals: i64) -> Millis {
        let moved = match self {
            Unit::Month => add_months(time, intervals),
            Unit::Year => add_months(time, intervals.saturating_mul(12)),
            _ => time.saturating_add(intervals.saturating_mul(self.shortest())),
        };
        moved.clamp(Range::ALL.start, Range::ALL.end)
    }

    /// The last interval that has ended by `time`.
    pub fn last_whole(self, time: Millis) -> Range {
        let end = self.floor(time);
        Range::new(self.add(end, -1), end)
    }

    /// The whole intervals that `range` touches.
    pub fn outward(self, range: Range) -> Range {
        if range.is_empty() { range } else { Range::new(self.floor(range.start), self.ceil(range.end)) }
    }

    /// How many intervals `range` touches.
    pub fn count(self, range: Range) -> u64 {
        let Range { start, end } = self.outward(range);
        let months = |time| i64::from(civil(time).year()) * 12 + i64::from(civil(time).month());
        let count = match self {
            Unit::Month => months(end) - months(start),
            Unit::Year => (months(end) - months(start)) / 12,
            _ => (end - start) / self.shortest(),
        };
        count.max(0) as u64
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Unit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Unit::ALL.into_iter().find(|unit| unit.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            Error {
                cause: format!("'{text}' is not an interval unit"),
                hint: "use year, month, day, hour, half_hour, quarter_hour or five_minute",
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn all_time_lies_on_every_grid() {
        for unit in Unit::ALL {
            assert_eq!(unit.outward(Range::ALL), Range::ALL);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn counting_undoes_adding(unit in 0..7usize, time in -2_000_000_000_000..4_000_000_000_000i64, n in 0..500i64) {
            let unit = Unit::ALL[unit];
            let start = unit.floor(time);
            prop_assert!(start <= time && time < unit.add(start, 1));
            prop_assert_eq!(unit.count(Range::new(start, unit.add(start, n))), n as u64);
        }
    }
}
