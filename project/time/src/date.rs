use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{Span, Timestamp};

use crate::{DAY, Error, HOUR, MINUTE, Millis, Range, SECOND, Unit};

/// The wall clock.
pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

pub(crate) fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time.clamp(Range::ALL.start, Range::ALL.end)).expect("within all time")
}

/// The UTC date and time.
pub fn civil(time: Millis) -> DateTime {
    Offset::UTC.to_datetime(timestamp(time))
}

pub(crate) fn from_civil(time: DateTime) -> Millis {
    time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_millis() as Millis
}

pub(crate) fn add_months(time: Millis, months: i64) -> Millis {
    let span = Span::new().months(months.clamp(-200_000, 200_000));
    from_civil(civil(time).saturating_add(span)).clamp(Range::ALL.start, Range::ALL.end)
}

/// `2025-03-21`, or `2025-03-21 09:30:00` where it is not midnight.
pub fn format_time(time: Millis) -> String {
    civil(time).strftime(if time % DAY == 0 { "%Y-%m-%d" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

/// A length of time in its two largest units, such as `3m 05s`.
pub fn format_duration(length: Millis) -> String {
    match length.max(0) {
        n if n < SECOND => format!("{n}ms"),
        n if n < MINUTE => format!("{:.1}s", n as f64 / SECOND as f64),
        n if n < HOUR => format!("{}m {:02}s", n / MINUTE, n % MINUTE / SECOND),
        n if n < DAY => format!("{}h {:02}m", n / HOUR, n % HOUR / MINUTE),
        n => format!("{}d {}h", n / DAY, n % DAY / HOUR),
    }
}

/// Reads `30s`, `5m`, `1h 30m` or `2 days`.
pub fn parse_duration(text: &str) -> Result<Millis, Error> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let length =
        text.trim().parse::<Span>().and_then(|span| span.to_duration(days)).map(|d| d.as_millis() as Millis);
    length.ok().filter(|length| *length > 0).ok_or_else(|| Error {
        cause: format!("'{text}' is not a length of time"),
        hint: "write a number and a unit, such as 30s, 5m or 2h",
    })
}

/// Reads a date, a date and time, or a time relative to `now`. Without a zone it is UTC.
pub fn parse_time(text: &str, now: Millis) -> Result<Millis, Error> {
    parse(text, now).map(|(time, _)| time)
}

/// Reads the end of a range as an exclusive bound: a plain date includes its day.
pub fn parse_end(text: &str, now: Millis) -> Result<Millis, Error> {
    parse(text, now).map(|(time, is_date)| if is_date { time + DAY } else { time })
}

fn parse(text: &str, now: Millis) -> Result<(Millis, bool), Error> {
    let trimmed = text.trim();
    let parsed =
        relative(&trimmed.to_lowercase(), now).map(|time| (time, false)).or_else(|| absolute(trimmed));
    parsed.filter(|(time, _)| (Range::ALL.start..Range::ALL.end).contains(time)).ok_or_else(|| Error {
        cause: format!("'{text}' is not a date"),
        hint: "write 2025-03-21, '2025-03-21 09:30', yesterday or '3 days ago'",
    })
}

fn relative(text: &str, now: Millis) -> Option<Millis> {
    let today = Unit::Day.floor(now);
    let span = match text {
        "now" => return Some(now),
        "today" => return Some(today),
        "yesterday" => return Some(today - DAY),
        "tomorrow" => return Some(today + DAY),
        _ => match text.strip_prefix("in ") {
            Some(ahead) => ahead.parse::<Span>().ok()?,
            // "1 year" looks back, with or without "ago".
            None => -text.parse::<Span>().ok()?.abs(),
        },
    };
    let whole_days = span.get_hours() == 0 && span.get_minutes() == 0 && span.get_seconds() == 0;
    let from = if whole_days && !text.starts_with("in ") { today } else { now };
    civil(from).checked_add(span).ok().map(from_civil)
}

fn absolute(text: &str) -> Option<(Millis, bool)> {
    if let Ok(pieces) = Pieces::parse(text.trim_end_matches(" UTC")) {
        let offset = pieces.to_numeric_offset().map_or(0, |offset| Millis::from(offset.seconds()) * SECOND);
        let time = from_civil(pieces.date().to_datetime(pieces.time().unwrap_or_default()));
        return Some((time - offset, pieces.time().is_none()));
    }
    const DATES: [&str; 8] =
        ["%Y-%m-%d", "%Y/%m/%d", "%b %d %Y", "%b %d, %Y", "%B %d %Y", "%B %d, %Y", "%d %b %Y", "%d %B %Y"];
    let date =
        DATES.iter().find_map(|format| Date::strptime(format, text).ok().filter(|date| date.year() >= 1000));
    match date {
        Some(date) => Some((from_civil(date.into()), true)),
        None => text.parse().ok().filter(|_| text.len() > 10).map(|millis| (millis, false)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_read_as_people_type_them() {
        let now = parse_time("2025-03-31 09:30", 0).unwrap();
        for (text, start, end) in [
            ("2025-03-21", "2025-03-21", "2025-03-22"),
            ("2025-3-1", "2025-03-01", "2025-03-02"),
            ("20250321", "2025-03-21", "2025-03-22"),
            ("Jan 5 2022", "2022-01-05", "2022-01-06"),
            ("2025-03-21 00:00", "2025-03-21", "2025-03-21"),
            ("2025-03-21T02:00:00+02:00", "2025-03-21", "2025-03-21"),
            ("Yesterday", "2025-03-30", "2025-03-30"),
            ("3 days ago", "2025-03-28", "2025-03-28"),
            ("1 month ago", "2025-02-28", "2025-02-28"),
            ("2 hours ago", "2025-03-31 07:30:00", "2025-03-31 07:30:00"),
            ("in 1 week", "2025-04-07 09:30:00", "2025-04-07 09:30:00"),
        ] {
            assert_eq!(format_time(parse_time(text, now).unwrap()), start, "{text}");
            assert_eq!(format_time(parse_end(text, now).unwrap()), end, "{text}");
        }
    }

    #[test]
    fn ambiguous_and_impossible_dates_are_refused() {
        for text in ["01/02/2024", "01/02/24", "2025-02-30", "soon", "", "9999-01-01"] {
            assert!(parse_time(text, 0).is_err(), "{text}");
        }
    }
}
