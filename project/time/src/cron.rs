use std::fmt;

use croner::parser::{CronParser, Seconds};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::date::timestamp;
use crate::{Error, Millis, Range, Unit};

/// A checked cron expression, and the zone in which it ticks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cron {
    expression: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
}

impl Default for Cron {
    fn default() -> Self {
        Self { expression: "@daily".into(), zone: None }
    }
}

impl Cron {
    pub fn parse(expression: &str, zone: Option<&str>) -> Result<Cron, Error> {
        let cron = Cron { expression: expression.trim().into(), zone: zone.map(String::from) };
        let (pattern, zone) = cron.compile()?;
        let ticks = pattern.find_next_occurrence(&timestamp(0).to_zoned_datetime(zone), true);
        ticks.map(|_| cron.clone()).map_err(|_| cron.invalid("it never ticks"))
    }

    pub fn expression(&self) -> &str {
        &self.expression
    }

    pub fn zone(&self) -> Option<&str> {
        self.zone.as_deref()
    }

    /// The last tick at or before `time`.
    pub fn last_tick(&self, time: Millis) -> Millis {
        let tick = self.compile().ok().and_then(|(pattern, zone)| {
            pattern
                .find_previous_occurrence(
                    &timestamp(time - time.rem_euclid(1_000)).to_zoned_datetime(zone),
                    true,
                )
                .ok()
        });
        tick.map_or(Range::ALL.start, |tick| tick.timestamp().as_millisecond())
    }

    /// The first tick after `time`.
    fn next_tick(&self, time: Millis) -> Millis {
        let tick = self.compile().ok().and_then(|(pattern, zone)| {
            pattern
                .find_next_occurrence(
                    &timestamp(time - time.rem_euclid(1_000)).to_zoned_datetime(zone),
                    false,
                )
                .ok()
        });
        tick.map_or(Range::ALL.end, |tick| tick.timestamp().as_millisecond())
    }

    /// The largest unit that fits between any two ticks.
    pub fn unit(&self) -> Result<Unit, Error> {
        if self.expression == "@daily" {
            return Ok(Unit::Day);
        }
        // In UTC, so that a short day of the zone does not make a daily model hourly.
        let utc = Cron { zone: None, ..self.clone() };
        let ticks: Vec<Millis> =
            std::iter::successors(Some(utc.next_tick(0)), |t| Some(utc.next_tick(*t))).take(14).collect();
        let gap = ticks.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or_default();
        let unit = Unit::ALL.into_iter().rev().find(|unit| unit.shortest() <= gap);
        unit.ok_or_else(|| self.invalid("it ticks more often than every five minutes"))
    }

    fn compile(&self) -> Result<(croner::Cron, TimeZone), Error> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).sloppy_ranges(true).build();
        let expression = if self.expression == "@midnight" { "@daily" } else { &self.expression };
        let pattern = parser.parse(expression).map_err(|error| self.invalid(error))?;
        let zone = self.zone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name).map_err(|_| Error {
                cause: format!("'{name}' is not a time zone"),
                hint: "use an IANA name, such as 'Europe/Madrid'",
            })
        })?;
        Ok((pattern, zone))
    }

    fn invalid(&self, why: impl fmt::Display) -> Error {
        Error {
            cause: format!("'{}' is not a usable cron: {why}", self.expression),
            hint: "write five fields, such as '0 6 * * *', or @hourly, @daily, @weekly or @monthly",
        }
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.expression)?;
        self.zone.iter().try_for_each(|zone| write!(f, " ({zone})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{format_time, parse_time};

    #[test]
    fn the_unit_follows_from_the_cron() {
        for (expression, unit) in [
            ("@weekly", Unit::Day),
            ("0 */6 * * *", Unit::Hour),
            ("*/15 * * * *", Unit::QuarterHour),
            ("0 0 1 */3 *", Unit::Month),
            ("@yearly", Unit::Year),
        ] {
            assert_eq!(Cron::parse(expression, Some("Europe/Madrid")).unwrap().unit().unwrap(), unit);
        }
        assert!(Cron::parse("* * * * *", None).unwrap().unit().is_err());
        assert!(Cron::parse("0 0 30 2 *", None).is_err());
    }

    #[test]
    fn a_zone_moves_the_tick() {
        let cron = Cron::parse("30 2 * * *", Some("Europe/Madrid")).unwrap();
        let last = |time| format_time(cron.last_tick(parse_time(time, 0).unwrap()));
        assert_eq!(last("2025-01-10 01:30"), "2025-01-10 01:30:00");
        assert_eq!(last("2025-07-10 00:29"), "2025-07-09 00:30:00");
    }
}
